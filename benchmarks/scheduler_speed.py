"""The compiled scheduler against a plain `heapq` twin, on one core and on all."""

import heapq

import numpy as np
from common import fastest, figure, show

from forerun.inference.forecasts.scheduler import free_times
from forerun.inference.parallel import batches, cores, in_threads
from forerun.inference.tasks.forecast.job_time import BATCH_TASKS

DRAWS, TASKS = 1_000, 2_000
SLOTS = (8, 40, 400)
REPEATS = 5


def heapq_finish(seconds, slots):
    free_at = [0.0] * slots
    for duration in seconds:
        heapq.heapreplace(free_at, free_at[0] + duration)
    return max(free_at)


def compare(seconds, slots):
    lists = seconds.tolist()

    def plain():
        return [heapq_finish(row, slots) for row in lists]

    def compiled(rows=slice(None)):
        return free_times(seconds[rows], slots)[:, -1]

    def threaded():
        return np.concatenate(in_threads(compiled, batches(DRAWS, BATCH_TASKS // TASKS)))

    difference = np.abs(threaded() / plain() - 1).max()
    twin, one_core, all_cores = np.array(fastest([plain, compiled, threaded], REPEATS))
    return [
        figure("largest relative difference", difference, "{:.0e}", at_most=1e-12),
        figure("heapq, a task", 1e9 * twin / seconds.size, "{:.0f} ns"),
        figure("compiled, a task", 1e9 * one_core / seconds.size, "{:.0f} ns"),
        figure("faster on one core", twin / one_core, "{:.1f}×", at_least=8),
        figure(f"faster again on {cores()} cores", one_core / all_cores, "{:.1f}×"),
    ]


def main():
    seconds = np.random.default_rng(1).lognormal(0, 0.3, (DRAWS, TASKS))
    for slots in SLOTS:
        show(f"{TASKS:,} tasks on {slots} slots", compare(seconds, slots))


if __name__ == "__main__":
    main()
