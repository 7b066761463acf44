"""Reading a netCDF-4 tree straight from HDF5.

xarray's reader spends ten milliseconds on each variable, which is most of a forecast's time.
"""

from typing import Any

import h5py
import xarray as xr

from forerun.data.files import Location

BOOKKEEPING = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_NCProperties", "_FillValue"}
BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def read_tree(path: Location) -> xr.DataTree:
    """What `xarray.load_datatree` gives, for the kinds of variable that fits hold."""
    with h5py.File(path, "r", locking=False) as file:
        return _read_group(file)


def _read_group(group: Any) -> xr.DataTree:
    members = dict(group.items())
    datasets = {name: item for name, item in members.items() if isinstance(item, h5py.Dataset)}
    names = {dataset.id: name for name, dataset in datasets.items()}
    variables = {
        name: _read_variable(name, dataset, names)
        for name, dataset in datasets.items()
        if not dataset.attrs.get("NAME", b"").startswith(BARE_DIMENSION)
    }
    own = xr.Dataset(variables, attrs=_attributes(group))
    holders: list[Any] = [own, *own.variables.values()]
    listed = [holder.attrs.pop("coordinates", "") for holder in holders]
    children = {name: _read_group(item) for name, item in members.items() if name not in datasets}
    return xr.DataTree(own.set_coords(" ".join(listed).split()), children)


def _read_variable(name: str, dataset: Any, names: dict[Any, str]) -> Any:
    dims = [name] if dataset.is_scale else [names[axis[0].id] for axis in dataset.dims]
    is_text = h5py.check_string_dtype(dataset.dtype)
    values = dataset.asstr()[...].astype(str) if is_text else dataset[...]
    attributes = _attributes(dataset)
    return xr.Variable(
        dims, values.astype(attributes.pop("dtype", values.dtype), copy=False), attributes
    )


def _attributes(item: Any) -> dict[str, Any]:
    kept = [
        name for name in item.attrs if name not in BOOKKEEPING and not name.startswith("_Netcdf4")
    ]
    values = {name: item.attrs[name] for name in kept}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}
