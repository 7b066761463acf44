"""The fit file: a record's trees as netCDF, and the rest of it in one JSON attribute.

docs/formats.md describes the file. Whatever is wrong with one, loading it raises `InputError`.
"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import msgspec
import xarray as xr

from forerun.data.errors import InputError
from forerun.data.files import Location, write_atomically
from forerun.inference.checks.check import Check, Diagnosis
from forerun.inference.fits.migrations import FORMAT_VERSION, migrate
from forerun.inference.fits.netcdf import read_tree
from forerun.inference.fits.record import Record

ATTRIBUTE = "forerun"
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


class _Header(msgspec.Struct):
    """The JSON attribute. A value of the wrong type is refused here, near its cause."""

    format_version: int
    family: str
    models: list[str]
    settings: dict[str, Any]
    seed: Annotated[int, msgspec.Meta(ge=0)]
    sources: tuple[str, ...]
    notes: tuple[str, ...]
    checks: tuple[Check, ...]
    versions: dict[str, str]
    variables: tuple[str, ...] = ()


def save(record: Record, path: Location) -> None:
    """Write the fit file. A failure leaves any file already there as it was."""
    tree = record.tree().copy()
    header = {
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
    tree.attrs = {ATTRIBUTE: json.dumps(header)}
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
    """The record in a fit file, migrated to the current format."""
    _check_signature(path)
    try:
        tree = read_tree(path)
        header = _read_header(tree, path)
        record = Record(
            family=header.family,
            idatas=_idatas(tree, header),
            settings=header.settings,
            seed=header.seed,
            sources=header.sources,
            notes=header.notes,
            checks=header.checks,
            versions=header.versions,
        )
        return migrate(record, header.format_version)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # HDF5 reports damage through many kinds of exception
        raise damaged(path, error) from error


def _read_header(tree: xr.DataTree, path: Location) -> _Header:
    if ATTRIBUTE not in tree.attrs:
        raise InputError(f"{path} is a netCDF file, but not a fit that forerun saved.")
    # msgspec's own parser would refuse the NaN and Infinity that `json.dumps` may write.
    header = json.loads(tree.attrs.pop(ATTRIBUTE))
    if header["format_version"] > FORMAT_VERSION:  # first, since its other keys may differ
        raise InputError(
            f"{path} has format version {header['format_version']}, and this forerun reads up "
            f"to version {FORMAT_VERSION}. Upgrade forerun to open it."
        )
    return msgspec.convert(header, _Header)


def _idatas(tree: xr.DataTree, header: _Header) -> dict[str, xr.DataTree]:
    """Each model's tree: the inverse of `Record.tree`."""
    if missing := set(header.variables) - set(_variables(tree)):
        raise KeyError(min(missing))
    names = header.models
    if not names or len(set(names)) < len(names):
        raise ValueError("it has no model, or two with one name")
    if len(names) == 1:
        return {names[0]: tree}
    return {name: tree.children[f"model_{i}"].copy() for i, name in enumerate(names)}


def damaged(path: Location, cause: Exception) -> InputError:
    """The error to raise for a fit file whose content led to this exception."""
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
