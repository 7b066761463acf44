"""`simulate`: its rules, and the choice of the fastest code that implements them for a job.

The modules that load Numba are imported only when they are needed, so that a small forecast starts
quickly.
"""

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate.types import Durations, Machines, Progress, Schedule, TaskSchedule

# Up to this many draws × tasks × slots, NumPy takes less time than loading Numba.
MAX_NUMPY_WORKLOAD = 50_000_000
MIN_NUMPY_DRAWS = 200  # with fewer draws than this, NumPy is no faster
MAX_LANE_STAGES = 2_000  # the fast path looks at every ready stage for each task


def simulate(
    graph: JobGraph,
    machines: Machines,
    durations: Durations,
    *,
    progress: Progress | None = None,
    by_task: bool = False,
    workload: float | None = None,
) -> Schedule:
    """Run a job once for each draw of its durations, by greedy list scheduling.

    - A stage is ready once all that it waits for have finished, and its delay has passed.
    - Of the waiting tasks of ready stages, the lowest-numbered that fits on a machine starts next.
      It takes the slot that has been idle the longest on a machine with room for it.
    - A lost machine's running tasks wait again. So do the ended tasks whose output it held, as soon
      as a stage that reads them has a waiting task. That stage is then held until they have ended.
    - A draw's times are infinite if no machine is left for it. After `events.loss_limit` losses in
      one draw the job is taken to be hopeless, and that draw and all later ones are infinite.

    Args:
        progress: where to start from, for a run that is part done.
        by_task: whether to fill in `Schedule.tasks`.
        workload: draws × tasks × slots over all the calls that the caller will make, if there are
            several. It decides whether Numba is worth loading, and never changes the result.
    """
    _check_shapes(graph, durations)
    if progress is None and graph.needs_only_slots and machines.interchangeable:
        without_losses = _fast_path(graph, int(machines.cores.sum()), durations, by_task, workload)
        if without_losses is not None and machines.leases is None:
            return without_losses
        if without_losses is not None and not by_task:
            return _with_losses(without_losses, graph, machines, durations)

    from forerun.inference.simulate import events

    return events.run(graph, machines, durations, progress or Progress(0.0), by_task)


def _check_shapes(graph: JobGraph, durations: Durations) -> None:
    """Compiled code checks no bounds, and would read past the end of a short array."""
    expected = len(durations.seconds), int(graph.task_counts.sum())
    for by_task in (durations.seconds, durations.warm_up):
        if by_task is not None and by_task.shape != expected:
            raise ValueError(f"Expected durations of shape {expected}, and found {by_task.shape}.")


def _fast_path(
    graph: JobGraph, slots: int, durations: Durations, by_task: bool, workload: float | None
) -> Schedule | None:
    """The schedule on slots that are all alike and never lost, or None if no fast path fits."""
    (draws, tasks), stages = durations.seconds.shape, len(graph.task_counts)
    slots = min(slots, tasks)
    if workload is None:
        workload = max(draws, MIN_NUMPY_DRAWS) * tasks * slots
    only_task_times = stages == 1 and all(part is None for part in durations[1:])
    if only_task_times and (by_task or workload <= MAX_NUMPY_WORKLOAD):
        return _stage_in_numpy(durations.seconds, slots, by_task)
    if by_task or stages > MAX_LANE_STAGES:
        return None

    from forerun.inference.simulate import lanes

    if only_task_times:
        return _single_stage(lanes.idle_times(np.ascontiguousarray(durations.seconds), slots))
    return lanes.run_graph(graph, slots, durations)


def _with_losses(
    without_losses: Schedule, graph: JobGraph, machines: Machines, durations: Durations
) -> Schedule:
    """Simulate again, event by event, only the draws that lose a machine before the job ends."""
    from forerun.inference.simulate import events, leases

    assert machines.leases is not None
    rows = leases.disturbed_draws(machines.leases, len(machines.cores), without_losses.end)
    start, finish = without_losses.start, without_losses.finish
    if len(rows):
        machines, durations = machines.of_draws(rows), durations.of_draws(rows)
        again = events.run(graph, machines, durations, Progress(0.0), by_task=False)
        start[rows], finish[rows] = again.start, again.finish
        given_up = np.logical_or.accumulate(np.isinf(finish[:, 0]))
        start[given_up] = finish[given_up] = np.inf
    return Schedule(start, finish)


def _stage_in_numpy(seconds: Floats, slots: int, by_task: bool) -> Schedule:
    """The same as `lanes.idle_times`, to the last bit."""
    # In the first wave each task takes an unused slot, which needs no search.
    draws, idle_from = np.arange(len(seconds)), seconds[:, :slots].copy()
    starts, slots_taken = [], []
    for task_seconds in seconds.T[slots:]:
        slot = idle_from.argmin(axis=1)
        if by_task:
            starts.append(idle_from[draws, slot])
            slots_taken.append(slot)
        idle_from[draws, slot] += task_seconds
    schedule = _single_stage(np.sort(idle_from, axis=1))
    if not by_task:
        return schedule
    start = np.column_stack([np.zeros_like(idle_from), *starts])
    slot = np.column_stack([np.tile(np.arange(slots), (len(seconds), 1)), *slots_taken])
    return schedule._replace(tasks=TaskSchedule(start, start + seconds, slot))


def _single_stage(idle_from: Floats) -> Schedule:
    return Schedule(np.zeros((len(idle_from), 1)), idle_from[:, -1:], idle_from)
