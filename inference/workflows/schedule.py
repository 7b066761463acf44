"""From draws of single runs to the time of a repeated step, and to a workflow's time and cost."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.prices import Tariff
from forerun.data.workflow import MAX_STEPS, Repeats, Switch, Workflow
from forerun.inference.planning.goal import Outcomes
from forerun.inference.seeds import stream

MAX_RUNS = 12  # the total of more repeats than this is drawn from this many runs


def step_seconds(
    run_seconds: Callable[[int, Floats], Floats],
    repeats: Repeats,
    count: int,
    position: int,
    seed: int,
    *,
    one_by_one: bool = False,
) -> Floats:
    """The total time of the repeats of the step at this `position`, as row × draw.

    `run_seconds` draws one run, given its number as in `Forecaster.draws` and the time since the
    step began. If that time matters, the repeats must be simulated `one_by_one`.
    Rows share each draw's number of repeats.
    """
    rng, total = stream(seed, "repeats", position), np.zeros((1, count))
    repeat_counts, max_repeats = _draw_counts(repeats, count, rng), repeats.counts[-1]
    if max_repeats > MAX_RUNS and not one_by_one:
        # All such steps use the same runs, which keeps the correlation that a shared fit gives.
        runs = np.stack([run_seconds(run, total) for run in range(MAX_RUNS)])
        return _lognormal_sum(runs, repeat_counts, rng)
    for repeat in range(max_repeats):
        # Runs are numbered in blocks, and no two steps have the same block.
        block, place = divmod(repeat, MAX_RUNS)
        run = (block * MAX_STEPS + position + 1) * MAX_RUNS + place
        total = total + run_seconds(run, total) * (repeat < repeat_counts)
    return total


def _draw_counts(repeats: Repeats, count: int, rng: np.random.Generator) -> Ints:
    """Stratified, so that each count's share of the draws is close to its probability."""
    levels = (rng.permutation(count) + 0.5) / count
    counts: Ints = np.array(repeats.counts)[np.cumsum(repeats.probabilities).searchsorted(levels)]
    return counts


def _lognormal_sum(runs: Floats, repeat_counts: Ints, rng: np.random.Generator) -> Floats:
    """The sum of many runs, from a few (run × row × draw).

    Given a posterior draw, runs are independent with a mean μ and a variance σ², so n of them
    have mean nμ and variance nσ². The sum is drawn from the log-normal with those moments.
    """

    def over_draws(values: Floats) -> Floats:
        mean: Floats = np.nanmean(values, axis=1, keepdims=True)
        return mean

    averages, run_variance = runs.mean(axis=0), over_draws(runs.var(axis=0, ddof=1))
    centre = over_draws(averages)
    # An average of a few runs varies more than μ does, and multiplying by n would keep that excess.
    # So the averages are shrunk towards their centre until they have the variance of μ.
    average_variance = np.maximum(over_draws((averages - centre) ** 2), np.finfo(float).tiny)
    mean_variance = np.maximum(average_variance - run_variance / len(runs), 0)
    mean = centre + np.sqrt(mean_variance / average_variance) * (averages - centre)
    variance = np.log1p(run_variance / over_draws(mean**2) / repeat_counts)
    noise = np.sqrt(variance) * rng.standard_normal(len(repeat_counts)) - variance / 2
    total: Floats = repeat_counts * mean * np.exp(noise)
    return total


class ScheduledStep(Protocol):
    """One step, under each of several plans for the workflow. Times are plan × draw."""

    @property
    def cluster(self) -> Ints: ...

    @property
    def tariff(self) -> Tariff: ...

    def seconds_from(self, start: Floats) -> Floats:
        """How long it takes, if on-demand machines would start on it at these times."""

    def cost(self, rented: Floats, held: Floats) -> Floats | None:
        """Of its machines, if they are asked for at `rented` and `held` for so long."""


class StepDraws(NamedTuple):
    """A `ScheduledStep` on demand, whose time and price do not depend on when it starts."""

    cluster: Ints
    tariff: Tariff
    seconds: Floats

    def seconds_from(self, start: Floats) -> Floats:
        return self.seconds

    def cost(self, rented: Floats, held: Floats) -> Floats | None:
        return self.tariff.cost(held)


class WorkflowSchedule(NamedTuple):
    starts: Floats  # step × plan × draw, after any start-up and switch
    ends: Floats
    outcomes: Outcomes


def schedule(workflow: Workflow, steps: Sequence[ScheduledStep], count: int) -> WorkflowSchedule:
    """Schedule all the workflow's steps, or its first few, in `count` draws."""
    if workflow.switch is None:
        return _one_after_another(steps, count)
    return _side_by_side(steps, workflow.waits, workflow.switch, count)


def _one_after_another(steps: Sequence[ScheduledStep], count: int) -> WorkflowSchedule:
    """All steps take turns on one cluster, which is rented once."""
    startup = steps[0].tariff.startup[:, None]
    elapsed = [np.zeros((len(startup), count))]
    for step in steps:
        elapsed.append(elapsed[-1] + step.seconds_from(startup + elapsed[-1]))
    times = startup + np.array(elapsed)
    cost = steps[0].cost(elapsed[0], times[-1])
    return WorkflowSchedule(times[:-1], times[1:], Outcomes(times[-1], cost))


def _side_by_side(
    steps: Sequence[ScheduledStep], waits: Sequence[Sequence[int]], switch: Switch, count: int
) -> WorkflowSchedule:
    """Machines are rented when a step is ready, and kept until the last step on them ends."""
    rental, plans = _rentals(steps, waits), np.arange(len(steps[0].cluster))
    starts, ends, rented, released = np.zeros((4, len(steps), len(plans), count))
    switches = np.zeros(len(plans))
    for position, step in enumerate(steps):
        before, renter = list(waits[position]), rental[position]
        moves = (rental[before] != renter).any(axis=0)
        startup = np.where(renter == position, step.tariff.startup, 0)
        delay = startup + np.where(moves, switch.seconds, 0)
        ready = ends[before].max(axis=0, initial=0)
        starts[position] = ready + delay[:, None]
        ends[position] = starts[position] + step.seconds_from(starts[position])
        # A step that takes over machines extends that rental, and its own stays empty.
        rented[position] = released[position] = ready
        released[renter, plans] = ends[position]
        switches += moves
    costs = [step.cost(rented[i], released[i] - rented[i]) for i, step in enumerate(steps)]
    priced = [cost for cost in costs if cost is not None]
    cost = np.sum(priced, axis=0) + switch.cost * switches[:, None] if priced else None
    return WorkflowSchedule(starts, ends, Outcomes(ends.max(axis=0), cost))


def _rentals(steps: Sequence[ScheduledStep], waits: Sequence[Sequence[int]]) -> Ints:
    """For each step and plan, the position of the step that rented its machines.

    A step takes over the machines of its first direct predecessor with the same cluster, unless
    another step has taken them.
    """
    rental = np.arange(len(steps))[:, None].repeat(len(steps[0].cluster), axis=1)
    free = np.ones(rental.shape, bool)
    for position, step in enumerate(steps):
        for before in waits[position]:
            alike = steps[before].cluster == step.cluster
            takes = alike & free[before] & (rental[position] == position)
            rental[position, takes] = rental[before, takes]
            free[before, takes] = False
    return rental
