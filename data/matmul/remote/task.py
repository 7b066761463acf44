"""The two kinds of task. Benchmark runs and whole jobs both come through here."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from itertools import product
from operator import add, matmul
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from forerun.data.matmul.remote.layout import COLS, INNER, LEFT, PARTIAL, RIGHT, ROWS, TOTAL
from forerun.data.matmul.remote.tiles import beside, size, stacked

if TYPE_CHECKING:
    from forerun.data.matmul.remote.station import Station


class Task:
    """`events` are (phase, bytes, seconds, streamed, local, start), on this host's clock."""

    def __init__(self, station: Station, clocks: bool):
        self.station, self.layout, self.clocks = station, station.layout, clocks
        self.events: list[tuple[Any, ...]] = []
        self.computing = 0.0

    def multiply(self, number: int) -> None:
        layout = self.layout
        band, layer, strip = map(int, np.unravel_index(number, layout.splits))
        rows, inner, cols = map(layout.piece, (ROWS, INNER, COLS), (band, layer, strip))
        right = band % len(layout.places[RIGHT])

        def column(col: int) -> Any:
            tiles = [self._read((RIGHT, right, k, col), streamed=layout.stream) for k in inner]
            return self._compute(stacked, tiles)

        left = [self._compute(beside, [self._read((LEFT, 0, i, k)) for k in inner]) for i in rows]
        columns = map(column, cols) if layout.stream else [column(col) for col in cols]
        output = {}
        for col, tiles in zip(cols, columns, strict=True):
            for row, own in zip(rows, left, strict=True):
                output[PARTIAL, layer, row, col] = self._compute(matmul, own, tiles)
        self._finish(output)

    def add_up(self, number: int, writers: list[int]) -> None:
        """`writers` are the hosts that made each of the partial blocks."""
        band, strip = divmod(number, self.layout.splits[COLS])
        output = {}
        for place in product(self.layout.piece(ROWS, band), self.layout.piece(COLS, strip)):
            parts = [self._read((PARTIAL, k, *place), host) for k, host in enumerate(writers)]
            output[TOTAL, 0, *place] = self._compute(reduce, add, parts)
        self._finish(output)

    def _read(self, key: tuple[int, ...], writer: int = 0, *, streamed: bool = False) -> Any:
        start = perf_counter() if self.clocks else 0
        tile, local = self.station.read(key, writer)
        if self.clocks:
            seconds = perf_counter() - start
            self.events.append(("read", size(tile), seconds, int(streamed), int(local), start))
        return tile

    def _compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        start = perf_counter() if self.clocks else 0
        result = function(*arguments)
        if self.clocks:
            self.computing += perf_counter() - start
        return result

    def _finish(self, output: dict[Any, Any]) -> None:
        if self.clocks:
            self.events.append(("compute", None, self.computing, None, None, None))
        for key in list(output):
            tile = output.pop(key)
            start = perf_counter() if self.clocks else 0
            self.station.write(key, tile)
            if self.clocks:
                self.events.append(("write", size(tile), perf_counter() - start, None, None, start))
