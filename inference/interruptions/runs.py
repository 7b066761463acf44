"""The time of a run on machines that come and go, for any fit."""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.job_graph import JobGraph
from forerun.inference.forecasts.times import Forecaster
from forerun.inference.simulate import Durations, Leases, Machines, Progress, simulate
from forerun.inference.tasks.forecast import TimedStage


@runtime_checkable
class Staged(Protocol):
    """A `Forecaster` that can also give its tasks, so that a loss costs only those running."""

    @property
    def seed(self) -> int:
        """Of the noise in the task times that `draws` schedules."""

    def stages(self, settings: pd.DataFrame, count: int) -> Iterator[TimedStage]:
        """Each job's stages, in order, with at most `count` draws."""


@runtime_checkable
class WithDriver(Protocol):
    """A `Forecaster` whose driver stays on demand, and runs again what its workers lose."""

    def workers(self, settings: pd.DataFrame) -> Floats:
        """How many of each row's machines run tasks."""

    def interrupted_draws(
        self, settings: pd.DataFrame, leases: Sequence[Leases], count: int
    ) -> Floats:
        """As `run_seconds`."""


def run_seconds(
    forecaster: Forecaster, settings: pd.DataFrame, leases: Sequence[Leases], count: int
) -> Floats:
    """Like `Forecaster.draws`, with leases for each row. A row that is given up holds infinity."""
    if isinstance(forecaster, WithDriver):
        return forecaster.interrupted_draws(settings, leases, count)
    if isinstance(forecaster, Staged):
        return _by_task(forecaster, settings, leases, count)
    seconds = np.array(forecaster.draws(settings, count), float)
    for row, terms, machines in zip(seconds, leases, forecaster.machines(settings), strict=True):
        # The whole run is one task on one machine.
        usual, as_one = row[~np.isnan(row)], Machines(np.array([1]), leases=terms.as_one(machines))
        row[: len(usual)] = simulate(
            JobGraph.single_stage(1), as_one, Durations(usual[:, None])
        ).end
    return seconds


def _by_task(
    forecaster: Staged, settings: pd.DataFrame, leases: Sequence[Leases], count: int
) -> Floats:
    seconds = np.zeros((len(settings), count))
    for timed in forecaster.stages(settings, count):
        so_far, drawn = seconds[timed.row], len(timed.times.speedup.share)
        so_far[drawn:] = np.nan
        if not np.isinf(so_far).any():
            so_far[:drawn] += _stage_seconds(timed, so_far, leases[timed.row], forecaster.seed)
    return seconds


def _stage_seconds(timed: TimedStage, begin: Floats, leases: Leases, seed: int) -> Floats:
    """With the same tasks as on demand, so that the two markets' draws pair up.

    What idle slots save is worked out for each stage, so stages are simulated one at a time, each
    from the moment at which the last one ended. Their output outlives the machines.
    """
    from forerun.inference.simulate.events import disturbed_draws  # which loads Numba

    graph = JobGraph.single_stage(len(timed.stage.shape_of_task))
    cores, given_up = np.full(timed.job.machines, timed.job.slots), False

    def finish(draws: slice) -> Floats:
        nonlocal given_up
        if given_up:
            return np.full(draws.stop - draws.start, np.inf)
        seconds, start, terms = (
            timed.task_seconds(draws, seed),
            begin[draws],
            leases.of_draws(draws),
        )
        idle_from = timed.idle_from(seconds, workload=np.inf)
        taken = timed.times.speedup.finish(draws, idle_from, timed.slots)
        rows = disturbed_draws(terms, len(cores), start + taken)
        if len(rows):
            # What idle slots save is spread over the tasks, so that they end as forecast.
            durations = Durations(seconds[rows], factor=taken[rows, None] / idle_from[rows, -1:])
            machines = Machines(cores, leases=terms.of_draws(rows))
            end = simulate(graph, machines, durations, progress=Progress(start[rows])).end
            taken[rows] = end - start[rows]
            if np.isinf(end[-1]):
                given_up = True
        return taken

    return timed.by_batch(finish)
