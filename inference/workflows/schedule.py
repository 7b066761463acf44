"""From the times of steps to the time and cost of the workflow."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.prices import Tariff
from forerun.data.workflows.workflow import Switch, Workflow
from forerun.inference.planning.goal import Outcomes


class Placed(NamedTuple):
    """One step, under each of several plans for the workflow."""

    cluster: Ints
    tariff: Tariff
    seconds: Floats  # plan × draw


class Schedule(NamedTuple):
    ends: Floats  # step × plan × draw
    outcomes: Outcomes


def schedule(workflow: Workflow, steps: Sequence[Placed]) -> Schedule:
    """Of all the workflow's steps, or of its first few."""
    if workflow.switch is None:
        return _one_after_another(steps)
    return _side_by_side(steps, workflow.waits, workflow.switch)


def _one_after_another(steps: Sequence[Placed]) -> Schedule:
    tariff = steps[0].tariff
    ends = tariff.startup[:, None] + np.cumsum([step.seconds for step in steps], axis=0)
    return Schedule(ends, Outcomes(ends[-1], tariff.cost(ends[-1])))


def _side_by_side(
    steps: Sequence[Placed], waits: Sequence[Sequence[int]], switch: Switch
) -> Schedule:
    """Machines are rented when a step is ready, and kept until the last step on them ends."""
    rental, plans = _rentals(steps, waits), np.arange(len(steps[0].cluster))
    ends, rented, released = np.zeros((3, len(steps), *steps[0].seconds.shape))
    switches = np.zeros(len(plans))
    for position, step in enumerate(steps):
        before, own = list(waits[position]), rental[position]
        moves = (rental[before] != own).any(axis=0)
        delay = (own == position) * step.tariff.startup + moves * switch.seconds
        ready = ends[before].max(axis=0, initial=0)
        ends[position] = ready + delay[:, None] + step.seconds
        rented[position] = released[position] = ready
        released[own, plans] = ends[position]
        switches += moves
    costs = [s.tariff.cost(held) for s, held in zip(steps, released - rented, strict=True)]
    priced = [cost for cost in costs if cost is not None]
    cost = np.sum(priced, axis=0) + switch.cost * switches[:, None] if priced else None
    return Schedule(ends, Outcomes(ends.max(axis=0), cost))


def _rentals(steps: Sequence[Placed], waits: Sequence[Sequence[int]]) -> Ints:
    """For each step and plan, the position of the step that rented its machines.

    A step takes over from the first step just before it that has the same cluster, unless another
    step already has.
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
