"""Plans whose times are measured against a baseline's, draw by draw."""

from collections.abc import Callable

import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.inference.planning.candidates import Candidates
from forerun.inference.planning.goal import Outcomes


class PairedCandidates:
    """Implements `Candidates`. A time is a ratio to the baseline's, so a deadline is one too.

    `baseline` gives that many draws of its seconds, with the random numbers that the plans use.
    """

    def __init__(self, plans: Candidates, baseline: Callable[[int], Floats]):
        self.plans, self.baseline = plans, baseline
        self.size, self.priced = plans.size, plans.priced

    def __len__(self) -> int:
        return len(self.plans)

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        seconds, cost = self.plans.simulate(rows, count)
        return Outcomes(seconds / self.baseline(count), cost)

    def describe(self, rows: Ints) -> pd.DataFrame:
        return self.plans.describe(rows)

    def outside(self, rows: Ints) -> list[str]:
        return self.plans.outside(rows)
