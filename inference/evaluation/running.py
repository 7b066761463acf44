"""Carrying out a protocol: take up what was saved, fit the rest, and say how far it is."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import timedelta

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.credit.survey import BANDS
from forerun.inference.evaluation.checkpoint import Checkpoint
from forerun.inference.evaluation.protocol import Protocol
from forerun.inference.evaluation.workers import on_cluster, on_cores
from forerun.inference.progress import progress_bar

SECONDS_BETWEEN_LINES = 30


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
    splits, left = protocol.splits(), []
    for split in splits:
        if checkpoint and (saved := checkpoint.load(split)) is not None:
            probabilities[split.cut, :, split.repeat][:, protocol.test_rows(split)] = saved
        else:
            left.append(split)
    done = len(splits) - len(left)
    if progress and done:
        print(f"Resuming: {done:,} of {len(splits):,} folds were saved.", file=sys.stderr)
    if not left:
        return probabilities

    if scheduler is None:
        results = on_cores(protocol.predict, left, workers)
    else:
        results = on_cluster(protocol.predict, left, scheduler)
    with closing(results):
        for split, found in _tracked(results, done, len(splits)) if progress else results:
            if checkpoint:
                checkpoint.save(split, found)
            probabilities[split.cut, :, split.repeat][:, protocol.test_rows(split)] = found
    return probabilities


def _tracked[T](results: Iterable[T], done: int, total: int) -> Iterator[T]:
    """A bar on a terminal. A run can take hours, so a log gets a line now and then."""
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
