"""The plans that a search chooses among: those of one fit, or of several pooled.

A plan is one combination of settings, such as a cluster and a way to split the work.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.prices import HOUR, Prices, Tariff
from forerun.data.tables import Table
from forerun.inference.forecasts import Forecaster
from forerun.inference.planning.goal import Outcomes

MAX_PLANS = 100_000
# The time and cost in every draw of a plan that would hardly ever finish. It is finite so that
# means and variances stay defined. Such a plan is left out of the ranking.
NEVER = 1e30


class Candidates(Protocol):
    """The plans of a search. `rows` are positions among them, in ascending order."""

    def __len__(self) -> int: ...

    @property
    def size(self) -> int:
        """The maximum number of draws for a plan."""

    @property
    def priced(self) -> bool:
        """Whether `simulate` gives costs."""

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        """`count` draws of each plan's time and cost. All plans share their posterior draws."""

    def describe(self, rows: Ints) -> pd.DataFrame:
        """The columns that tell the user which plans these are."""

    def outside(self, rows: Ints) -> list[str]:
        """For each plan, the settings that lie outside what was measured, or ""."""


@runtime_checkable
class HasDetails(Protocol):
    """A `Forecaster` that adds columns to a plan, such as the chunks to pass to Dask."""

    def details(self, settings: pd.DataFrame) -> pd.DataFrame: ...


@runtime_checkable
class PacksMachines(Protocol):
    """A `Forecaster` that chooses among machine types, given their cores and memory."""

    def packed(self, wanted: Table, machine_types: pd.DataFrame) -> Table:
        """Each plan on each of the types that it fits. See `Prices.machine_types`."""


@runtime_checkable
class ReleasesMachines(Protocol):
    """A `Forecaster` whose plans may hold some of their machines for only part of a run."""

    def billed_draws(
        self, settings: pd.DataFrame, tariff: Tariff, count: int
    ) -> tuple[Floats, Floats]:
        """The seconds from asking for the machines, and those billed for the average machine."""


@dataclass(frozen=True)
class FitCandidates:
    """The plans of one fit. Their times run from asking for the machines."""

    forecaster: Forecaster
    table: Table
    settings: pd.DataFrame
    tariff: Tariff

    @classmethod
    def of(
        cls, forecaster: Forecaster, wanted: Table, prices: Prices, memory: float | None, name: str
    ) -> "FitCandidates":
        """`name` is the fit's, which a table of prices may use for its machine type."""
        check_count(len(wanted.frame))
        table = forecaster.alternatives(wanted, memory)
        if isinstance(forecaster, PacksMachines):
            machine_types = prices.machine_types(name)
            if machine_types is not None:
                check_count(len(table.frame))
                table = forecaster.packed(table, machine_types)
        check_count(len(table.frame))
        settings = forecaster.settings(table)
        tariff = prices.tariff(table, lambda: forecaster.machines(settings), name)
        return cls(forecaster, table, settings, tariff)

    def __len__(self) -> int:
        return len(self.settings)

    @property
    def size(self) -> int:
        return self.forecaster.size

    @property
    def priced(self) -> bool:
        return not np.isnan(self.tariff.hourly).any()

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        tariff = self.tariff.of_rows(rows)
        if isinstance(self.forecaster, ReleasesMachines):
            seconds, billed = self.forecaster.billed_draws(self.settings.iloc[rows], tariff, count)
            cost = tariff.hourly[:, None] * billed / HOUR
            return Outcomes(seconds, cost if self.priced else None)
        seconds = self.forecaster.draws(self.settings.iloc[rows], count) + tariff.startup[:, None]
        return Outcomes(seconds, tariff.cost(seconds))

    def describe(self, rows: Ints) -> pd.DataFrame:
        frame = self.table.labelled(self.settings).frame.iloc[rows]
        if not isinstance(self.forecaster, HasDetails):
            return frame
        details = self.forecaster.details(self.settings.iloc[rows])
        # The settings that the user gave stay as they were written.
        added = [
            name
            for name in map(str, details)
            if name not in self.settings or not self.table.find(name)
        ]
        return frame.assign(**{name: details[name].to_numpy() for name in added})

    def outside(self, rows: Ints) -> list[str]:
        outside = self.forecaster.outside(self.settings.iloc[rows]) != ""
        return [", ".join(map(str, outside.columns[row])) for row in outside.to_numpy()]


class Pool:
    """Several sets of plans as one. A column with this `heading` says which set a plan is from."""

    def __init__(self, heading: str, members: Mapping[str, Candidates]):
        self.heading, self.members = heading, members
        self.size = min(member.size for member in members.values())
        self.priced = all(member.priced for member in members.values())
        self._ends = np.cumsum([len(member) for member in members.values()])
        check_count(len(self))

    def __len__(self) -> int:
        return int(self._ends[-1])

    def simulate(self, rows: Ints, count: int) -> Outcomes:
        parts = [member.simulate(subset, count) for _, member, subset in self._split(rows)]
        costs = [part.cost for part in parts if part.cost is not None]
        seconds = np.concatenate([part.seconds for part in parts])
        return Outcomes(seconds, np.concatenate(costs) if costs else None)

    def describe(self, rows: Ints) -> pd.DataFrame:
        frames = {name: member.describe(subset) for name, member, subset in self._split(rows)}
        frame = pd.concat(frames.values()).rename(columns={self.heading: f"input_{self.heading}"})
        frame.insert(0, self.heading, np.repeat(list(frames), [len(f) for f in frames.values()]))
        return frame

    def outside(self, rows: Ints) -> list[str]:
        return [
            names for _, member, subset in self._split(rows) for names in member.outside(subset)
        ]

    def _split(self, rows: Ints) -> list[tuple[str, Candidates, Ints]]:
        """Each member that has some of these rows, with their positions within it."""
        by_member = np.split(rows, rows.searchsorted(self._ends[:-1]))
        return [
            (name, member, subset - (end - len(member)))
            for (name, member), subset, end in zip(
                self.members.items(), by_member, self._ends, strict=True
            )
            if len(subset)
        ]


def check_count(plans: int) -> None:
    if plans > MAX_PLANS:
        raise InputError(
            f"The search has {plans:,} plans, over the limit of {MAX_PLANS:,}. "
            "Fix more settings, or give fewer values."
        )
