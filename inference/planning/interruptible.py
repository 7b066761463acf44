"""A fit's plans on interruptible machines, which are cheaper and can be lost while they work.

How much work is lost with a machine depends on what the fit models. A task fit loses the tasks that
were running. A Spark fit also loses the shuffle output that is still needed. A fit of whole runs
starts again from the beginning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.job_graph import JobGraph
from forerun.data.prices import HOUR
from forerun.inference.forecasts import Forecaster
from forerun.inference.planning.candidates import NEVER, FitCandidates
from forerun.inference.planning.goal import Outcomes
from forerun.inference.planning.markets import InterruptionNoise, Market, Offer
from forerun.inference.simulate import Durations, Leases, Machines, Progress, simulate
from forerun.inference.tasks.forecast import TimedStage


@runtime_checkable
class HasStages(Protocol):
    """A `Forecaster` that can also give its tasks, so that a loss costs only those running."""

    @property
    def seed(self) -> int:
        """The seed of the task times that `draws` schedules."""

    def stages(self, settings: pd.DataFrame, count: int, run: int = 0) -> Iterator[TimedStage]:
        """Each job's stages, in order, with at most `count` draws."""


@runtime_checkable
class HasDriver(Protocol):
    """A `Forecaster` whose driver stays on demand, and reruns what its workers lose."""

    def workers(self, settings: pd.DataFrame) -> Floats:
        """How many of each row's machines run tasks."""

    def interrupted_draws(
        self, settings: pd.DataFrame, leases: Sequence[Leases], count: int
    ) -> Floats:
        """Like `Forecaster.draws`, with leases for each row. A row that is given up is infinite."""


@dataclass(frozen=True)
class InterruptibleCandidates:
    """Implements `Candidates`. Each draw has the task times of the same draw on demand."""

    on_demand: FitCandidates
    offers: Sequence[Offer]
    machines: Floats
    workers: Floats  # the machines that are interruptible, which leaves out a driver's
    noise: InterruptionNoise

    @classmethod
    def of(
        cls, plans: FitCandidates, market: Market, seed: int, name: str
    ) -> "InterruptibleCandidates":
        if not plans.priced:
            raise InputError(
                "Interruptible machines are compared with on-demand ones, which need a price. "
                "Give a price for a machine, or a table of them."
            )
        machines = workers = plans.forecaster.machines(plans.settings)
        if isinstance(plans.forecaster, HasDriver):
            workers = plans.forecaster.workers(plans.settings)
        offers = market.offers(plans.table, name)
        return cls(plans, offers, machines, workers, InterruptionNoise.draw(seed, plans.size))

    def __len__(self) -> int:
        return len(self.on_demand)

    @property
    def size(self) -> int:
        return self.on_demand.size

    @property
    def priced(self) -> bool:
        return self.on_demand.priced

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        seconds = self._seconds(rows, count)
        cost = np.full_like(seconds, NEVER)
        for row, taken, paid in zip(rows, seconds, cost, strict=True):
            if np.isinf(taken).any():
                taken[:] = NEVER
            else:
                paid[:] = self.cost(row, taken, self.noise)
        return Outcomes(seconds, cost)

    def describe(self, rows: Ints) -> pd.DataFrame:
        return self.on_demand.describe(rows)

    def outside(self, rows: Ints) -> list[str]:
        return self.on_demand.outside(rows)

    def cost(self, row: int, seconds: Floats, noise: InterruptionNoise) -> Floats:
        """Of renting one plan's machines for this long in each draw."""
        tariff = self.on_demand.tariff.of_rows(np.array([row]))
        workers, machines = self.workers[row], self.machines[row]
        if workers == machines:
            return self.offers[row].cost(seconds, tariff, machines, noise)
        for_workers = tariff._replace(hourly=tariff.hourly * workers / machines)
        driver: Floats = (
            (tariff.hourly - for_workers.hourly) * tariff.billed(seconds[None])[0] / HOUR
        )
        return driver + self.offers[row].cost(seconds, for_workers, workers, noise)

    def _seconds(self, rows: Ints, count: int) -> Floats:
        plans, startup = self.on_demand, self.on_demand.tariff.startup[rows]
        # Plans with the same offer and start-up share their leases, which can be large.
        shared: dict[tuple[int, float], Leases | None] = {}
        leases: dict[int, Leases] = {}
        for position, (row, wait) in enumerate(zip(rows, startup.tolist(), strict=True)):
            key = id(self.offers[row]), wait
            if key not in shared:
                shared[key] = self.offers[row].leases(wait, self.noise)
            if (terms := shared[key]) is not None:
                leases[position] = terms
        seconds, can_start = np.full((len(rows), count), np.inf), list(leases)
        if can_start:
            settings = plans.settings.iloc[rows[can_start]]
            seconds[can_start] = run_seconds(plans.forecaster, settings, [*leases.values()], count)
        return np.asarray(seconds + startup[:, None], float)


