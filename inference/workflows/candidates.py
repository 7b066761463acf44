"""Plans for a whole workflow, in the form that the planner ranks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Ints
from forerun.data.errors import warn
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.tables import column_key
from forerun.data.workflows.workflow import Workflow
from forerun.inference.planning.goal import Goal, Outcomes
from forerun.inference.workflows.choices import Choices, cluster_names
from forerun.inference.workflows.repeats import step_seconds
from forerun.inference.workflows.schedule import Placed, schedule
from forerun.inference.workflows.search import combine
from forerun.inference.workflows.shortlist import shortlist


@dataclass(frozen=True)
class WorkflowCandidates:
    """Implements `Candidates`. `picks` is plan × step, with a row of each step's choices."""

    workflow: Workflow
    steps: Sequence[Choices]
    picks: Ints
    seed: int

    @classmethod
    def search(
        cls, workflow: Workflow, steps: Sequence[Choices], goal: Goal, seed: int
    ) -> "WorkflowCandidates":
        """The plans that could be best for this goal, given each step's choices."""
        if workflow.switch and workflow.switch.cost and not steps[0].plans.priced:
            warn(f"{workflow.name}: the cost of a switch counts only when machines have prices.")
        lists = [shortlist(choices) for choices in steps]
        return cls(workflow, [own.choices for own in lists], combine(workflow, lists, goal), seed)

    def __len__(self) -> int:
        return len(self.picks)

    @property
    def size(self) -> int:
        return min(choices.plans.size for choices in self.steps)

    @property
    def priced(self) -> bool:
        return all(choices.plans.priced for choices in self.steps)

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        placed = [self._placed(step, own, count) for step, own in enumerate(self.picks[rows].T)]
        return schedule(self.workflow, placed).outcomes

    def describe(self, rows: Ints) -> pd.DataFrame:
        """Columns are named step.setting. Those of a cluster that all steps use stand first."""
        common = () if self.workflow.switch else (*cluster_names(self.workflow), CLUSTER_PRICE)
        cluster, own = {}, {}
        for choices, picked in zip(self.steps, self.picks[rows].T, strict=True):
            for name, values in choices.plans.describe(picked).reset_index(drop=True).items():
                if column_key(name) in common:
                    cluster[column_key(name)] = values
                else:
                    own[f"{choices.step.name}.{name}"] = values
        return pd.DataFrame(cluster | own)

    def outside(self, rows: Ints) -> list[str]:
        found: list[list[str]] = [[] for _ in rows]
        for choices, picked in zip(self.steps, self.picks[rows].T, strict=True):
            used, which = np.unique(picked, return_inverse=True)
            words = choices.plans.outside(used)
            for names, row in zip(found, which, strict=True):
                names += [f"{choices.step.name}.{name}" for name in words[row].split(", ") if name]
        return [", ".join(names) for names in found]

    def _placed(self, position: int, rows: Ints, count: int) -> Placed:
        """Many plans for the whole make the same choice for a step, which is simulated once."""
        choices = self.steps[position]
        plans, (used, which) = choices.plans, np.unique(rows, return_inverse=True)
        settings, repeats = plans.settings.iloc[used], choices.step.repeats
        seconds = step_seconds(plans.forecaster, settings, repeats, count, position, self.seed)
        return Placed(choices.cluster[rows], plans.tariff.of_rows(rows), seconds[which])
