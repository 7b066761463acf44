"""The going price of an interruptible machine over time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.moments import read_moments
from forerun.data.prices import PRICE_NAMES, TYPE_NAMES, first_found, read_money, type_positions
from forerun.data.tables import Source, Table, read_table

_TIME_NAMES = ("time", "timestamp", "datetime", "date_time", "date", "seconds")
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
        seconds, prices = read_moments(table, time), read_money(table, price)
        kind = table.find(first_found(table, TYPE_NAMES))
        types = table.text(kind) if kind else np.full(len(prices), "", object)
        rows = pd.DataFrame({"type": types, "seconds": seconds, "price": prices}).drop_duplicates()
        for row in rows.index[rows.duplicated(["type", "seconds"])][:1]:
            raise table.reject(row, time, "one price at a time for each machine_type, in one zone")
        by_type = rows.sort_values("seconds").groupby("type")
        return cls(table.name, {str(name): _series(own) for name, own in by_type})

    def of_plans(self, plans: Table, fit_name: str) -> Ints:
        """The position in `series` of each plan's machine type."""
        if "" in self.series or (len(self.series) == 1 and not plans.find("machine_type")):
            return np.zeros(len(plans.frame), np.int64)
        listed = pd.Index(list(self.series))
        return type_positions(listed, self.name, plans, "machine_type", fit_name)


def _series(rows: pd.DataFrame) -> PriceSeries:
    seconds = rows["seconds"].to_numpy(float) - rows["seconds"].iloc[0]
    # Nothing says how long the last price held, so it gets a typical step.
    last = np.median(np.diff(seconds)) if len(seconds) > 1 else 1.0
    return PriceSeries(np.append(seconds, seconds[-1] + last), rows["price"].to_numpy(float))
