"""Where a product's tiles lie, and what is in them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from forerun.data.matmul.remote.tiles import generate

# A tile's key is (matrix, layer, row, column). Partial products have a layer for each inner piece.
LEFT, RIGHT, PARTIAL, TOTAL = range(4)
ROWS, INNER, COLS = range(3)
AXES = {LEFT: (ROWS, INNER), RIGHT: (INNER, COLS), PARTIAL: (ROWS, COLS), TOTAL: (ROWS, COLS)}
POOL = 3  # distinct values for tiles that are otherwise alike


@dataclass
class Layout:
    """Hosts are numbered from 0. `places` is indexed by a tile's key, and has a last axis of hosts.

    For an operand those hold its copies. For an output they count on from the host that wrote it.
    """

    edges: list[Any]  # for each axis, the element at which each tile starts, and the end
    pieces: list[Any]  # for each axis, the tile at which each piece starts, and the end
    places: list[Any]
    row_density: Any  # for each row of the left operand's tiles, or None if it is dense
    right_density: float | None
    machines: int
    stream: bool
    seed: int

    @property
    def splits(self) -> tuple[int, ...]:
        return tuple(len(starts) - 1 for starts in self.pieces)

    def piece(self, axis: int, number: int) -> range:
        return range(*self.pieces[axis][number : number + 2])

    def span(self, axis: int, tile: int) -> slice:
        return slice(*self.edges[axis][tile : tile + 2].tolist())

    def holders(self, key: tuple[int, ...], writer: int = 0) -> list[int]:
        return [(writer + host) % self.machines for host in self.places[key[0]][key[1:]].tolist()]

    def operands(self, host: int) -> dict[tuple[int, ...], Any]:
        """The tiles of which this host has a copy. Those with the same value share their memory."""
        pool: dict[Any, Any] = {}
        held = {}
        for matrix in (LEFT, RIGHT):
            for place in np.argwhere((self.places[matrix] == host).any(axis=-1)).tolist():
                recipe = self._recipe(matrix, *place)
                if recipe not in pool:
                    pool[recipe] = generate(*recipe)
                held[matrix, *place] = pool[recipe]
        return held

    def _recipe(self, matrix: int, layer: int, row: int, col: int) -> tuple[Any, Any, Any]:
        spans = map(self.span, AXES[matrix], (row, col))
        shape = tuple(span.stop - span.start for span in spans)
        density, inner = self.right_density, row
        if matrix == LEFT:
            density, inner = None if self.row_density is None else self.row_density[row], col
        # A pattern that came again along the inner side would leave a sparse product too empty.
        both_sparse = self.row_density is not None and self.right_density is not None
        variant = hash((layer, row, col)) % POOL
        return (self.seed, matrix, variant, inner if both_sparse else 0), shape, density
