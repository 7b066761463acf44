"""What `predict` asks of any model family, and what their answers have in common."""

from typing import Protocol

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.errors import InputError, warn
from forerun.data.tables import Table


class Predictor(Protocol):
    @property
    def names(self) -> tuple[str, ...]:
        """The columns that it reads."""

    def predict(self, table: Table, level: float) -> pd.DataFrame:
        """The table, with the forecast beside each row."""

    def draws(self, table: Table) -> xr.DataArray:
        """The draws behind that, by `row` and `sample`."""


def by_row(table: Table, draws: Floats, name: str, *dims: str) -> xr.DataArray:
    rows = ("row", table.frame.index.to_flat_index())
    return xr.DataArray(draws, {"row": rows}, ("row", "sample", *dims), name)


def beside(frame: pd.DataFrame, results: pd.DataFrame) -> pd.DataFrame:
    """The user's columns and then the results. A column in a result's way is renamed, not lost."""
    for name in frame.columns.intersection(results.columns):
        moved = f"input_{name}"
        while moved in frame.columns:
            moved = f"input_{moved}"
        warn(f"The input's column {name!r} is returned as {moved!r}.")
        frame = frame.rename(columns={name: moved})
    return frame.assign(**{str(name): results[name].to_numpy() for name in results})


def check_level(level: float, name: str = "level") -> None:
    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise InputError(
            f"{name}: found {level!r}, expected a number between 0 and 1, such as 0.9."
        )
