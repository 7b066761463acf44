"""Machine profiles: microbenchmarks of this machine, and a CSV file with a row for each kind."""

import csv
import io
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from threadpoolctl import threadpool_limits

from forerun.data.errors import InputError
from forerun.data.files import check_writable, write_atomically
from forerun.data.tables import column_key, to_csv
from forerun.data.tables.cells import trim

SECONDS = 0.5  # for each benchmark
MIN_REPEATS = 3
MATRIX_SIDE = 384
MEMORY_BYTES = 256 * 2**20  # beyond any processor's cache
FILE_BYTES, PAGE_BYTES = 32 * 2**20, 4096


def measure_machine(folder: Path) -> dict[str, float]:
    """The disk is the one that holds `folder`."""
    try:
        disk = _disk(folder)
    except OSError as error:
        raise InputError(f"The disk cannot be measured in {folder}: {error.strerror}.") from error
    measured = {
        "processor_gflops": _processor_speed() / 1e9,
        "memory_gb": psutil.virtual_memory().total / 1e9,
        "memory_gb_per_s": _memory_bandwidth() / 1e9,
        **disk,
    }
    return {"cores": _cores()} | {name: float(f"{value:.3g}") for name, value in measured.items()}


def _cores() -> int:
    if hasattr(psutil.Process, "cpu_affinity"):
        return len(psutil.Process().cpu_affinity())
    return os.cpu_count() or 1


def _processor_speed() -> float:
    """FLOPS of one core. Other load only slows a repeat, so the fastest one is used."""
    matrix = np.random.default_rng(0).random((MATRIX_SIDE, MATRIX_SIDE))
    with threadpool_limits(1):
        return 2 * MATRIX_SIDE**3 / min(_time_repeatedly(lambda: matrix @ matrix))


def _memory_bandwidth() -> float:
    """Bytes copied in a second."""
    size = min(MEMORY_BYTES, psutil.virtual_memory().available // 8)
    source, target = np.ones((2, size), np.uint8)
    return size / min(_time_repeatedly(lambda: np.copyto(target, source)))


def _disk(folder: Path) -> dict[str, float]:
    """Medians, since a disk's fastest repeat only measures its cache."""
    content = np.random.default_rng(0).bytes(FILE_BYTES)  # which no file system can compress
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        descriptor = file.fileno()
        if sys.platform == "darwin":
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_NOCACHE, 1)

        def write(size: int) -> None:
            file.seek(0)
            left = memoryview(content)[:size]
            while left:
                left = left[file.write(left) :]
            os.fsync(descriptor)

        def drop_cache() -> None:
            file.seek(0)
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

        buffer = bytearray(FILE_BYTES)
        writing = np.median(_time_repeatedly(lambda: write(FILE_BYTES)))
        reading = np.median(_time_repeatedly(lambda: file.readinto(buffer), before=drop_cache))
        latency = np.median(_time_repeatedly(lambda: write(PAGE_BYTES)))
    return {
        "disk_read_mb_per_s": float(FILE_BYTES / reading / 1e6),
        "disk_write_mb_per_s": float(FILE_BYTES / writing / 1e6),
        "disk_latency_ms": float(latency * 1e3),
    }


def _time_repeatedly(
    work: Callable[[], object], before: Callable[[], None] = lambda: None
) -> list[float]:
    seconds: list[float] = []
    end = time.perf_counter() + SECONDS
    while len(seconds) < MIN_REPEATS or time.perf_counter() < end:
        before()
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds


NAME = "machine_type"  # which prices and workflows also go by


def read_profiles(path: Path) -> list[list[str]]:
    """The header and rows as they are written, so that saving them again changes nothing."""
    check_writable(path)
    if path.suffix.lower() in (".xlsx", ".parquet", ".tsv", ".gz"):
        raise InputError(f"{path}: profiles are written as CSV. Name a .csv file.")
    try:
        text = path.read_text("utf-8-sig") if path.is_file() else ""
        lines = [cells for cells in csv.reader(io.StringIO(text)) if cells] or [[NAME]]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path} cannot be read as CSV in UTF-8: {error}.") from error
    if NAME not in map(column_key, lines[0]) or max(map(len, lines)) > len(lines[0]):
        raise InputError(
            f"{path} is not a table of profiles: expected commas between cells, a name for every "
            f"column, and the column {NAME!r}. Name another file."
        )
    return lines


def save_profile(path: Path, profile: Mapping[str, object]) -> None:
    """Add the row, or renew the one with its name. Other rows and columns are kept."""
    header, *rows = read_profiles(path)
    header += [name for name in profile if name not in map(column_key, header)]
    keys = list(map(column_key, header))
    rows = [row + [""] * (len(header) - len(row)) for row in rows]
    matching = [row for row in rows if trim(row[keys.index(NAME)]) == profile[NAME]]
    if not matching:
        matching = [[""] * len(header)]
        rows += matching
    for row in matching:
        for name, value in profile.items():
            row[keys.index(name)] = str(value)
    write_atomically(path, to_csv(pd.DataFrame(rows, columns=header)).encode())
