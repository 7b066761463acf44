"""A workflow's steps on interruptible machines.

A loss costs a step what it costs the same fit in `plan`. Steps and repeats that have ended stay
done. All steps of a draw meet one price history, each at the time that it runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.prices import Tariff
from forerun.data.workflow import Workflow, within
from forerun.inference.planning.candidates import NEVER
from forerun.inference.planning.interruptible import InterruptibleCandidates, run_seconds
from forerun.inference.planning.markets import Auction, Bidding, InterruptionNoise, Market
from forerun.inference.seeds import stream
from forerun.inference.simulate import Leases
from forerun.inference.workflows.choices import StepChoices
from forerun.inference.workflows.scatter import Scatter
from forerun.inference.workflows.schedule import step_seconds

MAX_REPEATS_IN_HISTORY = 100


def interruptible_choices(
    workflow: Workflow, steps: Sequence[StepChoices], market: Market, seed: int
) -> list[StepChoices]:
    """The same plans for each step, on this market's machines."""
    found = []
    for choices in steps:
        step = choices.step
        if isinstance(market, Auction) and step.repeats.counts[-1] > MAX_REPEATS_IN_HISTORY:
            with within(workflow.name, step.name, "repeat"):
                raise InputError(
                    f"with a price history every repeat is simulated, and the limit is "
                    f"{MAX_REPEATS_IN_HISTORY}. Give a discount and an interruption rate instead."
                )
        plans = InterruptibleCandidates.of(choices.plans, market, seed, str(step.fit))
        found.append(replace(choices, interruptible=plans))
    return found


def interrupted_run(
    plans: InterruptibleCandidates,
    rows: Ints,
    noises: Sequence[InterruptionNoise],
    count: int,
    run: int = 0,
) -> Floats:
    """One run of these plans, each with its noise, as row × draw. A hopeless row is `NEVER`."""
    forecaster, startup = plans.on_demand.forecaster, plans.on_demand.tariff.startup
    leases: dict[int, Leases] = {}
    for place, (row, noise) in enumerate(zip(rows, noises, strict=True)):
        if (terms := plans.offers[row].leases(float(startup[row]), noise)) is not None:
            leases[place] = terms
    seconds = np.full((len(rows), count), np.inf)
    if can_start := list(leases):
        arguments = plans.on_demand.settings.iloc[rows[can_start]], [*leases.values()], count, run
        if isinstance(forecaster, Scatter):
            seconds[can_start] = forecaster.interrupted_draws(*arguments)
        else:
            seconds[can_start] = run_seconds(forecaster, *arguments)
    seconds[np.isinf(seconds).any(axis=1)] = NEVER
    return seconds


@dataclass(frozen=True)
class InterruptibleStep:
    """Implements `ScheduledStep`. `rows` has each workflow plan's choice among the `plans`."""

    choices: StepChoices
    plans: InterruptibleCandidates
    rows: Ints
    position: int
    seed: int

    @property
    def cluster(self) -> Ints:
        return self.choices.cluster[self.rows]

    @property
    def tariff(self) -> Tariff:
        return self.choices.plans.tariff.of_rows(self.rows)

    def seconds_from(self, start: Floats) -> Floats:
        in_history = isinstance(self.plans.offers[0], Bidding)  # or else the time does not matter
        # Machines that are kept from an earlier step are as if asked for one start-up ago.
        asked = start - self.tariff.startup[:, None] if in_history else np.zeros_like(start)
        # Workflow plans that make the same choice at the same time are simulated once.
        first: dict[tuple[int, bytes], int] = {}
        cases = zip(self.rows.tolist(), map(np.ndarray.tobytes, asked), strict=True)
        alike = [first.setdefault(case, plan) for plan, case in enumerate(cases)]
        used, which = np.unique(alike, return_inverse=True)
        return self._seconds(self.rows[used], asked[used], one_by_one=in_history)[which]

    def cost(self, rented: Floats, held: Floats) -> Floats:
        cost = np.zeros_like(held)
        for plan, row in enumerate(self.rows):
            # A step that takes over machines holds none itself, and a hopeless plan has no cost.
            if np.nanmax(held[plan]) > 0 and np.nanmax(rented[plan] + held[plan]) < NEVER:
                noise = self.plans.offers[row].later(self.plans.noise, rented[plan])
                cost[plan] = self.plans.cost(row, held[plan], noise)
        return cost

    def _seconds(self, rows: Ints, asked: Floats, *, one_by_one: bool) -> Floats:
        count, hopeless = int(asked.shape[1]), (asked > NEVER / 2).any(axis=1)

        def one_run(run: int, elapsed: Floats) -> Floats:
            # Each run has new lifetimes, which is right since they are exponential.
            rng = stream(self.seed, "lifetimes", self.position, run)
            keys = rng.integers(2**63, size=count, dtype=np.uint64)
            noise = self.plans.noise._replace(keys=keys)
            live, times = np.flatnonzero(~hopeless), np.nan_to_num(asked + elapsed)
            noises = [self.plans.offers[rows[plan]].later(noise, times[plan]) for plan in live]
            seconds = np.full((len(rows), count), NEVER)
            seconds[live] = interrupted_run(self.plans, rows[live], noises, count, run)
            hopeless[seconds[:, 0] >= NEVER] = True
            return seconds

        repeats = self.choices.step.repeats
        total = step_seconds(
            one_run, repeats, count, self.position, self.seed, one_by_one=one_by_one
        )
        total[hopeless] = NEVER
        return total
