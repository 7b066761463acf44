"""What a cluster costs on demand: a machine's price, a table of them, or a column of plans."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, inform, quoted, warn
from forerun.data.quantities import Duration, as_amount, as_seconds, read_durations
from forerun.data.spark.sizing import spark_bytes
from forerun.data.tables import Source, Table, column_key, nearest_name, read_table

CLUSTER_PRICE = "price_per_hour"
HOUR = 3600
USUAL_MINIMUM = 60
PRICE_NAMES = ("price", CLUSTER_PRICE, "hourly_price")
TYPE_NAMES = ("machine_type", "machinetype", "instance_type", "instancetype")
CORE_NAMES = ("cores", "vcpus", "vcpu", "cpus")
MEMORY_NAMES = ("memory", "memory_gib", "memory_gb", "ram")
MAX_MEMORY = 2**50
# Rented machines have about 0.25 to 110 GiB for each core. Far outside that, the unit is not GiB.
MIN_GIB_PER_CORE, MAX_GIB_PER_CORE = 0.125, 128
_CURRENCY = r"(?:US|[ACR])?[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_PER_HOUR = r"(?i)(?:/|per )\s*(?:h|hr|hour)$"
TERMS = ("increment", "startup", "minimum")
_COLUMNS = (*((term,) for term in TERMS), TYPE_NAMES, PRICE_NAMES, CORE_NAMES, MEMORY_NAMES)


class Tariff(NamedTuple):
    """For each plan: the whole cluster's price for an hour (NaN if unknown), and `TERMS`."""

    hourly: Floats
    increment: Floats  # time is billed in whole multiples of this, unless it is 0
    startup: Floats
    minimum: Floats  # the least time that is billed

    def of_rows(self, rows: Ints) -> "Tariff":
        return Tariff(*(values[rows] for values in self))

    def billed(self, seconds: Floats) -> Floats:
        """The seconds that are paid for, as plan × draw."""
        step, seconds = self.increment[:, None], np.maximum(seconds, self.minimum[:, None])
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
    minimum: float = 0

    @classmethod
    def read(
        cls,
        price: float | None,
        prices: Source | None,
        increment: Duration,
        startup: Duration,
        minimum: Duration,
    ) -> "Prices":
        if price is not None and prices is not None:
            raise InputError("Give either one price or a table of prices, not both.")
        return cls(
            None if price is None else as_amount("price", price, zero=True),
            None if prices is None else _price_table(prices),
            as_seconds("increment", increment, zero=True),
            as_seconds("startup", startup, zero=True),
            as_seconds("minimum", minimum, zero=True),
        )

    def machine_types(self, fit_name: str) -> pd.DataFrame | None:
        """The `cores` and the bytes of `memory` by machine type, if the table lists them.

        A fit whose file is named after a type has that type, so there are none to choose among.
        """
        if (table := self.table) is None:
            return None
        key, cores, memory = (
            first_column(table, names) for names in (TYPE_NAMES, CORE_NAMES, MEMORY_NAMES)
        )
        if not all(map(table.find, (key, cores, memory))):
            return None
        listed = pd.Index(table.text(key))
        if PurePath(fit_name).stem in listed:
            return None
        if len(repeated := np.flatnonzero(listed.duplicated())):
            raise table.reject(repeated[0], key, "each machine type once")
        sizes = np.array([spark_bytes(size, plain=2**30) for size in table.text(memory)])
        if len(invalid := np.flatnonzero(~((sizes > 0) & (sizes < MAX_MEMORY)))):
            raise table.reject(invalid[0], memory, "a number of GiB, or a size such as 16GiB")
        counts = table.numbers(cores, minimum=1, whole=True)
        plain = np.isnan([spark_bytes(size, plain=np.nan) for size in table.text(memory)])
        per_core = sizes / 2**30 / counts
        implausible = plain & ((per_core < MIN_GIB_PER_CORE) | (per_core > MAX_GIB_PER_CORE))
        if implausible.any():
            accepted = (
                f"a number of GiB, from {MIN_GIB_PER_CORE} to {MAX_GIB_PER_CORE} for each core, "
                "or a size with its unit, such as 32768MiB"
            )
            raise table.reject(int(implausible.argmax()), memory, accepted)
        return pd.DataFrame({"cores": counts, "memory": sizes}, listed)

    def mention_minimum(self, plans: pd.DataFrame) -> None:
        """Tell a user who gave no billing terms when the usual ones would change a plan's cost."""
        listed = self.table is not None and (
            self.table.find("minimum") or self.table.find("increment")
        )
        has_terms = self.minimum or self.increment or listed
        if "cost" in plans and not has_terms and (plans["median"] < USUAL_MINIMUM).any():
            inform(
                "Some plans take under a minute, and are priced for only that long. EC2 and Google "
                "Cloud bill at least a minute: to do the same, add --minimum 1m."
            )

    def tariff(self, plans: Table, machines: Callable[[], Floats], fit_name: str) -> Tariff:
        """`machines` gives each plan's number of them. Not all fits can, so it is called lazily."""
        count = len(plans.frame)
        terms = {name: np.full(count, float(getattr(self, name))) for name in TERMS}
        if self.price is None and self.table is None:
            column = plans.find(CLUSTER_PRICE)
            return Tariff(read_money(plans, column) if column else np.full(count, np.nan), **terms)
        if plans.find(CLUSTER_PRICE):
            warn(f"{plans.name}: {CLUSTER_PRICE!r} is set aside for the prices that were given.")
        if self.table is None:
            return Tariff(np.multiply(self.price or 0, machines()), **terms)

        self.table.warn_of_near_misses(_COLUMNS, used=map(str, plans.frame))
        per_machine = read_money(self.table, first_column(self.table, PRICE_NAMES))
        row = _price_rows(self.table, plans, fit_name)
        for name in filter(self.table.find, TERMS):
            given = read_durations(self.table, name, blank=True)
            if len(negative := np.flatnonzero(given < 0)):
                raise self.table.reject(negative[0], name, "a duration of at least 0")
            terms[name] = np.where(np.isnan(given[row]), terms[name], given[row])
        return Tariff(per_machine[row] * machines(), **terms)


