"""The fit file: netCDF with one JSON attribute."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args, get_origin

import xarray as xr

from forerun.data.errors import InputError
from forerun.data.files import Location, write_atomically
from forerun.inference.checks.check import Check, Diagnosis, Status
from forerun.inference.fits.migrations import FORMAT_VERSION, migrate
from forerun.inference.fits.netcdf import read_tree
from forerun.inference.fits.record import Record

ATTRIBUTE = "forerun"
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"

_ABOUT_TYPES: dict[str, Any] = {
    "family": str,
    "settings": dict,
    "seed": int,
    "checks": list,
    "versions": dict[str, str],
    **dict.fromkeys(["models", "sources", "notes", "variables"], list[str]),
}
_CHECK_TYPES: dict[str, Any] = {
    "value": int | float | None,
    **dict.fromkeys(["name", "threshold", "message", "remedy", "model"], str),
}


def save(record: Record, path: Location) -> None:
    tree = record.tree().copy()
    about = {
        "format_version": FORMAT_VERSION,
        "family": record.family,
        "models": list(record.idatas),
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
        _check_types(about, _ABOUT_TYPES)
        for check in about["checks"]:
            _check_types(check, _CHECK_TYPES)
        if lost := set(about.get("variables", ())) - set(_variables(tree)):
            raise KeyError(min(lost))
        names = about["models"]
        if about["seed"] < 0 or len(set(names)) < len(names):
            raise ValueError("its seed is negative, or two models have one name")
        subtrees = (
            [tree]
            if len(names) <= 1
            else [tree.children[f"model_{i}"].copy() for i in range(len(names))]
        )
        record = Record(
            family=about["family"],
            idatas=dict(zip(names, subtrees, strict=True)),
            settings=about["settings"],
            seed=about["seed"],
            sources=tuple(about["sources"]),
            notes=tuple(about["notes"]),
            checks=tuple(Check(**c | {"status": Status(c["status"])}) for c in about["checks"]),
            versions=about["versions"],
        )
        return migrate(record, about["format_version"])
    except (InputError, MemoryError):
        raise
    except Exception as error:  # HDF5 reports damage through many kinds of exception
        raise damaged(path, error) from error


def _check_types(values: dict[str, Any], types: dict[str, Any]) -> None:
    """A value of the wrong type would otherwise fail much later, far from its cause."""
    for name, kind in types.items():
        if name in values and not _has_type(values[name], kind):
            raise TypeError(f"{name!r} has a value of the wrong type")


def _has_type(value: Any, kind: Any) -> bool:
    holder = get_origin(kind)
    if holder not in (list, dict):
        return isinstance(value, kind)
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, holder) and all(isinstance(i, get_args(kind)[-1]) for i in items)


def damaged(path: Location, cause: Exception) -> InputError:
    detail = str(cause).partition("\n")[0] or type(cause).__name__
    if isinstance(cause, KeyError):
        detail += " is missing"
    return InputError(f"{path} is a damaged fit file ({detail}). Restore it, or fit again.")


def _check_signature(path: Location) -> None:
    try:
        if Path(path).is_fifo():  # HDF5 must seek, and opening one may wait for ever
            raise InputError(f"{path} is a pipe. Save the fit as a file, and name that.")
        with Path(path).open("rb") as file:
            start = file.read(len(HDF5_SIGNATURE))
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}.") from error
    if start != HDF5_SIGNATURE:
        raise InputError(
            f"{path} is damaged or is not a fit file. Expected the netCDF file that "
            "`forerun fit` writes."
        )
