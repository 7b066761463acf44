"""The code that runs on a Dask worker: its store of tiles, and the tasks that read and write it.

cloudpickle sends this module by value, so it must import nothing from forerun.
"""

from __future__ import annotations

import asyncio
import socket
import sys
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add, matmul
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np
import psutil
from distributed.protocol.serialize import Serialized, serialize_and_split
from distributed.system import MEMORY_LIMIT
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


def tile_nbytes(tile: Any) -> int:
    return sum(array.nbytes for array in _arrays(tile))


def hstack(tiles: list[Any]) -> Any:
    return sparse.hstack(tiles, format="csr") if sparse.issparse(tiles[0]) else np.hstack(tiles)


def vstack(tiles: list[Any]) -> Any:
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


# A tile's key is (matrix, layer, row, column). Partial products have a layer for each inner piece.
LEFT, RIGHT, PARTIAL, TOTAL = range(4)
ROWS, INNER, COLS = range(3)
AXES = {LEFT: (ROWS, INNER), RIGHT: (INNER, COLS), PARTIAL: (ROWS, COLS), TOTAL: (ROWS, COLS)}
DISTINCT_TILES = 3  # values generated for tiles that are otherwise alike


@dataclass
class TilePlacement:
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
        variant = hash((layer, row, col)) % DISTINCT_TILES
        return (self.seed, matrix, variant, inner if both_sparse else 0), shape, density


class Task:
    """`events` are (phase, bytes, seconds, streamed, local, start), on this host's clock."""

    def __init__(self, store: TileStore, time_events: bool):
        self.store, self.layout, self.time_events = store, store.layout, time_events
        self.events: list[tuple[Any, ...]] = []
        self.compute_seconds = 0.0

    def multiply(self, number: int) -> None:
        layout = self.layout
        band, layer, strip = map(int, np.unravel_index(number, layout.splits))
        rows, inner, cols = map(layout.piece, (ROWS, INNER, COLS), (band, layer, strip))
        right = band % len(layout.places[RIGHT])

        def column(col: int) -> Any:
            tiles = [self._read((RIGHT, right, k, col), streamed=layout.stream) for k in inner]
            return self._compute(vstack, tiles)

        left = [self._compute(hstack, [self._read((LEFT, 0, i, k)) for k in inner]) for i in rows]
        columns = map(column, cols) if layout.stream else [column(col) for col in cols]
        output = {}
        for col, tiles in zip(cols, columns, strict=True):
            for row, left_row in zip(rows, left, strict=True):
                output[PARTIAL, layer, row, col] = self._compute(matmul, left_row, tiles)
        self._finish(output)

    def sum_partials(self, number: int, writers: list[int]) -> None:
        """`writers` are the hosts that made each of the partial blocks."""
        band, strip = divmod(number, self.layout.splits[COLS])
        output = {}
        for place in product(self.layout.piece(ROWS, band), self.layout.piece(COLS, strip)):
            parts = [self._read((PARTIAL, k, *place), host) for k, host in enumerate(writers)]
            output[TOTAL, 0, *place] = self._compute(reduce, add, parts)
        self._finish(output)

    def _read(self, key: tuple[int, ...], writer: int = 0, *, streamed: bool = False) -> Any:
        start = perf_counter() if self.time_events else 0
        tile, local = self.store.read(key, writer)
        if self.time_events:
            seconds = perf_counter() - start
            self.events.append(
                ("read", tile_nbytes(tile), seconds, int(streamed), int(local), start)
            )
        return tile

    def _compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        start = perf_counter() if self.time_events else 0
        result = function(*arguments)
        if self.time_events:
            self.compute_seconds += perf_counter() - start
        return result

    def _finish(self, output: dict[Any, Any]) -> None:
        if self.time_events:
            self.events.append(("compute", None, self.compute_seconds, None, None, None))
        for key in list(output):
            tile = output.pop(key)
            start = perf_counter() if self.time_events else 0
            self.store.write(key, tile)
            if self.time_events:
                self.events.append(
                    ("write", tile_nbytes(tile), perf_counter() - start, None, None, start)
                )


PAUSE_SHARE = 0.8  # of its memory limit, at which Dask stops giving a worker tasks
LAST_TASK_SECONDS = 20


def limit_threads(blas: list[Any]) -> Callable[[], None]:
    """Hold these BLAS libraries to one thread, and return the function that undoes it."""
    before = [(library, library.num_threads) for library in blas if library.num_threads > 1]
    for library, _ in before:
        library.set_num_threads(1)

    def restore() -> None:
        for library, threads in before:
            library.set_num_threads(threads)

    return restore


