"""The fit file: netCDF with one JSON attribute."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import xarray as xr

from forerun.data.errors import InputError
from forerun.data.files import Location, write_atomically
from forerun.inference.checks.check import Check, Diagnosis, Status
from forerun.inference.fits.netcdf import read_tree
from forerun.inference.fits.record import Record

FORMAT_VERSION = 1
ATTRIBUTE = "forerun"
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def save(record: Record, path: Location) -> None:
    tree = record.tree().copy()
    about = {
        "format_version": FORMAT_VERSION,
        "family": record.family,
        "models": list(record.traces),
        "settings": record.settings,
        "seed": record.seed,
        "sources": record.sources,
        "notes": record.notes,
        "verdict": Diagnosis(record.checks).verdict,
        "checks": [asdict(check) for check in record.checks],
        "versions": record.versions,
        "variables": _variables(tree),
    }
    tree.attrs = {ATTRIBUTE: json.dumps(about)}
    encoding = {
        node.path: {name: _encoding(array) for name, array in node.data_vars.items()}
        for node in tree.subtree
    }
    write_atomically(path, tree.to_netcdf(engine="h5netcdf", encoding=encoding))


def _variables(tree: xr.DataTree) -> list[str]:
    return [f"{node.path}/{name}" for node in tree.subtree for name in node.variables]


def _encoding(array: xr.DataArray) -> dict[str, Any]:
    """Checksums on all numbers. Floats are mostly noise, and not worth compressing."""
    if array.dtype.kind not in "fiub" or array.size == 0 or array.ndim == 0:
        return {}
    return {
        "fletcher32": True,
        "zlib": array.dtype.kind != "f",
        "complevel": int(array.dtype.kind != "f"),
    }


def load(path: Location) -> Record:
    _check_signature(path)
    try:
        tree = read_tree(path)
        if ATTRIBUTE not in tree.attrs:
            raise InputError(f"{path} is a netCDF file, but not a fit that forerun saved.")
        about = json.loads(tree.attrs.pop(ATTRIBUTE))
        if about["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {about['format_version']}, and this forerun reads up "
                f"to version {FORMAT_VERSION}. Upgrade forerun to open it."
            )
        if lost := set(about.get("variables", ())) - set(_variables(tree)):
            raise KeyError(min(lost))
        names = about["models"]
        subtrees = (
            [tree]
            if len(names) <= 1
            else [tree.children[f"model_{i}"].copy() for i in range(len(names))]
        )
        return Record(
            family=about["family"],
            traces=dict(zip(names, subtrees, strict=True)),
            settings=about["settings"],
            seed=int(about["seed"]),
            sources=tuple(about["sources"]),
            notes=tuple(about["notes"]),
            checks=tuple(Check(**c | {"status": Status(c["status"])}) for c in about["checks"]),
            versions=about["versions"],
        )
    except InputError:
        raise
    except Exception as error:  # HDF5 reports damage through many kinds of exception
        raise damaged(path, error) from error


def damaged(path: Location, cause: Exception) -> InputError:
    detail = str(cause).partition("\n")[0] or type(cause).__name__
    if isinstance(cause, KeyError):
        detail += " is missing"
    return InputError(f"{path} is a damaged fit file ({detail}). Restore it, or fit again.")


def _check_signature(path: Location) -> None:
    try:
        with Path(path).open("rb") as file:
            start = file.read(len(HDF5_SIGNATURE))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error
    if start != HDF5_SIGNATURE:
        raise InputError(
            f"{path} is damaged or is not a fit file. Expected the netCDF file that "
            "`forerun fit` writes."
        )
