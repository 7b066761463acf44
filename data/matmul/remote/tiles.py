"""Tiles, which are NumPy arrays or compressed rows: making, joining and sending them."""

from __future__ import annotations

from typing import Any

import numpy as np
from distributed.protocol.serialize import Serialized, serialize_and_split
from scipy import sparse


def generate(seed: tuple[int, ...], shape: tuple[int, int], density: float | None) -> Any:
    """Dense if there is no `density`. Values are positive, so that sums of them never cancel."""
    rng = np.random.default_rng(seed)
    if density is None:
        return rng.random(shape)
    rows, cols = shape
    count = rng.binomial(rows * cols, min(density, 1))
    places = np.sort(rng.choice(rows * cols, count, replace=False, shuffle=False))
    starts = places.searchsorted(np.arange(rows + 1) * cols)
    arrays = rng.random(count), (places % cols).astype(np.int32), starts.astype(np.int32)
    return sparse.csr_array(arrays, shape=shape)


def size(tile: Any) -> int:
    return sum(array.nbytes for array in _arrays(tile))


def beside(tiles: list[Any]) -> Any:
    return sparse.hstack(tiles, format="csr") if sparse.issparse(tiles[0]) else np.hstack(tiles)


def stacked(tiles: list[Any]) -> Any:
    return sparse.vstack(tiles, format="csr") if sparse.issparse(tiles[0]) else np.vstack(tiles)


def pack(tile: Any) -> dict[str, Any]:
    """Dask compresses only what it serialises itself, so these arrays travel at their full size."""
    arrays = [Serialized(*serialize_and_split(array)) for array in _arrays(tile)]
    return {"shape": tile.shape, "arrays": arrays}


def unpack(packed: dict[str, Any]) -> Any:
    arrays = tuple(packed["arrays"])
    return arrays[0] if len(arrays) == 1 else sparse.csr_array(arrays, shape=packed["shape"])


def _arrays(tile: Any) -> list[Any]:
    if isinstance(tile, np.ndarray):
        return [tile]
    return [tile.data, *(a.astype(np.int32, copy=False) for a in (tile.indices, tile.indptr))]
