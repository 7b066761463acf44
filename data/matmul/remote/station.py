"""All that a benchmark keeps on one worker: its tiles, and the handler that serves them."""

from __future__ import annotations

import asyncio
import socket
import sys
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from time import perf_counter
from types import ModuleType
from typing import Any

import numpy as np
import psutil
from distributed.system import MEMORY_LIMIT

from forerun.data.matmul.remote.layout import AXES, Layout
from forerun.data.matmul.remote.task import Task
from forerun.data.matmul.remote.tiles import pack, unpack

PAUSE_SHARE = 0.8  # of its memory limit, at which Dask stops giving a worker tasks
LAST_TASK_SECONDS = 20


class Station:
    layout: Layout

    def __init__(self, worker: Any, name: str, blas: list[tuple[Any, int]]):
        self.worker, self.name, self.blas = worker, name, blas
        self.loop = asyncio.get_running_loop()
        self.tiles: dict[tuple[int, ...], Any] = {}
        self.timings: dict[int, tuple[float, float, list[Any]]] = {}
        self.calls: set[Future[Any]] = set()
        self.running: set[Task] = set()
        self.stopped = False

    def prepare(self, layout: dict[str, Any], addresses: list[str], host: int) -> None:
        self.layout, self.addresses, self.host = Layout(**layout), addresses, host
        self.clear()
        self.tiles = self.layout.operands(host)

    def clear(self) -> None:
        self.tiles, self.timings = {}, {}

    def run(self, label: int, clocks: bool, kind: str, *arguments: Any) -> None:
        """The events stay here until the run is over, so that they never hold up a slot."""
        start = perf_counter()
        task = Task(self, clocks)
        self.running.add(task)
        try:
            with suppress(CancelledError):
                getattr(task, kind)(*arguments)
                self.timings[label] = start, perf_counter(), task.events
        finally:
            self.running.discard(task)

    def report(self) -> dict[int, tuple[float, float, list[Any]]]:
        return self.timings

    def read(self, key: tuple[int, ...], writer: int) -> tuple[Any, bool]:
        """The tile, and whether it was local."""
        self._go_on()
        if key in self.tiles:
            return self.tiles[key].copy(), True
        holders = self.layout.holders(key, writer)
        return unpack(self._wait(holders[(self.host + sum(key)) % len(holders)], key=key)), False

    def write(self, key: tuple[int, ...], tile: Any) -> None:
        """Keep a copy, and send the tile down the line of its other holders."""
        self._go_on()
        self.tiles[key] = tile = tile.copy()
        if others := self.layout.holders(key, self.host)[1:]:
            self._wait(others[0], key=key, tile=pack(tile), onward=others[1:])

    async def serve(self, key: Any, tile: Any = None, onward: Any = ()) -> Any:
        """Another worker's read or, with a `tile`, its write."""
        if tile is None:
            return pack(self.tiles[tuple(key)])
        self.tiles[tuple(key)] = own = unpack(tile)
        if onward:
            await self._call(onward[0], key=key, tile=pack(own), onward=onward[1:])
        return None

    def times(self, matrix: int, vector: Any) -> Any:
        """This host's copies of a matrix's tiles, times a vector."""
        down, across = AXES[matrix]
        result = np.zeros(self.layout.edges[down][-1])
        for (own, _, row, col), tile in self.tiles.items():
            if own == matrix:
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

    def _go_on(self) -> None:
        if self.stopped:
            raise CancelledError


def room(dask_worker: Any) -> tuple[str, int, float, float]:
    """The worker's machine and threads, and the bytes free to it and to that whole machine."""
    shared = min(psutil.virtual_memory().available, MEMORY_LIMIT)
    limit = dask_worker.memory_manager.memory_limit
    own = PAUSE_SHARE * limit - psutil.Process().memory_info().rss if limit else shared
    return socket.gethostname(), dask_worker.state.nthreads, max(own, 0), shared


def install(name: str, threadpoolctl_source: str, dask_worker: Any) -> None:
    """threadpoolctl comes as text, since the worker may not have it."""
    sys.modules[name] = threadpoolctl = ModuleType(name)  # its classes look their module up
    try:
        exec(threadpoolctl_source, vars(threadpoolctl))
    finally:
        del sys.modules[name]
    # Workers may share a process, and then only the first sees the count to put back.
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
    blas = [(library, library.num_threads) for library in libraries if library.num_threads > 1]
    for library, _ in blas:
        library.set_num_threads(1)
    dask_worker.extensions[name] = station = Station(dask_worker, name, blas)
    dask_worker.handlers[name] = station.serve


async def stop(name: str, dask_worker: Any) -> None:
    """End the running tasks at their next read or write."""
    if station := dask_worker.extensions.get(name):
        station.stopped = True
        deadline = perf_counter() + LAST_TASK_SECONDS
        while station.running and perf_counter() < deadline:
            for call in station.calls.copy():
                call.cancel()
            await asyncio.sleep(0.02)


def remove(name: str, dask_worker: Any) -> None:
    if station := dask_worker.extensions.pop(name, None):
        del dask_worker.handlers[name]
        station.clear()
        for library, threads in station.blas:
            library.set_num_threads(threads)
