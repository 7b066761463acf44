"""`simulate` against a plain `heapq` loop on one core and on all, and its cost on each path."""

import heapq
from dataclasses import replace
from functools import partial

import numpy as np
from common import fastest, figure, show

from forerun.data.job_graph import JobGraph
from forerun.inference.parallel import batches, cores, in_threads
from forerun.inference.simulate import Durations, Leases, Machines, simulate
from forerun.inference.tasks.forecast import BATCH_TASKS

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
    graph, machines = JobGraph.single_stage(TASKS), Machines.of_slots(slots)

    def plain():
        return [heapq_finish(row, slots) for row in lists]

    def compiled(rows=slice(None)):
        return simulate(graph, machines, Durations(seconds[rows]), workload=np.inf).end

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


def other_paths(seconds):
    """Twenty stages in a row, each reading the last, on ten machines of four cores."""
    rng, stages, sizes = np.random.default_rng(2), np.arange(20), np.full(10, 4)
    edges = np.column_stack([stages[:-1], stages[1:]])
    chain = JobGraph(np.full(20, TASKS // 20), edges, reads=np.ones(19, bool))
    needs = replace(chain, cores=1 + stages % 2, memory=1 + stages % 5)
    leases = Leases.independent(1.0, 300.0, rng.integers(2**63, size=DRAWS, dtype=np.uint64))
    cases = {
        "on plain slots": (chain, Machines(sizes)),
        "with about two machines lost": (chain, Machines(sizes, leases=leases)),
        "packed by cores and memory": (needs, Machines(sizes, memory=np.full(10, 10))),
    }
    runs = [partial(simulate, *job, Durations(seconds)) for job in cases.values()]
    return [
        figure(f"{name}, a task", 1e9 * taken / seconds.size, "{:.0f} ns")
        for name, taken in zip(cases, fastest(runs, REPEATS), strict=True)
    ]


def main():
    seconds = np.random.default_rng(1).lognormal(0, 0.3, (DRAWS, TASKS))
    for slots in SLOTS:
        show(f"{TASKS:,} tasks on {slots} slots", compare(seconds, slots))
    show(f"{TASKS:,} tasks in 20 stages on 40 slots", other_paths(seconds))


if __name__ == "__main__":
    main()
