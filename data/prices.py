"""What a cluster costs.

On-demand prices come as one price for a machine, a table of them, or a column of the plans.
Interruptible machines may have a history of prices instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, quoted, warn
from forerun.data.quantities import Duration, as_amount, as_seconds, read_durations, read_timestamps
from forerun.data.spark.sizing import spark_bytes
from forerun.data.tables import Source, Table, column_key, nearest_name, read_table

CLUSTER_PRICE = "price_per_hour"
HOUR = 3600
PRICE_NAMES = ("price", CLUSTER_PRICE, "hourly_price")
TYPE_NAMES = ("machine_type", "machinetype", "instance_type", "instancetype")
CORE_NAMES = ("cores", "vcpus", "vcpu", "cpus")
MEMORY_NAMES = ("memory", "memory_gib", "memory_gb", "ram")
MAX_MEMORY = 2**50
# Rented machines have about 0.25 to 110 GiB for each core. Far outside that, the unit is not GiB.
MIN_GIB_PER_CORE, MAX_GIB_PER_CORE = 0.125, 128
SPOT_PRICE_NAMES = (*PRICE_NAMES, "spot_price", "spotprice")
TIME_NAMES = ("time", "timestamp", "datetime", "date_time", "date", "seconds")
ZONE_NAMES = ("zone", "availability_zone", "availabilityzone", "region")
_CURRENCY = r"(?:US|[ACR])?[$€£¥₹]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_PER_HOUR = r"(?i)(?:/|per )\s*(?:h|hr|hour)$"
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

    def machine_types(self, fit_name: str) -> pd.DataFrame | None:
        """The `cores` and the bytes of `memory` by machine type, if the table lists them.

        A fit whose file is named after a type has that type, so there are none to choose among.
        """
        if (table := self.table) is None:
            return None
        key, cores, memory = (
            _first_column(table, names) for names in (TYPE_NAMES, CORE_NAMES, MEMORY_NAMES)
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

    def tariff(self, plans: Table, machines: Callable[[], Floats], fit_name: str) -> Tariff:
        """`machines` gives each plan's number of them. Not all fits can, so it is called lazily."""
        count = len(plans.frame)
        terms = {name: np.full(count, float(getattr(self, name))) for name in _TERMS}
        if self.price is None and self.table is None:
            column = plans.find(CLUSTER_PRICE)
            return Tariff(read_money(plans, column) if column else np.full(count, np.nan), **terms)
        if plans.find(CLUSTER_PRICE):
            warn(f"{plans.name}: {CLUSTER_PRICE!r} is set aside for the prices that were given.")
        if self.table is None:
            return Tariff(np.multiply(self.price or 0, machines()), **terms)

        per_machine = read_money(self.table, _first_column(self.table, PRICE_NAMES))
        row = _price_rows(self.table, plans, fit_name)
        for name in filter(self.table.find, _TERMS):
            given = read_durations(self.table, name, blank=True)
            if len(negative := np.flatnonzero(given < 0)):
                raise self.table.reject(negative[0], name, "a duration of at least 0")
            terms[name] = np.where(np.isnan(given[row]), terms[name], given[row])
        return Tariff(per_machine[row] * machines(), **terms)


def _first_column(table: Table, names: Sequence[str]) -> str:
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
    others = [c for c in map(str, prices.frame) if column_key(c) not in PRICE_NAMES + _TERMS]
    key = _first_column(prices, (*TYPE_NAMES, *filter(plans.find, others)))
    in_plans = _first_column(plans, (key, "machine_type") if key in TYPE_NAMES else (key,))
    if len(prices.frame) == 1 and not (prices.find(key) and plans.find(in_plans)):
        return np.zeros(len(plans.frame), np.int64)
    listed = pd.Index(prices.text(key))
    if len(repeated := np.flatnonzero(listed.duplicated())):
        raise prices.reject(repeated[0], key, "each machine type once")
    return _type_positions(listed, prices.name, plans, in_plans, fit_name)


def _type_positions(listed: pd.Index, source: str, plans: Table, key: str, fit_name: str) -> Ints:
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


# The price history of interruptible machines


class PriceSeries(NamedTuple):
    """Price i holds from edge i to edge i + 1, in seconds from 0. Then the series starts over."""

    edges: Floats
    prices: Floats  # of one machine for an hour

    @property
    def period(self) -> float:
        return float(self.edges[-1])


@dataclass(frozen=True)
class PriceHistory:
    """One series for each machine type, or one under "" for all."""

    name: str
    series: dict[str, PriceSeries]

    @classmethod
    def read(cls, source: Source) -> "PriceHistory":
        table = read_table(source, expect=(*TIME_NAMES, *SPOT_PRICE_NAMES, *TYPE_NAMES))
        time, price = _first_column(table, TIME_NAMES), _first_column(table, SPOT_PRICE_NAMES)
        table.require(time, price)
        seconds, prices = read_timestamps(table, time), read_money(table, price)
        _check_one_zone(table)
        types = _machine_types(table)
        rows = pd.DataFrame({"type": types, "seconds": seconds, "price": prices}).drop_duplicates()
        if len(clashes := rows.index[rows.duplicated(["type", "seconds"])]):
            raise table.reject(clashes[0], time, "one price at a time for each machine_type")
        by_type = rows.sort_values("seconds").groupby("type")
        return cls(table.name, {str(name): _series(group) for name, group in by_type})

    def of_plans(self, plans: Table, fit_name: str) -> Ints:
        """The position in `series` of each plan's machine type."""
        if "" in self.series or (len(self.series) == 1 and not plans.find("machine_type")):
            return np.zeros(len(plans.frame), np.int64)
        listed = pd.Index(list(self.series))
        return _type_positions(listed, self.name, plans, "machine_type", fit_name)


def _check_one_zone(table: Table) -> None:
    """The prices of two zones, taken as one series, would seem to jump back and forth."""
    for column in filter(table.find, ZONE_NAMES):
        zones = table.text(column, blank=True)
        if len(others := np.flatnonzero(zones != zones[0])):
            accepted = f"{quoted(zones[0])}: keep the rows of one zone only"
            raise table.reject(others[0], column, accepted)


def _machine_types(table: Table) -> NDArray[np.object_]:
    column = _first_column(table, TYPE_NAMES)
    if not table.find(column):
        return np.full(len(table.frame), "", object)
    types = table.text(column)
    # Two spellings of one type would silently split its history in two.
    spellings: dict[str, str] = {}
    for row in np.flatnonzero(~pd.Index(types).duplicated()):
        name = types[row]
        if (first := spellings.setdefault(column_key(name), name)) != name:
            raise table.reject(int(row), column, f"one spelling, as in {quoted(first)}")
    return types


def _series(rows: pd.DataFrame) -> PriceSeries:
    seconds = rows["seconds"].to_numpy(float) - rows["seconds"].iloc[0]
    # Nothing says how long the last price held, so it gets a typical step.
    last = np.median(np.diff(seconds)) if len(seconds) > 1 else 1.0
    return PriceSeries(np.append(seconds, seconds[-1] + last), rows["price"].to_numpy(float))
