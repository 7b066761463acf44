"""Running a protocol's splits on local cores or a Dask cluster, with checkpoints to resume from.

A checkpoint is a folder with the run's settings, and one small file for each finished split.
"""

import hashlib
import io
import json
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed, parallel_config

from forerun.data.arrays import Floats
from forerun.data.collect.dask_cluster import connect
from forerun.data.credit.reader import BANDS
from forerun.data.errors import InputError
from forerun.data.files import write_atomically
from forerun.inference.evaluation.protocol import Protocol, Split
from forerun.inference.parallel import progress_bar

SECONDS_BETWEEN_LINES = 30

PROGRESS, SETTINGS = "progress", "settings.json"
_REMEDY = "Name another folder, or discard that run with --restart."

FIRST_WORKER_SECONDS = 30


@dataclass(frozen=True)
class Checkpoint:
    """Saved splits. File names carry `key`, a digest of the settings, so runs are never mixed."""

    folder: Path
    protocol: Protocol
    key: str

    @classmethod
    def open(cls, output: Path, protocol: Protocol, *, restart: bool) -> "Checkpoint":
        folder, settings = output / PROGRESS, _settings(protocol)
        if restart:
            _discard(folder)
        elif (saved := _read_settings(output)) and saved != settings:
            raise InputError(
                f"{output} holds an evaluation with {_differences(saved, settings)}. {_REMEDY}"
            )
        text = json.dumps(settings, indent=2).encode()
        write_atomically(folder / SETTINGS, text)
        return cls(folder, protocol, _digest(text))

    def load(self, split: Split) -> Floats | None:
        """None if the split is not done, or its file is damaged."""
        try:
            with self._path(split).open("rb") as file:
                saved = np.lib.format.read_array(file)
        except (OSError, ValueError):
            return None
        shape = len(self.protocol.methods), self.protocol.test_rows(split).sum(), len(BANDS)
        return saved if saved.shape == shape and np.allclose(saved.sum(axis=-1), 1) else None

    def save(self, split: Split, probabilities: Floats) -> None:
        content = io.BytesIO()
        np.save(content, probabilities)
        write_atomically(self._path(split), content.getvalue())

    def _path(self, split: Split) -> Path:
        return self.folder / f"split-{self.key}-{split.cut}-{split.repeat}-{split.fold}.npy"


def saved_seed(output: Path) -> int | None:
    """The seed of the run in this folder, if there is one."""
    return _read_settings(output).get("seed")


def _settings(protocol: Protocol) -> dict[str, Any]:
    """All that a split's result depends on. The number of repeats is no part of that."""
    return {
        "answers": _digest(protocol.answers.to_csv(index=False).encode(errors="backslashreplace")),
        "bands": _digest(b"".join(cut.band.tobytes() for cut in protocol.cuts)),
        "methods": ",".join(protocol.methods),
        "folds": protocol.folds,
        "tuning": protocol.effort,
        "seed": protocol.seed,
        "forerun": version("forerun"),
        "scikit-learn": version("scikit-learn"),
    }


def _read_settings(output: Path) -> dict[str, Any]:
    path = output / PROGRESS / SETTINGS
    try:
        settings = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError):
        settings = None
    if not isinstance(settings, dict) or not isinstance(settings.get("seed"), int):
        raise InputError(f"{path} cannot be read as the settings of an evaluation. {_REMEDY}")
    return settings


def _differences(saved: dict[str, Any], wanted: dict[str, Any]) -> str:
    in_words = {"answers": "other answers", "bands": "other cuts or outcomes"}
    differences = [
        in_words.get(name, f"{name} {saved.get(name)} (now {value})")
        for name, value in wanted.items()
        if saved.get(name) != value
    ]
    return " and ".join(differences) or "other settings"


