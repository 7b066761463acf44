"""Reading a netCDF-4 tree straight from HDF5, and noticing damage that HDF5 does not.

`xarray.load_datatree` does the same job, but spends ten milliseconds on each variable, which would
be most of a forecast's time. It also hangs on some damaged files, and misreads others.
"""

import mmap
import struct
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from forerun.data.files import Location

HIDDEN_ATTRS = {
    "CLASS",
    "NAME",
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "_NCProperties",
    "_FillValue",
}
BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"
# A variable may be only so much larger than its file. Fits are mostly floats, and hardly compress.
SPARE_BYTES, MAX_COMPRESSION = 256 * 2**20, 20

_HEAP_SIGNATURE = b"GCOL\x01\0\0\0"
_HEAP = struct.Struct("<8xQ")  # its size, with this header
_OBJECT = struct.Struct("<H6xQ")  # its number and its size


def read_tree(path: Location) -> xr.DataTree:
    """What `xarray.load_datatree` gives, for the kinds of variable that fits hold."""
    with h5py.File(path, "r", locking=False) as file:
        _check_heaps(path)
        return _read_group(file, SPARE_BYTES + MAX_COMPRESSION * file.id.get_filesize())


def _read_group(group: Any, max_bytes: int) -> xr.DataTree:
    members = dict(group.items())
    datasets = {name: item for name, item in members.items() if isinstance(item, h5py.Dataset)}
    for name, dataset in datasets.items():
        if dataset.nbytes > max_bytes:  # HDF5 would fill in all that the file lacks
            raise ValueError(f"{name!r} declares {dataset.nbytes:,} bytes, more than it can hold")
    names = {dataset.id: name for name, dataset in datasets.items()}
    variables = {
        name: _read_variable(name, dataset, names)
        for name, dataset in datasets.items()
        if not dataset.attrs.get("NAME", b"").startswith(BARE_DIMENSION)
    }
    content = xr.Dataset(variables, attrs=_attributes(group))
    holders: list[Any] = [content, *content.variables.values()]
    coordinates = [holder.attrs.pop("coordinates", "") for holder in holders]
    groups = {name: item for name, item in members.items() if name not in datasets}
    children = {name: _read_group(item, max_bytes) for name, item in groups.items()}
    return xr.DataTree(content.set_coords(" ".join(coordinates).split()), children)


def _read_variable(name: str, dataset: Any, names: dict[Any, str]) -> Any:
    dims = [name] if dataset.is_scale else [names[axis[0].id] for axis in dataset.dims]
    is_text = h5py.check_string_dtype(dataset.dtype)
    values = dataset.asstr()[...].astype(str) if is_text else dataset[...]
    if values.dtype.kind in "iub" or (values.dtype.kind == "f" and np.isnan(values).any()):
        _check_chunks(name, dataset)
    attributes = _attributes(dataset)
    return xr.Variable(
        dims, values.astype(attributes.pop("dtype", values.dtype), copy=False), attributes
    )


def _check_chunks(name: str, dataset: Any) -> None:
    """The index of chunks has no checksum, and HDF5 gives NaN or 0 for one that it cannot find."""
    for chunk in dataset.iter_chunks() if dataset.chunks and dataset.size else ():
        skipped_filters, _ = dataset.id.read_direct_chunk(tuple(axis.start for axis in chunk))
        if skipped_filters:
            raise ValueError(f"the index of {name!r} is wrong")


def _attributes(item: Any) -> dict[str, Any]:
    kept = [
        name for name in item.attrs if name not in HIDDEN_ATTRS and not name.startswith("_Netcdf4")
    ]
    values = {name: item.attrs[name] for name in kept}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def _check_heaps(path: Location) -> None:
    """Raise `ValueError` unless every heap's objects lead to its end.

    HDF5's global heaps hold a file's strings, and have no checksums. The library steps through a
    heap by the sizes of its objects, and loops for ever on a step of 0. One flipped bit in a size,
    or a stretch of zeros, is enough to cause that.
    """
    with Path(path).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as raw:
        start = raw.find(_HEAP_SIGNATURE)
        while start >= 0:
            place, end = start + _HEAP.size, start + _HEAP.unpack_from(raw, start)[0]
            while place + _OBJECT.size <= end:
                number, size = _OBJECT.unpack_from(raw, place)
                # Number 0 is the free space, whose size counts its header. Others are padded.
                step = _OBJECT.size + -(-size // 8) * 8 if number else size
                if not 0 < step <= end - place:
                    raise ValueError(f"a text at byte {place:,} has the wrong length")
                place += step
            start = raw.find(_HEAP_SIGNATURE, place)
