"""The search for a workflow's plans, which avoids the product of all its steps' choices.

Each step's plans are first cut down to a shortlist. A beam search then adds one step at a time, and
keeps the partial plans that represent the frontier of time and cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import warn
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.tables import column_key
from forerun.data.workflow import Repeats, Workflow
from forerun.inference.planning.candidates import NEVER
from forerun.inference.planning.goal import TINY, Goal, Outcomes
from forerun.inference.planning.racing import MARGIN, ROUNDS
from forerun.inference.workflows.choices import StepChoices
from forerun.inference.workflows.interruptible import InterruptibleStep, interrupted_run
from forerun.inference.workflows.schedule import (
    ScheduledStep,
    StepDraws,
    WorkflowSchedule,
    schedule,
    step_seconds,
)

SHORTLIST_PLANS = 40  # for a step, divided among its clusters
MIN_PLANS_PER_CLUSTER = 3
SLOW_RUN_SDS = 2  # a slow run lies this many standard deviations above the mean
# Three equally likely values with a mean of 0 and a variance near 1, in place of a standard normal.
SCENARIOS = np.array([-1.2, 0, 1.2])
BEAM_WIDTH = 200  # partial plans that go on to the next step
FINALISTS = 400
MAX_SCHEDULED_STEPS = 150_000  # partial plans × their steps, in one call to `schedule`


@dataclass(frozen=True)
class WorkflowCandidates:
    """Implements `Candidates`. `picks` is plan × step, with a row of each step's choices."""

    workflow: Workflow
    steps: Sequence[StepChoices]
    picks: Ints
    seed: int

    @classmethod
    def search(
        cls, workflow: Workflow, steps: Sequence[StepChoices], goal: Goal, seed: int
    ) -> "WorkflowCandidates":
        """The plans that could be best for this goal, given each step's choices."""
        if workflow.switch and workflow.switch.cost and not steps[0].plans.priced:
            warn(f"{workflow.name}: the cost of a switch counts only when machines have prices.")
        shortlists = [_shortlist(choices) for choices in steps]
        return cls(
            workflow,
            [listed.choices for listed in shortlists],
            _combine(workflow, shortlists, goal),
            seed,
        )

    def __len__(self) -> int:
        return len(self.picks)

    @property
    def size(self) -> int:
        return min(choices.plans.size for choices in self.steps)

    @property
    def priced(self) -> bool:
        return all(choices.plans.priced for choices in self.steps)

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        outcomes = self.schedule(rows, count).outcomes
        hopeless = (outcomes.seconds >= NEVER).any(axis=1)
        for draws in outcomes:
            if draws is not None:
                draws[hopeless] = NEVER
        return outcomes

    def schedule(self, rows: Ints, count: int) -> WorkflowSchedule:
        steps = [self._step(step, picked, count) for step, picked in enumerate(self.picks[rows].T)]
        return schedule(self.workflow, steps, count)

    def describe(self, rows: Ints) -> pd.DataFrame:
        """Columns are named step.setting. Those of a cluster that all steps use come first."""
        cluster, by_step = {}, {}
        for choices, picked in zip(self.steps, self.picks[rows].T, strict=True):
            common = () if self.workflow.switch else (*choices.cluster_names, CLUSTER_PRICE)
            for name, values in choices.plans.describe(picked).reset_index(drop=True).items():
                if column_key(name) in common:
                    cluster[column_key(name)] = values
                else:
                    by_step[f"{choices.step.name}.{name}"] = values
        return pd.DataFrame(cluster | by_step)

    def outside(self, rows: Ints) -> list[str]:
        by_plan: list[list[str]] = [[] for _ in rows]
        for choices, picked in zip(self.steps, self.picks[rows].T, strict=True):
            used, which = np.unique(picked, return_inverse=True)
            words = choices.plans.outside(used)
            for names, row in zip(by_plan, which, strict=True):
                names += [f"{choices.step.name}.{name}" for name in words[row].split(", ") if name]
        return [", ".join(names) for names in by_plan]

    def _step(self, position: int, rows: Ints, count: int) -> ScheduledStep:
        choices = self.steps[position]
        if choices.interruptible is not None:
            return InterruptibleStep(choices, choices.interruptible, rows, position, self.seed)
        # Many workflow plans make the same choice for a step, so each is simulated once.
        plans, (used, which) = choices.plans, np.unique(rows, return_inverse=True)

        def run_seconds(run: int, elapsed: Floats) -> Floats:
            return plans.forecaster.draws(plans.settings.iloc[used], count, run)

        seconds = step_seconds(run_seconds, choices.step.repeats, count, position, self.seed)
        return StepDraws(choices.cluster[rows], plans.tariff.of_rows(rows), seconds[which])