def _discard(folder: Path) -> None:
    try:
        for path in folder.glob("split-*-*-*-*.npy"):
            path.unlink()
    except OSError as error:
        raise InputError(f"{folder} could not be cleared: {error.strerror}.") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def cross_validate(
    protocol: Protocol,
    checkpoint: Checkpoint | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Floats:
    """Everyone's held-out probabilities, as cuts × methods × repeats × people × bands."""
    sizes = len(protocol.cuts), len(protocol.methods), protocol.repeats, len(protocol.answers)
    probabilities = np.empty((*sizes, len(BANDS)))
    splits, pending = protocol.splits(), []
    for split in splits:
        if checkpoint and (saved := checkpoint.load(split)) is not None:
            probabilities[split.cut, :, split.repeat][:, protocol.test_rows(split)] = saved
        else:
            pending.append(split)
    done = len(splits) - len(pending)
    if progress and done:
        print(f"Resuming: {done:,} of {len(splits):,} folds were saved.", file=sys.stderr)
    if not pending:
        return probabilities

    if scheduler is None:
        results = _on_cores(protocol.predict, pending, workers)
    else:
        results = _on_cluster(protocol.predict, pending, scheduler)
    with closing(results):
        for split, result in _with_progress(results, done, len(splits)) if progress else results:
            if checkpoint:
                checkpoint.save(split, result)
            probabilities[split.cut, :, split.repeat][:, protocol.test_rows(split)] = result
    return probabilities


def _with_progress[T](results: Iterable[T], done: int, total: int) -> Iterator[T]:
    """Show a bar on a terminal. A run can take hours, so a log gets an occasional line."""
    start = last_line = time.monotonic()
    with progress_bar(True) as bar:
        bar.speed_estimate_period = float("inf")  # one fold may outlast the usual half minute
        task = bar.add_task("Cross-validating", total=total, completed=done)
        for new, result in enumerate(results, start=1):
            yield result
            bar.advance(task)
            if bar.disable and (now := time.monotonic()) - last_line >= SECONDS_BETWEEN_LINES:
                left = timedelta(seconds=round((now - start) / new * (total - done - new)))
                print(f"{done + new:,} of {total:,} folds done, {left} left.", file=sys.stderr)
                last_line = now


def _on_cores[T, R](
    work: Callable[[T], R], items: Sequence[T], workers: int | None
) -> Generator[tuple[T, R]]:
    """Each item with its result, in the order in which they finish."""
    count = min(workers or cpu_count(), len(items))
    with parallel_config("loky", inner_max_num_threads=1):
        parallel = Parallel(count, return_as="generator_unordered")
    try:
        yield from parallel(delayed(_paired)(work, item) for item in items)
    except BrokenExecutor as error:
        raise InputError(
            "A worker was stopped, most likely for lack of memory. Try fewer with --workers."
        ) from error


def _on_cluster[T, R](
    work: Callable[[T], R], items: Sequence[T], address: str
) -> Generator[tuple[T, R]]:
    with connect(address) as client:
        from distributed import KilledWorker, as_completed
        from distributed.client import FutureCancelledError

        try:
            _check_workers(client, address)
            futures = client.map(partial(_paired, work), items, key="forerun", pure=False)
            for future in as_completed(futures, loop=client.loop):
                yield future.result()
        except (FutureCancelledError, KilledWorker, OSError) as error:
            raise InputError(f"The Dask cluster at {address} stopped working: {error}") from error


def _paired[T, R](work: Callable[[T], R], item: T) -> tuple[T, R]:
    return item, work(item)


def _check_workers(client: Any, address: str) -> None:
    try:
        client.wait_for_workers(1, timeout=FIRST_WORKER_SECONDS)
    except TimeoutError:
        raise InputError(f"The Dask cluster at {address} has no workers.") from None
    # A lambda is pickled by value, so it runs where this module cannot be imported.
    installed = client.run(lambda: find_spec("forerun") is not None)
    if lacking := [worker for worker, found in installed.items() if not found]:
        raise InputError(f"forerun is not installed on the Dask worker {lacking[0]}.")
