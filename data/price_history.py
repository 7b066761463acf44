"""The price history of interruptible machines: a table, or the JSON of AWS's command line."""

import os
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, first_few, quoted, warn
from forerun.data.files import decode, is_folder, load, name_of, rereadable
from forerun.data.prices import PRICE_NAMES, TYPE_NAMES, first_column, read_money, type_positions
from forerun.data.quantities import read_timestamps
from forerun.data.tables import Source, Table, column_key, read_table
from forerun.data.tables.reader import is_binary
from forerun.data.tables.records import table_of

SPOT_PRICE_NAMES = ("spot_price", "spotprice", *PRICE_NAMES)
TIME_NAMES = ("time", "timestamp", "datetime", "date_time", "date", "seconds")
ZONE_NAMES = (
    "zone",
    "availability_zone",
    "availabilityzone",
    "availability_zone_id",
    "az",
    "region",
)
PRODUCT_NAMES = (
    "product",
    "product_description",
    "productdescription",
    "operating_system",
    "os",
    "platform",
)
_COLUMNS = TIME_NAMES, SPOT_PRICE_NAMES, TYPE_NAMES, ZONE_NAMES, PRODUCT_NAMES
PLAIN_LINUX = ("linux/unix", "linux/unix (amazon vpc)", "linux")


type _Entries = list[dict[str, str | float | None]]


class _AwsHistory(msgspec.Struct, rename="pascal"):
    """What `aws ec2 describe-spot-price-history` prints."""

    spot_price_history: _Entries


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
        table = _one_product(_read_table(source).with_names(chain(*_COLUMNS)))
        time, price = first_column(table, TIME_NAMES), first_column(table, SPOT_PRICE_NAMES)
        table.require(time, price)
        seconds, prices = read_timestamps(table, time), read_money(table, price)
        _check_one_zone(table)
        types = _machine_types(table)
        _warn_of_other_series(table, types)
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
        return type_positions(listed, self.name, plans, "machine_type", fit_name)


def _read_table(source: Source) -> Table:
    if isinstance(source, str | os.PathLike) and not is_folder(source):
        source = rereadable(source)
        content = load(source, name := name_of(source))
        if not is_binary(content) and (text := decode(content, name)[0]).lstrip().startswith(
            ("{", "[")
        ):
            return _from_json(text, name)
    return read_table(source, expect=(*TIME_NAMES, *SPOT_PRICE_NAMES, *TYPE_NAMES))


def _from_json(text: str, name: str) -> Table:
    try:
        found = msgspec.json.decode(text, type=_AwsHistory | _Entries)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(
            f"{name}: found JSON that is not what aws ec2 describe-spot-price-history prints "
            f"({error}); save the prices as CSV"
        ) from None
    records = found if isinstance(found, list) else found.spot_price_history
    return table_of(records, [f"entry {n + 1}" for n in range(len(records))], name, "prices")


def _one_product(table: Table) -> Table:
    """Each operating system has its own prices. Plain Linux is the one without a licence fee."""
    if not table.find(column := first_column(table, PRODUCT_NAMES)):
        return table
    products = pd.Series(table.text(column))
    if products.nunique() == 1:
        return table
    lower = products.str.lower()
    is_linux = lower == next((name for name in PLAIN_LINUX if (lower == name).any()), "")
    if not is_linux.any():
        accepted = f"{quoted(products[0])}: keep the rows of one product only"
        raise table.reject(int((products != products[0]).argmax()), column, accepted)
    if others := list(map(quoted, products[~is_linux].unique())):
        warn(
            f"{table.name}: using the prices of {quoted(products[is_linux].iloc[0])}, and not "
            f"those of {first_few(others)}. For another product, keep only its rows."
        )
    return table.take(np.flatnonzero(is_linux), {})


def _check_one_zone(table: Table) -> None:
    """The prices of two zones, taken as one series, would seem to jump back and forth."""
    for column in filter(table.find, ZONE_NAMES):
        zones = table.text(column, blank=True)
        if len(others := np.flatnonzero(zones != zones[0])):
            accepted = (
                f"{quoted(zones[0])}: keep the rows of one zone only, "
                "as the --availability-zone of aws does"
            )
            raise table.reject(others[0], column, accepted)


def _warn_of_other_series(table: Table, types: NDArray[np.object_]) -> None:
    """Zones, products or types may stand in a column whose name is not known."""
    known = {table.find(name) for name in chain(*_COLUMNS)}
    for column in map(str, table.frame.select_dtypes(exclude="number")):
        values = pd.Series(table.text(column, blank=True))
        repeats = values.duplicated().any()  # unlike an identifier
        if column not in known and repeats and values.groupby(types).nunique().max() > 1:
            warn(
                f"{table.name}: the rows differ in {quoted(column)}, which is not used, so they "
                "are read as one series. If it holds machine types, name it machine_type. If it "
                "holds zones or products, keep the rows of one."
            )


def _machine_types(table: Table) -> NDArray[np.object_]:
    column = first_column(table, TYPE_NAMES)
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
