"""The frozen record of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

import xarray as xr

from forerun.inference.checks.check import Check

LIBRARIES = ("forerun", "pymc", "pytensor", "nutpie", "arviz", "numpy", "pandas", "xarray", "numba")


@cache
def library_versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


@dataclass(frozen=True)
class Record:
    """Everything that a fit file holds.

    `idatas` has an ArviZ tree for each machine type or resource, or one named "".
    `settings` says how it was fitted, in values that JSON can hold.
    `notes` say what was skipped, assumed or could not be learned.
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
    def models_are(self) -> str:
        """What the names of several traces are the names of."""
        return str(self.settings.get("models_are", "machine_type"))

    def tree(self) -> xr.DataTree:
        """One tree for ArviZ. Several models become subtrees, beside their stacked posteriors."""
        if len(self.idatas) == 1:
            return next(iter(self.idatas.values()))
        posteriors = [
            trace["posterior"].to_dataset().filter_by_attrs(nuisance=None)
            for trace in self.idatas.values()
        ]
        stacked = xr.concat(posteriors, xr.DataArray(list(self.idatas), dims=self.models_are))
        subtrees = {f"model_{i}": trace for i, trace in enumerate(self.idatas.values())}
        return xr.DataTree.from_dict(
            {"posterior": stacked.transpose("chain", "draw", ...), **subtrees}
        )
