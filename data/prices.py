"""What a cluster costs: one price for a machine, a table of them, or a column of the plans."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, warn
from forerun.data.quantities import Duration, as_amount, as_seconds, read_durations
from forerun.data.tables import Source, Table, read_table
from forerun.data.tables.names import column_key, nearest_name, quoted

CLUSTER_PRICE = "price_per_hour"
HOUR = 3600
_PRICE_NAMES = ("price", CLUSTER_PRICE, "hourly_price")
_TERMS = ("increment", "startup")


class Tariff(NamedTuple):
    """For each plan: the whole cluster's price for an hour (NaN if unknown), and two durations."""

    hourly: Floats
    increment: Floats  # time is billed in whole multiples of this, unless it is 0
    startup: Floats

    def of_rows(self, rows: Ints) -> "Tariff":
        return Tariff(*(values[rows] for values in self))

    def billed(self, seconds: Floats) -> Floats:
        """The seconds that are paid for, as plan × draw."""
        step = self.increment[:, None]
        return np.where(step > 0, np.ceil(seconds / np.where(step > 0, step, 1)) * step, seconds)

    def cost(self, seconds: Floats) -> Floats | None:
        if np.isnan(self.hourly).any():
            return None
        return self.hourly[:, None] * self.billed(seconds) / HOUR


@dataclass(frozen=True)
class Prices:
    """`price` and the prices in `table` are for one machine for an hour."""

    price: float | None = None
    table: Table | None = None
    increment: float = 0
    startup: float = 0

    @classmethod
    def read(
        cls, price: float | None, prices: Source | None, increment: Duration, startup: Duration
    ) -> "Prices":
        if price is not None and prices is not None:
            raise InputError("Give either one price or a table of prices, not both.")
        return cls(
            None if price is None else as_amount("price", price, zero=True),
            None if prices is None else read_table(prices, expect=("machine_type", "price")),
            as_seconds("increment", increment, zero=True),
            as_seconds("startup", startup, zero=True),
        )

    def tariff(self, plans: Table, machines: Callable[[], Floats], fit_name: str) -> Tariff:
        count = len(plans.frame)
        terms = {name: np.full(count, float(getattr(self, name))) for name in _TERMS}
        if self.price is None and self.table is None:
            known = plans.find(CLUSTER_PRICE)
            return Tariff(
                plans.numbers(known, minimum=0) if known else np.full(count, np.nan), **terms
            )
        if plans.find(CLUSTER_PRICE):
            warn(f"{plans.name}: {CLUSTER_PRICE!r} is set aside for the prices that were given.")
        if self.table is None:
            return Tariff(np.multiply(self.price or 0, machines()), **terms)

        column = next(filter(self.table.find, _PRICE_NAMES), "price")
        each, row = self.table.numbers(column, minimum=0), _rows(self.table, plans, fit_name)
        for name in filter(self.table.find, _TERMS):
            given = read_durations(self.table, name, blank=True)
            for wrong in np.flatnonzero(given < 0)[:1]:
                raise self.table.reject(wrong, name, "a duration of at least 0")
            terms[name] = np.where(np.isnan(given[row]), terms[name], given[row])
        return Tariff(each[row] * machines(), **terms)


def _rows(prices: Table, plans: Table, fit_name: str) -> Ints:
    """Each plan's row in the table of prices."""
    others = [c for c in map(str, prices.frame) if column_key(c) not in _PRICE_NAMES + _TERMS]
    key = prices.find("machine_type") or next(filter(plans.find, others), "machine_type")
    if len(prices.frame) == 1 and not (prices.find(key) and plans.find(key)):
        return np.zeros(len(plans.frame), np.int64)
    listed = pd.Index(prices.text(key))
    for row in np.flatnonzero(listed.duplicated())[:1]:
        raise prices.reject(row, key, "each machine type once")

    # The plans may call the machine type something else, or have none: then it is the fit's name.
    columns = (
        [key] if plans.find(key) else list(map(str, plans.frame.select_dtypes(exclude="number")))
    )
    types = [plans.text(column, blank=True) for column in columns]
    types += [np.full(len(plans.frame), PurePath(fit_name).stem, object)] * (not plans.find(key))
    wanted = max(reversed(types), key=lambda names: pd.Index(names).isin(listed).sum())
    rows: Ints = listed.get_indexer(pd.Index(wanted))
    for name in wanted[rows < 0][:1]:
        near = nearest_name(name, listed)
        raise InputError(
            f"{prices.name}: no price for the machine type {quoted(name)}. "
            + (f"Is {quoted(near)} meant?" if near else f"It lists {', '.join(listed[:20])}.")
        )
    return rows
