"""Which attempts belong to one task, and which failures were kills for a limit."""

from collections import defaultdict, deque

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.pipeline.values import ROUNDING

# A shell reports a signal as 128 plus its number.
_SIGKILL, _SIGUSR2, _SIGTERM, _SIGXCPU = 137, 140, 143, 152
_AT_LIMIT = 0.98
_MAX_STEP = 4  # between the numbers of two attempts in a row
# Nextflow asks Slurm for a signal 30 s before the limit, and Slurm may send it 60 s early.
_WARNING_SECONDS = 90


def number_tasks(attempts: pd.DataFrame) -> NDArray[np.int64]:
    """A number for each task, given attempts in order of submission.

    A retry has a new `task_id` and hash, and keeps only its name, which other tasks may share.
    It is matched to the earliest failure of that name that had ended when it was submitted.
    """
    first = np.arange(len(attempts))
    retriable = (attempts["status"] == "failed") & attempts["error_action"].isin(["", "RETRY"])
    names = attempts.groupby(["process", "name"], sort=False).ngroup().to_numpy()
    relevant = np.isin(names, names[retriable]) & (attempts["status"] != "cached").to_numpy()
    attempt, submit, end = (attempts[c].to_numpy(float) for c in ("attempt", "submit", "end"))
    attempt = np.nan_to_num(attempt)  # Without the field, all attempts are number 0.
    previous: dict[int, int] = {}

    def match(failures: NDArray[np.bool_], step: int) -> None:
        waiting: defaultdict[tuple[int, float], deque[int]] = defaultdict(deque)
        rows = np.setdiff1d(np.flatnonzero(failures), list(previous.values()))
        for row in rows[np.argsort(end[rows], kind="stable")].tolist():
            waiting[names[row], attempt[row] + step].append(row)
        for row in np.flatnonzero(relevant).tolist():
            queue = waiting.get((names[row], attempt[row]))
            if not queue or row in previous or queue[0] >= row:
                continue
            if step or not end[queue[0]] > submit[row] + _slack(end[queue[0]] - submit[queue[0]]):
                previous[row] = queue.popleft()

    counted = retriable.to_numpy() & (attempt > 0)
    match(counted, step=1)
    # After the loss of a node, Nextflow retries under the same number, and skips one next time.
    match(retriable.to_numpy() & (attempts["error_action"].eq("RETRY").to_numpy() | ~counted), 0)
    for step in range(2, _MAX_STEP + 1):
        match(counted, step)
    for row in sorted(previous):
        first[row] = first[previous[row]]
    return np.unique(first, return_inverse=True)[1].astype(np.int64)


def _slack(duration: float) -> float:
    """How far rounding may move the end of an attempt. Short durations are written finely."""
    return min(ROUNDING, duration / 20)


def killed_for(attempts: pd.DataFrame) -> NDArray[np.str_]:
    """The limit, "time" or "memory", at which each attempt failed. It is blank for the others."""
    code, seconds, limit = attempts["exit"], attempts["seconds"], attempts["time_limit"]
    # SIGTERM long before the limit is a cancellation, or a machine that was taken away.
    terminated = (code == _SIGTERM) & ~(seconds < _AT_LIMIT * limit - _WARNING_SECONDS)
    time = code.isin([_SIGUSR2, _SIGXCPU]) | terminated | (seconds >= _AT_LIMIT * limit)
    memory = (code == _SIGKILL) | (attempts["peak"] >= _AT_LIMIT * attempts["memory"])
    failed = attempts["status"] == "failed"
    return np.select([failed & time, failed & memory], ["time", "memory"], "")
