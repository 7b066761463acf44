"""Combining the steps' shortlists a step at a time, without going through their product."""

from collections.abc import Sequence

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.data.workflows.workflow import Workflow
from forerun.inference.planning.goal import Goal
from forerun.inference.workflows.frontier import cover
from forerun.inference.workflows.schedule import Placed, schedule
from forerun.inference.workflows.shortlist import Shortlist

WIDTH = 200  # partial plans on the frontier that go on to the next step
FINALISTS = 400
MOST_PLACED = 150_000  # partial plans × their steps, that are scheduled at once


def combine(workflow: Workflow, lists: Sequence[Shortlist], goal: Goal) -> Ints:
    """Plans for the whole, as plan × step, where each is a row of that step's shortlist."""
    picks = np.arange(len(lists[0].seconds))[:, None]
    for _ in lists[1:]:
        picks = _extend(workflow, lists, _promising(workflow, lists, picks, goal))
    return picks[cover(_measures(workflow, lists, picks, goal), FINALISTS)]


def _promising(workflow: Workflow, lists: Sequence[Shortlist], picks: Ints, goal: Goal) -> Ints:
    """The frontier of all, and then that of each cluster which a later step could carry on with."""
    measures = _measures(workflow, lists, picks, goal)
    held = _clusters(lists, picks, sorted(set().union(*_awaited(workflow, picks.shape[1]))))
    groups = np.unique(held, axis=0, return_inverse=True)[1]
    overall = cover(measures, WIDTH)
    by_cluster = cover(measures, WIDTH + len(np.unique(held)), groups)
    return np.asarray(
        picks[np.concatenate([overall, by_cluster[~np.isin(by_cluster, overall)]])], np.int64
    )


def _extend(workflow: Workflow, lists: Sequence[Shortlist], picks: Ints) -> Ints:
    """Every partial plan may keep its cluster, and as many as there is room for may switch."""
    position = picks.shape[1]
    cluster = lists[position].choices.cluster
    held = _clusters(lists, picks, workflow.waits[position] if workflow.switch else [0])
    allowed = np.zeros((len(picks), len(cluster)), bool)
    for own in held.T:
        allowed |= own[:, None] == cluster
    if workflow.switch:
        allowed[: max(1, MOST_PLACED // (position + 1) // len(cluster))] = True
    plans, rows = np.nonzero(allowed)
    return np.column_stack([picks[plans], rows])


def _measures(workflow: Workflow, lists: Sequence[Shortlist], picks: Ints, goal: Goal) -> Floats:
    """All that matters of partial plans, as measure × plan.

    That is the usual time, and when each later step could start. Under a deadline or a budget,
    it is also the slow time and the cost.
    """
    placed = [
        Placed(choices.cluster[rows], choices.plans.tariff.of_rows(rows), seconds[rows])
        for (choices, seconds), rows in zip(lists, picks.T, strict=False)
    ]
    ends, (seconds, cost) = schedule(workflow, placed)
    measures = [seconds.mean(axis=1)]
    if workflow.switch:
        measures += [
            ends[list(own)].max(axis=0).mean(axis=1) for own in _awaited(workflow, len(ends))
        ]
    if goal.deadline is not None:
        measures.append(seconds[:, -1])
    if goal.constrained and cost is not None:
        measures.append(cost.mean(axis=1))
    return np.stack(measures)


def _awaited(workflow: Workflow, placed: int) -> set[tuple[int, ...]]:
    """For each step still to come, those among the first `placed` that it carries on from."""
    if workflow.switch is None:
        return {(placed - 1,)}
    return {tuple(step for step in own if step < placed) for own in workflow.waits[placed:]} - {()}


def _clusters(lists: Sequence[Shortlist], picks: Ints, steps: Sequence[int]) -> Ints:
    """The clusters of these steps, as plan × step."""
    clusters = [lists[step].choices.cluster[picks[:, step]] for step in steps]
    return np.array(clusters, np.int64).reshape(len(steps), len(picks)).T