class TileStore:
    """One worker's tiles. It serves them to other workers, and runs this worker's tasks."""

    layout: TilePlacement

    def __init__(self, worker: Any, name: str, blas: list[Any]):
        self.worker, self.name, self.blas = worker, name, blas
        # Workers may share a process, and then only the first sees the thread count to restore.
        self.restore_threads = limit_threads(blas)
        self.loop = asyncio.get_running_loop()
        self.tiles: dict[tuple[int, ...], Any] = {}
        self.timings: dict[int, tuple[float, float, list[Any]]] = {}
        self.calls: set[Future[Any]] = set()
        self.running: set[Task] = set()
        self.stopped = False

    def prepare(self, layout: dict[str, Any], addresses: list[str], host: int) -> None:
        self.layout, self.addresses, self.host = TilePlacement(**layout), addresses, host
        self.clear()
        self.tiles = self.layout.operands(host)

    def clear(self) -> None:
        self.tiles, self.timings = {}, {}

    def run(self, label: int, time_events: bool, kind: str, *arguments: Any) -> None:
        """The events stay here until the run is over, so that they never hold up a slot."""
        # OpenMP and MKL keep a limit for each thread, and this is not the one that installed it.
        restore_threads = limit_threads(self.blas)
        start = perf_counter()
        task = Task(self, time_events)
        self.running.add(task)
        try:
            with suppress(CancelledError):
                getattr(task, kind)(*arguments)
                self.timings[label] = start, perf_counter(), task.events
        finally:
            restore_threads()
            self.running.discard(task)

    def report(self) -> dict[int, tuple[float, float, list[Any]]]:
        return self.timings

    def read(self, key: tuple[int, ...], writer: int) -> tuple[Any, bool]:
        """The tile, and whether it was local."""
        self._raise_if_stopped()
        if key in self.tiles:
            return self.tiles[key].copy(), True
        holders = self.layout.holders(key, writer)
        return unpack(self._wait(holders[(self.host + sum(key)) % len(holders)], key=key)), False

    def write(self, key: tuple[int, ...], tile: Any) -> None:
        """Keep a copy, and pass the tile along a replication pipeline to its other holders."""
        self._raise_if_stopped()
        self.tiles[key] = tile = tile.copy()
        if others := self.layout.holders(key, self.host)[1:]:
            self._wait(others[0], key=key, tile=pack(tile), onward=others[1:])

    async def serve(self, key: Any, tile: Any = None, onward: Any = ()) -> Any:
        """Another worker's read or, with a `tile`, its write."""
        if tile is None:
            return pack(self.tiles[tuple(key)])
        self.tiles[tuple(key)] = received = unpack(tile)
        if onward:
            await self._call(onward[0], key=key, tile=pack(received), onward=onward[1:])
        return None

    def matvec(self, matrix: int, vector: Any) -> Any:
        """This host's copies of a matrix's tiles, times a vector."""
        down, across = AXES[matrix]
        result = np.zeros(self.layout.edges[down][-1])
        for (tile_matrix, _, row, col), tile in self.tiles.items():
            if tile_matrix == matrix:
                result[self.layout.span(down, row)] += tile @ vector[self.layout.span(across, col)]
        return result

    async def _call(self, host: int, **message: Any) -> Any:
        return await getattr(self.worker.rpc(self.addresses[host]), self.name)(**message)

    def _wait(self, host: int, **message: Any) -> Any:
        call = asyncio.run_coroutine_threadsafe(self._call(host, **message), self.loop)
        self.calls.add(call)
        try:
            return call.result()
        finally:
            self.calls.discard(call)

    def _raise_if_stopped(self) -> None:
        if self.stopped:
            raise CancelledError


def capacity(dask_worker: Any) -> tuple[str, int, float, float]:
    """The worker's machine and threads, and the bytes free to it and to that whole machine."""
    shared = min(psutil.virtual_memory().available, MEMORY_LIMIT)
    limit = dask_worker.memory_manager.memory_limit
    private = PAUSE_SHARE * limit - psutil.Process().memory_info().rss if limit else shared
    return socket.gethostname(), dask_worker.state.nthreads, max(private, 0), shared


def install(name: str, threadpoolctl_source: str, dask_worker: Any) -> None:
    """Put a tile store on the worker, and limit BLAS to one thread."""
    # The worker may lack threadpoolctl, and no library route brings it. cloudpickle cannot pickle
    # its ctypes structures by value. Dask's UploadFile plugin would replace the worker's copy, and
    # leave ours on the user's cluster for good. So its source is run as a private module.
    sys.modules[name] = threadpoolctl = ModuleType(name)  # its classes look their module up
    try:
        exec(threadpoolctl_source, vars(threadpoolctl))
    finally:
        del sys.modules[name]
    blas = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    dask_worker.extensions[name] = store = TileStore(dask_worker, name, blas)
    dask_worker.handlers[name] = store.serve


async def stop(name: str, dask_worker: Any) -> None:
    """End the running tasks at their next read or write."""
    if store := dask_worker.extensions.get(name):
        store.stopped = True
        deadline = perf_counter() + LAST_TASK_SECONDS
        while store.running and perf_counter() < deadline:
            for call in store.calls.copy():
                call.cancel()
            await asyncio.sleep(0.02)


def remove(name: str, dask_worker: Any) -> None:
    if store := dask_worker.extensions.pop(name, None):
        del dask_worker.handlers[name]
        store.clear()
        store.restore_threads()
