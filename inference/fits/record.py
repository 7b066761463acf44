"""The record of a fit: its draws, and all that it says about how they were made."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import pandas as pd
import xarray as xr

from forerun.inference.checks.check import Check

LIBRARIES = ("forerun", "pymc", "pytensor", "nutpie", "arviz", "numpy", "pandas", "xarray", "numba")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@dataclass(frozen=True)
class Record:
    """Everything that a fit file holds.

    Attributes:
        idatas: an ArviZ tree for each model. A fit has one model, named "", or one for each
            machine type or resource.
        settings: how it was fitted, in values that JSON can hold.
        sources: the names of the inputs.
        notes: what was skipped, assumed or could not be learned.
        checks: the quick checks, which ran when it was fitted.
    """

    family: str
    idatas: Mapping[str, xr.DataTree]
    settings: Mapping[str, Any]
    seed: int
    sources: tuple[str, ...]
    notes: tuple[str, ...]
    checks: tuple[Check, ...] = ()
    versions: Mapping[str, str] = field(default_factory=library_versions)

    @property
    def model_dim(self) -> str:
        """What tells several models apart: "machine_type" or "resource"."""
        return str(self.settings.get("models_are", "machine_type"))

    @cached_property
    def convergence(self) -> dict[str, pd.DataFrame]:
        """R-hat and effective draws of every scalar, for each model that was fitted by chains.

        The tables take seconds, and the checks, the summary and the report all read them.
        """
        chains = {name: t for name, t in self.idatas.items() if "sample_stats" in t.children}
        if not chains:
            return {}
        from forerun.inference.sampling.convergence import convergence  # loads ArviZ

        return {name: convergence(t["posterior"].to_dataset()) for name, t in chains.items()}

    def with_checks(self, checks: tuple[Check, ...]) -> "Record":
        """A copy that holds these checks. It has the same draws, so it keeps `convergence`."""
        checked = replace(self, checks=checks)
        vars(checked)["convergence"] = self.convergence
        return checked

    def summary(self) -> pd.DataFrame:
        """Each variable's worst R-hat and effective draws, and the number of divergences."""
        worst = {"r_hat": "max", "ess_bulk": "min", "ess_tail": "min"}
        tables = {}
        for name, by_scalar in self.convergence.items():
            table = by_scalar.groupby("variable", sort=False).agg(worst)
            stats = self.idatas[name]["sample_stats"]
            diverging = int(stats["diverging"].sum()) if "diverging" in stats else float("nan")
            tables[name] = table.round({"ess_bulk": 0, "ess_tail": 0}).assign(divergences=diverging)
        if not tables:
            return pd.DataFrame(columns=["variable", *worst, "divergences"])
        joined = pd.concat(tables, names=[self.model_dim]).reset_index()
        return joined.drop(columns=self.model_dim) if len(tables) == 1 else joined

    def tree(self) -> xr.DataTree:
        """One tree for ArviZ. Several models become subtrees, beside their stacked posteriors."""
        if len(self.idatas) == 1:
            return next(iter(self.idatas.values()))
        posteriors = [
            idata["posterior"].to_dataset().filter_by_attrs(nuisance=None)
            for idata in self.idatas.values()
        ]
        names = xr.DataArray(list(self.idatas), dims=self.model_dim)
        stacked = xr.concat(posteriors, names, join="outer")
        subtrees = {f"model_{i}": idata for i, idata in enumerate(self.idatas.values())}
        return xr.DataTree.from_dict(
            {"posterior": stacked.transpose("chain", "draw", ...), **subtrees}
        )