def run_seconds(
    forecaster: Forecaster,
    settings: pd.DataFrame,
    leases: Sequence[Leases],
    count: int,
    run: int = 0,
) -> Floats:
    """As `HasDriver.interrupted_draws`, for any fit, and for any `run` of `Forecaster.draws`."""
    if isinstance(forecaster, HasDriver):
        seconds = forecaster.interrupted_draws(settings, leases, count)
        if run:  # It simulates only run 0, so that run's delay is added to this one's time.
            seconds += forecaster.draws(settings, count, run) - forecaster.draws(settings, count)
        return seconds
    if isinstance(forecaster, HasStages):
        return _by_task(forecaster, settings, leases, count, run)
    return _whole_runs(forecaster, settings, leases, count, run)


def _whole_runs(
    forecaster: Forecaster, settings: pd.DataFrame, leases: Sequence[Leases], count: int, run: int
) -> Floats:
    """The run is one task on one machine, which is lost whenever any of the real ones is."""
    seconds = np.array(forecaster.draws(settings, count, run), float)
    graph = JobGraph.single_stage(1)
    for row, terms, machines in zip(seconds, leases, forecaster.machines(settings), strict=True):
        drawn = row[~np.isnan(row)]
        cluster = Machines(np.array([1]), leases=terms.for_whole_cluster(machines))
        row[: len(drawn)] = simulate(graph, cluster, Durations(drawn[:, None])).end
    return seconds


def _by_task(
    forecaster: HasStages, settings: pd.DataFrame, leases: Sequence[Leases], count: int, run: int
) -> Floats:
    seconds = np.zeros((len(settings), count))
    for timed in forecaster.stages(settings, count, run):
        elapsed, drawn = seconds[timed.row], len(timed.times.speedup.share)
        elapsed[drawn:] = np.nan
        if not np.isinf(elapsed).any():
            terms = leases[timed.row]
            elapsed[:drawn] += _stage_seconds(timed, elapsed, terms, forecaster.seed, run)
    return seconds


def _stage_seconds(timed: TimedStage, begin: Floats, leases: Leases, seed: int, run: int) -> Floats:
    """One stage's time, from the same task times as on demand, so that the draws pair up.

    The speed-up from idle slots is computed for each stage, so stages are simulated one at a time,
    each from the end of the one before. Their output outlives the machines.
    """
    from forerun.inference.simulate.leases import disturbed_draws  # which loads Numba

    graph = JobGraph.single_stage(len(timed.stage.shape_of_task))
    cores, given_up = np.full(timed.job.machines, timed.job.slots), False

    def finish(draws: slice) -> Floats:
        nonlocal given_up
        if given_up:
            return np.full(draws.stop - draws.start, np.inf)
        seconds = timed.task_seconds(draws, seed, run)
        start, terms = begin[draws], leases.of_draws(draws)
        idle_from = timed.idle_from(seconds, workload=np.inf)
        taken = timed.times.speedup.finish(draws, idle_from, timed.slots)
        rows = disturbed_draws(terms, len(cores), start + taken)
        if len(rows):
            # The speed-up is spread over all tasks, so that without a loss they end as on demand.
            durations = Durations(seconds[rows], factor=taken[rows, None] / idle_from[rows, -1:])
            machines = Machines(cores, leases=terms.of_draws(rows))
            end = simulate(graph, machines, durations, progress=Progress(start[rows])).end
            taken[rows] = end - start[rows]
            if np.isinf(end[-1]):
                given_up = True
        return taken

    return timed.by_batch(finish)
