"""From draws of single runs to the time of a repeated step, and to a workflow's time and cost."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.prices import Tariff
from forerun.data.workflow import Repeats, Switch, Workflow
from forerun.inference.forecasts import Forecaster
from forerun.inference.planning.goal import Outcomes
from forerun.inference.seeds import stream

MAX_RUNS = 12  # at most this many runs of a step are simulated, however often it repeats


def step_seconds(
    forecaster: Forecaster,
    settings: pd.DataFrame,
    repeats: Repeats,
    count: int,
    position: int,
    seed: int,
) -> Floats:
    """The total time of the repeats of the step at this `position`, as row × draw.

    Rows share each draw's number of repeats.
    """

    def runs(first: int, number: int) -> Floats:
        return np.stack([forecaster.draws(settings, count, first + run) for run in range(number)])

    rng = stream(seed, "repeats", position)
    repeat_counts, max_repeats = _draw_counts(repeats, count, rng), repeats.counts[-1]
    if max_repeats > MAX_RUNS:
        # All such steps use the same runs, which keeps the correlation that a shared fit gives.
        return _lognormal_sum(runs(0, MAX_RUNS), repeat_counts, rng)
    included = np.arange(max_repeats)[:, None, None] < repeat_counts
    total: Floats = (runs((position + 1) * MAX_RUNS, max_repeats) * included).sum(axis=0)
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


class StepDraws(NamedTuple):
    """One step, under each of several plans for the workflow."""

    cluster: Ints
    tariff: Tariff
    seconds: Floats  # plan × draw


class WorkflowSchedule(NamedTuple):
    ends: Floats  # step × plan × draw
    outcomes: Outcomes


def schedule(workflow: Workflow, steps: Sequence[StepDraws]) -> WorkflowSchedule:
    """Schedule all the workflow's steps, or its first few."""
    if workflow.switch is None:
        return _one_after_another(steps)
    return _side_by_side(steps, workflow.waits, workflow.switch)


def _one_after_another(steps: Sequence[StepDraws]) -> WorkflowSchedule:
    """All steps take turns on one cluster, which is rented once."""
    tariff = steps[0].tariff
    ends = tariff.startup[:, None] + np.cumsum([step.seconds for step in steps], axis=0)
    return WorkflowSchedule(ends, Outcomes(ends[-1], tariff.cost(ends[-1])))


def _side_by_side(
    steps: Sequence[StepDraws], waits: Sequence[Sequence[int]], switch: Switch
) -> WorkflowSchedule:
    """Machines are rented when a step is ready, and kept until the last step on them ends."""
    rental, plans = _rentals(steps, waits), np.arange(len(steps[0].cluster))
    ends, rented, released = np.zeros((3, len(steps), *steps[0].seconds.shape))
    switches = np.zeros(len(plans))
    for position, step in enumerate(steps):
        before, renter = list(waits[position]), rental[position]
        moves = (rental[before] != renter).any(axis=0)
        startup = np.where(renter == position, step.tariff.startup, 0)
        delay = startup + np.where(moves, switch.seconds, 0)
        ready = ends[before].max(axis=0, initial=0)
        ends[position] = ready + delay[:, None] + step.seconds
        # A step that takes over machines extends that rental, and its own stays empty.
        rented[position] = released[position] = ready
        released[renter, plans] = ends[position]
        switches += moves
    costs = [s.tariff.cost(held) for s, held in zip(steps, released - rented, strict=True)]
    priced = [cost for cost in costs if cost is not None]
    cost = np.sum(priced, axis=0) + switch.cost * switches[:, None] if priced else None
    return WorkflowSchedule(ends, Outcomes(ends.max(axis=0), cost))


def _rentals(steps: Sequence[StepDraws], waits: Sequence[Sequence[int]]) -> Ints:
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