# Shortlisting one step's plans


class Shortlist(NamedTuple):
    choices: StepChoices
    seconds: Floats  # plan × scenario: the total of its repeats when quick, typical and slow


def _shortlist(choices: StepChoices) -> Shortlist:
    """On each cluster, the plans that are quickest on average or in a slow run.

    On one cluster cost rises with time, so these include the step's frontier of time and cost.
    """
    quota = max(MIN_PLANS_PER_CLUSTER, SHORTLIST_PLANS // len(np.unique(choices.cluster)))
    for count in ROUNDS[:-1]:
        if np.bincount(choices.cluster).max() > quota:
            mean, sd, drawn = _mean_and_sd(choices, count)
            error = MARGIN * sd / np.sqrt(drawn)
            low_mean = _may_be_best(mean, error, choices.cluster, quota)
            low_tail = _may_be_best(
                mean + SLOW_RUN_SDS * sd, error * np.sqrt(1 + SLOW_RUN_SDS**2 / 2), choices.cluster
            )
            choices = choices.take(np.flatnonzero(low_mean | low_tail))
    mean, sd, _ = _mean_and_sd(choices, ROUNDS[-1])
    objectives = np.stack([mean, mean + SLOW_RUN_SDS * sd])
    members = [np.flatnonzero(choices.cluster == one) for one in np.unique(choices.cluster)]
    sampled = [plans[frontier_sample(objectives[:, plans], quota)] for plans in members]
    rows = np.sort(np.concatenate(sampled))
    return Shortlist(choices.take(rows), _scenarios(mean[rows], sd[rows], choices.step.repeats))


def _mean_and_sd(choices: StepChoices, count: int) -> tuple[Floats, Floats, Ints]:
    """The mean and sd of one run of each plan, and the number of draws behind them."""
    plans, count = choices.plans, min(count, choices.plans.size)
    if choices.interruptible is None:
        seconds = plans.forecaster.draws(plans.settings, count)
    else:
        rows, noise = np.arange(len(plans)), choices.interruptible.noise
        seconds = interrupted_run(choices.interruptible, rows, [noise] * len(rows), count)
    return np.nanmean(seconds, axis=1), np.nanstd(seconds, axis=1), np.isfinite(seconds).sum(axis=1)


def _may_be_best(value: Floats, error: Floats, cluster: Ints, places: int = 1) -> Bools:
    """Whether a plan ranks in its cluster's first `places`, or is within error of the first."""
    threshold = pd.Series(value + error).groupby(cluster).transform("min").to_numpy()
    place = pd.Series(value).groupby(cluster).rank(method="first").to_numpy()
    leads: Bools = (value - error <= threshold) | (place <= places)
    return leads


def _scenarios(mean: Floats, sd: Floats, repeats: Repeats) -> Floats:
    """Three values that stand for the distribution of a step's total time, as plan × scenario."""
    counts = np.array(repeats.counts, float)
    mean_count = np.average(counts, weights=repeats.probabilities)
    count_variance = np.average((counts / mean_count - 1) ** 2, weights=repeats.probabilities)
    spread = np.sqrt(np.log1p((sd / mean) ** 2 + count_variance))
    factors = np.exp(spread[:, None] * SCENARIOS)
    seconds: Floats = mean_count * mean[:, None] * factors / factors.mean(axis=1, keepdims=True)
    return seconds


# Combining the shortlists


def _combine(workflow: Workflow, shortlists: Sequence[Shortlist], goal: Goal) -> Ints:
    """Plans for the workflow, as plan × step. Each entry is a row of that step's shortlist."""
    picks = np.arange(len(shortlists[0].seconds))[:, None]
    for _ in shortlists[1:]:
        picks = _extend(workflow, shortlists, _beam(workflow, shortlists, picks, goal))
    return picks[frontier_sample(_objectives(workflow, shortlists, picks, goal), FINALISTS)]


def _beam(workflow: Workflow, shortlists: Sequence[Shortlist], picks: Ints, goal: Goal) -> Ints:
    """The partial plans that go on to the next step.

    First comes a sample of the overall frontier. Then comes one of the frontier on each cluster
    that a later step could take over, since keeping a cluster saves a switch.
    """
    objectives = _objectives(workflow, shortlists, picks, goal)
    held = _clusters(
        shortlists, picks, sorted(set().union(*_predecessors(workflow, picks.shape[1])))
    )
    groups = np.unique(held, axis=0, return_inverse=True)[1]
    overall = frontier_sample(objectives, BEAM_WIDTH)
    by_cluster = frontier_sample(objectives, BEAM_WIDTH + len(np.unique(held)), groups)
    return np.asarray(
        picks[np.concatenate([overall, by_cluster[~np.isin(by_cluster, overall)]])], np.int64
    )


def _extend(workflow: Workflow, shortlists: Sequence[Shortlist], picks: Ints) -> Ints:
    """Add the next step. Any partial plan may keep its cluster, and the first few may switch."""
    position = picks.shape[1]
    cluster = shortlists[position].choices.cluster
    held = _clusters(shortlists, picks, workflow.waits[position] if workflow.switch else [0])
    allowed = np.zeros((len(picks), len(cluster)), bool)
    for previous in held.T:
        allowed |= previous[:, None] == cluster
    if workflow.switch:
        allowed[: max(1, MAX_SCHEDULED_STEPS // (position + 1) // len(cluster))] = True
    plans, rows = np.nonzero(allowed)
    return np.column_stack([picks[plans], rows])


def _objectives(
    workflow: Workflow, shortlists: Sequence[Shortlist], picks: Ints, goal: Goal
) -> Floats:
    """What partial plans are compared on, as objective × plan.

    The objectives are the mean time, and when each later step could start. A deadline adds the time
    in the slow scenario, and a deadline or a budget adds the cost.
    """
    scheduled = [
        StepDraws(choices.cluster[rows], choices.plans.tariff.of_rows(rows), seconds[rows])
        for (choices, seconds), rows in zip(shortlists, picks.T, strict=False)
    ]
    _, ends, (seconds, cost) = schedule(workflow, scheduled, len(SCENARIOS))
    objectives = [seconds.mean(axis=1)]
    if workflow.switch:
        objectives += [
            ends[list(before)].max(axis=0).mean(axis=1)
            for before in _predecessors(workflow, len(ends))
        ]
    if goal.deadline is not None:
        objectives.append(seconds[:, -1])
    if goal.constrained and cost is not None:
        objectives.append(cost.mean(axis=1))
    return np.stack(objectives)


def _predecessors(workflow: Workflow, scheduled: int) -> set[tuple[int, ...]]:
    """For each step still to come, its direct predecessors among the first `scheduled` steps."""
    if workflow.switch is None:
        return {(scheduled - 1,)}
    return {
        tuple(step for step in before if step < scheduled) for before in workflow.waits[scheduled:]
    } - {()}


def _clusters(shortlists: Sequence[Shortlist], picks: Ints, steps: Sequence[int]) -> Ints:
    """The clusters of these steps, as plan × step."""
    clusters = [shortlists[step].choices.cluster[picks[:, step]] for step in steps]
    return np.array(clusters, np.int64).reshape(len(steps), len(picks)).T


def frontier_sample(objectives: Floats, count: int, groups: Ints | None = None) -> Ints:
    """Up to `count` points that represent the Pareto frontier of `objectives` (objective × point).

    This is farthest-point sampling, in the multiplicative epsilon indicator of multi-objective
    optimisation. Lower is better in every objective.

    A point's lead over another is its largest log ratio of advantage in any objective. The next
    point taken is the one whose smallest lead over those already taken from its group is greatest.
    So each group comes once, then the frontiers fill in evenly, and then come the dominated points
    that are nearest to a frontier.
    """
    logs = np.log(np.maximum(objectives, TINY))
    order = np.argsort(logs.sum(axis=0), kind="stable")  # ties go to the better point
    logs, group = np.ascontiguousarray(logs[:, order]), None if groups is None else groups[order]
    lead, taken = np.full(len(order), np.inf), []
    for _ in range(min(count, len(order))):
        taken.append(best := int(lead.argmax()))
        same_group = slice(None) if group is None else np.flatnonzero(group == group[best])
        lead_over_best = (logs[:, [best]] - logs[:, same_group]).max(axis=0)
        lead[same_group] = np.minimum(lead[same_group], lead_over_best)
        lead[best] = -np.inf
    return order[taken]
