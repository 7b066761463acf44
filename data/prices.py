"""What a cluster costs: one price for a machine, a table of them, or a column of the plans."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, quoted, warn
from forerun.data.quantities import Duration, as_amount, as_seconds, read_durations
from forerun.data.tables import Source, Table, column_key, nearest_name, read_table

CLUSTER_PRICE = "price_per_hour"
HOUR = 3600
PRICE_NAMES = ("price", CLUSTER_PRICE, "hourly_price")
TYPE_NAMES = ("machine_type", "machinetype", "instance_type", "instancetype")
_CURRENCY = r"(?:US|[ACR])?[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_FOR_AN_HOUR = r"(?i)(?:/|per )\s*(?:h|hr|hour)$"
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
            None if prices is None else read_table(prices, expect=(*TYPE_NAMES, *PRICE_NAMES)),
            as_seconds("increment", increment, zero=True),
            as_seconds("startup", startup, zero=True),
        )

    def tariff(self, plans: Table, machines: Callable[[], Floats], fit_name: str) -> Tariff:
        count = len(plans.frame)
        terms = {name: np.full(count, float(getattr(self, name))) for name in _TERMS}
        if self.price is None and self.table is None:
            known = plans.find(CLUSTER_PRICE)
            return Tariff(read_money(plans, known) if known else np.full(count, np.nan), **terms)
        if plans.find(CLUSTER_PRICE):
            warn(f"{plans.name}: {CLUSTER_PRICE!r} is set aside for the prices that were given.")
        if self.table is None:
            return Tariff(np.multiply(self.price or 0, machines()), **terms)

        each = read_money(self.table, first_found(self.table, PRICE_NAMES))
        row = _rows(self.table, plans, fit_name)
        for name in filter(self.table.find, _TERMS):
            given = read_durations(self.table, name, blank=True)
            for wrong in np.flatnonzero(given < 0)[:1]:
                raise self.table.reject(wrong, name, "a duration of at least 0")
            terms[name] = np.where(np.isnan(given[row]), terms[name], given[row])
        return Tariff(each[row] * machines(), **terms)


def first_found(table: Table, names: Sequence[str]) -> str:
    """The first of these columns that the table has, or else the first name."""
    return next(filter(table.find, names), names[0])


def read_money(table: Table, column: str) -> Floats:
    """A column of hourly prices, which may be written as "$0.40", "0,40 €" or "0.40 USD/h"."""
    if not np.isnan(table.numbers_or_nan(column)).any():
        return table.numbers(column, minimum=0)
    text = pd.Series(table.text(column, blank=True), dtype=object)
    text = text.str.replace(_FOR_AN_HOUR, "", regex=True).str.strip()
    signs = text.str.extract(f"({_CURRENCY})")[0].dropna()
    signs = signs.replace({"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"})
    for row in signs.drop_duplicates().index[1:2]:
        raise table.reject(row, column, f"a price in {signs.iloc[0]}, like those above it")
    bare = text.str.replace(rf"^(?:{_CURRENCY})|(?:{_CURRENCY})$", "", regex=True).str.strip()
    return table.take(np.arange(len(text)), {column: bare.to_numpy()}).numbers(column, minimum=0)


def _rows(prices: Table, plans: Table, fit_name: str) -> Ints:
    """Each plan's row in the table of prices."""
    others = [c for c in map(str, prices.frame) if column_key(c) not in PRICE_NAMES + _TERMS]
    key = first_found(prices, (*TYPE_NAMES, *filter(plans.find, others)))
    in_plans = first_found(plans, (key, "machine_type") if key in TYPE_NAMES else (key,))
    if len(prices.frame) == 1 and not (prices.find(key) and plans.find(in_plans)):
        return np.zeros(len(plans.frame), np.int64)
    listed = pd.Index(prices.text(key))
    for row in np.flatnonzero(listed.duplicated())[:1]:
        raise prices.reject(row, key, "each machine type once")
    return type_positions(listed, prices.name, plans, in_plans, fit_name)


def type_positions(listed: pd.Index, source: str, plans: Table, key: str, fit_name: str) -> Ints:
    """Where each plan's machine type stands among those that `source` lists."""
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
            f"{source}: no price for the machine type {quoted(name)}. "
            + (f"Is {quoted(near)} meant?" if near else f"It lists {', '.join(listed[:20])}.")
        )
    return rows
