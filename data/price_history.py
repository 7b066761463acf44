"""The going price of an interruptible machine over time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import quoted
from forerun.data.prices import PRICE_NAMES, TYPE_NAMES, first_found, read_money, type_positions
from forerun.data.quantities import read_timestamps
from forerun.data.tables import Source, Table, column_key, read_table

_TIME_NAMES = ("time", "timestamp", "datetime", "date_time", "date", "seconds")
_ZONE_NAMES = ("zone", "availability_zone", "availabilityzone", "region")
_PRICE_NAMES = (*PRICE_NAMES, "spot_price", "spotprice")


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
        table = read_table(source, expect=(*_TIME_NAMES, *_PRICE_NAMES, *TYPE_NAMES))
        time, price = first_found(table, _TIME_NAMES), first_found(table, _PRICE_NAMES)
        table.require(time, price)
        seconds, prices = read_timestamps(table, time), read_money(table, price)
        _check_one_zone(table)
        types = _machine_types(table)
        rows = pd.DataFrame({"type": types, "seconds": seconds, "price": prices}).drop_duplicates()
        for row in rows.index[rows.duplicated(["type", "seconds"])][:1]:
            raise table.reject(row, time, "one price at a time for each machine_type")
        by_type = rows.sort_values("seconds").groupby("type")
        return cls(table.name, {str(name): _series(own) for name, own in by_type})

    def of_plans(self, plans: Table, fit_name: str) -> Ints:
        """The position in `series` of each plan's machine type."""
        if "" in self.series or (len(self.series) == 1 and not plans.find("machine_type")):
            return np.zeros(len(plans.frame), np.int64)
        listed = pd.Index(list(self.series))
        return type_positions(listed, self.name, plans, "machine_type", fit_name)


def _check_one_zone(table: Table) -> None:
    """The prices of two zones, taken as one series, would seem to jump back and forth."""
    for column in filter(table.find, _ZONE_NAMES):
        zones = table.text(column, blank=True)
        for row in np.flatnonzero(zones != zones[0])[:1]:
            raise table.reject(row, column, f"{quoted(zones[0])}: keep the rows of one zone only")


def _machine_types(table: Table) -> NDArray[np.object_]:
    column = first_found(table, TYPE_NAMES)
    if not table.find(column):
        return np.full(len(table.frame), "", object)
    types = table.text(column)
    # A second spelling would quietly take rows away from the first.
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
