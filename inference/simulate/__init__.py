"""The scheduler: from draws of task times to draws of when a job's stages start and finish.

`events` implements all of the rules in `simulate`. `lanes` has compiled fast paths for slots that
are all alike, and a small single stage runs in NumPy. Both modules load Numba, so they are imported
only when needed.
"""

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate.types import (
    Durations,
    Leases,
    Machines,
    Progress,
    Schedule,
    TaskSchedule,
)

__all__ = ["Durations", "Leases", "Machines", "Progress", "Schedule", "simulate"]

# Up to this many draws × tasks × slots, NumPy takes less time than loading Numba.
MAX_NUMPY_WORKLOAD = 50_000_000
MIN_NUMPY_DRAWS = 200  # NumPy's step for a task costs about the same for any fewer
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
    - A draw is given up if no machine is left for it, or after `events.loss_limit` lost tasks.

    Args:
        progress: where to start from, for a run that is part done.
        by_task: whether to fill in `Schedule.tasks`.
        workload: draws × tasks × slots over all the calls that the caller will make, if there are
            several. It decides whether Numba is worth loading, and never changes the result.
    """
    draws, tasks = durations.seconds.shape
    stages = len(graph.task_counts)
    if tasks != graph.task_counts.sum():
        raise ValueError(f"The graph has {graph.task_counts.sum()} tasks and the draws {tasks}.")
    schedule = None
    if progress is None and graph.needs_only_slots and machines.interchangeable:
        slots = min(int(machines.cores.sum()), tasks)
        if workload is None:
            workload = max(draws, MIN_NUMPY_DRAWS) * tasks * slots
        bare_stage = stages == 1 and all(part is None for part in durations[1:])
        if bare_stage and (by_task or workload <= MAX_NUMPY_WORKLOAD):
            schedule = _stage_in_numpy(durations.seconds, slots, by_task)
        elif not by_task and stages <= MAX_LANE_STAGES:
            from forerun.inference.simulate import lanes

            if bare_stage:
                idle_from = lanes.idle_times(np.ascontiguousarray(durations.seconds), slots)
                schedule = _single_stage(idle_from)
            else:
                schedule = lanes.run_graph(graph, slots, durations)
    if schedule is not None and machines.leases is None:
        return schedule

    from forerun.inference.simulate import events

    if schedule is None or machines.leases is None or by_task:
        return events.run(graph, machines, durations, progress or Progress(0.0), by_task)
    # The fast path's result stands for the draws in which no machine is lost in time to matter.
    rows = events.disturbed_draws(machines.leases, len(machines.cores), schedule.end)
    start, finish = schedule.start, schedule.finish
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