def _price_table(source: Source) -> Table:
    table = read_table(source, expect=(*TYPE_NAMES, *PRICE_NAMES))
    return table.with_names(name for names in _COLUMNS for name in names)


def first_column(table: Table, names: Sequence[str]) -> str:
    """The first of these columns that the table has, or else the first name."""
    return next(filter(table.find, names), names[0])


def read_money(table: Table, column: str) -> Floats:
    """A column of hourly prices, which may be written as "$0.40", "0,40 €" or "0.40 USD/h"."""
    if not np.isnan(table.numbers_or_nan(column)).any():
        return table.numbers(column, minimum=0)
    text = pd.Series(table.text(column, blank=True), dtype=object)
    text = text.str.replace(_PER_HOUR, "", regex=True).str.strip()
    signs = text.str.extract(f"({_CURRENCY})")[0].dropna()
    signs = signs.replace({"USD": "$", "US$": "$", "EUR": "€", "GBP": "£"})
    if len(changes := signs.drop_duplicates().index[1:]):
        raise table.reject(changes[0], column, f"a price in {signs.iloc[0]}, like those above it")
    bare = text.str.replace(rf"^(?:{_CURRENCY})|(?:{_CURRENCY})$", "", regex=True).str.strip()
    return table.take(np.arange(len(text)), {column: bare.to_numpy()}).numbers(column, minimum=0)


def _price_rows(prices: Table, plans: Table, fit_name: str) -> Ints:
    """Each plan's row in the table of prices."""
    others = [c for c in map(str, prices.frame) if column_key(c) not in PRICE_NAMES + TERMS]
    key = first_column(prices, (*TYPE_NAMES, *filter(plans.find, others)))
    in_plans = first_column(plans, (key, "machine_type") if key in TYPE_NAMES else (key,))
    if len(prices.frame) == 1 and not (prices.find(key) and plans.find(in_plans)):
        return np.zeros(len(plans.frame), np.int64)
    listed = pd.Index(prices.text(key))
    if len(repeated := np.flatnonzero(listed.duplicated())):
        raise prices.reject(repeated[0], key, "each machine type once")
    return type_positions(listed, prices.name, plans, in_plans, fit_name)


def type_positions(listed: pd.Index, source: str, plans: Table, key: str, fit_name: str) -> Ints:
    """Where each plan's machine type stands among those that `source` lists."""
    # Without the `key` column, the type is whichever text column matches most, or the fit's name.
    columns = (
        [key] if plans.find(key) else list(map(str, plans.frame.select_dtypes(exclude="number")))
    )
    types = [plans.text(column, blank=True) for column in columns]
    if not plans.find(key):
        types.append(np.full(len(plans.frame), PurePath(fit_name).stem, object))
    wanted = max(reversed(types), key=lambda names: pd.Index(names).isin(listed).sum())
    rows: Ints = listed.get_indexer(pd.Index(wanted))
    if (rows < 0).any():
        name = wanted[rows < 0][0]
        near = nearest_name(name, listed)
        raise InputError(
            f"{source}: no price for the machine type {quoted(name)}. "
            + (f"Is {quoted(near)} meant?" if near else f"It lists {', '.join(listed[:20])}.")
        )
    return rows
