"""How nutpie calls compiled code: as C functions, so that gradients do not need Python's lock.

Through Python, a small model's chains would spend more time waiting for each other than working.
This module fills in nutpie's compiled model, whose fields and C signatures are not public, so
pyproject.toml bounds nutpie's version.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_int, c_size_t, c_void_p
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.types import CPointer, double, int64, voidptr
from nutpie.compile_pymc import CompiledPyMCModel

from forerun.data.arrays import Floats, Ints

# nutpie takes a result of 0 for success, 1 for a divergence and −1 for a fault that ends the fit.
# `data` has the address of each array, and then that of their shapes.
DENSITY_SOURCE = """
def log_density(size, point, gradient, value, data):
    shape = carray(data[{count}], ({count}, {ndim}), np.int64)
    arguments = carray(point, size), {arrays}
    try:
        logp, grad = graph(*arguments)
    except Exception:  # such as from a step so wild that a matrix is singular
        return 1
    if grad.size != size:  # a part of the graph that runs in Python has raised
        return -1
    value[0] = logp.item()
    for i in range(size):
        gradient[i] = grad[i]
    return 0 if np.isfinite(value[0] + grad.sum()) else 1
"""
DENSITY_TYPE = int64(int64, CPointer(double), CPointer(double), CPointer(double), CPointer(voidptr))
RECORD_TYPE = ctypes.CFUNCTYPE(c_int, c_size_t, c_size_t, c_void_p, c_void_p, c_void_p)


def density_source(arrays: Sequence[Any]) -> str:
    """The code of a C function around `graph(point, *arrays)`, for arrays of any lengths.

    If the fourth array is a matrix, it becomes
    `carray(data[3], (shape[3, 0], shape[3, 1],), np.float64)`.
    """
    views = []
    for i, array in enumerate(arrays):
        shape = "".join(f"shape[{i}, {axis}]," for axis in range(array.ndim))
        views.append(f"carray(data[{i}], ({shape}), np.{array.dtype})")
    count, ndim = padded_shapes(arrays).shape
    return DENSITY_SOURCE.format(count=count, ndim=ndim, arrays=", ".join(views))


def padded_shapes(arrays: Sequence[Any]) -> Ints:
    """A row for each array's shape, filled up with zeros."""
    ndim = max(array.ndim for array in arrays)
    return np.array([array.shape + (0,) * (ndim - array.ndim) for array in arrays], np.int64)


def nutpie_model(
    density: Any,
    arrays: Sequence[Any],
    values: Callable[[Floats], Sequence[Any]],
    start: Callable[[int], Floats],
    centre: Floats,
    dims: Mapping[str, list[str]],
    coords: Mapping[str, Any],
) -> CompiledPyMCModel:
    """The model whose log density is `density`, compiled from the `density_source` of `arrays`.

    `values` gives, for a point such as `centre`, the variables that `dims` names. `start` gives a
    chain's first point for a seed.
    """

    def record(size: int, count: int, point: int, draw: int, _: int) -> int:
        try:
            np.concatenate(values(_vector_at(point, size)), axis=None, out=_vector_at(draw, count))
        except BaseException:  # ctypes would hand nutpie an arbitrary result
            return -1
        return 0

    callback, shapes, at_centre = RECORD_TYPE(record), padded_shapes(arrays), values(centre)
    return CompiledPyMCModel(
        compiled_logp_func=density,
        compiled_expand_func=SimpleNamespace(address=ctypes.cast(callback, c_void_p).value),
        initial_point_func=start,
        user_data=np.array([array.ctypes.data for array in [*arrays, shapes]], np.uintp),
        shared_data={"what the addresses point to": (arrays, shapes, callback)},
        n_expanded=sum(value.size for value in at_centre),
        shape_info=(list(dims), None, [value.shape for value in at_centre]),
        dims={name: names for name, names in dims.items() if names},
        shared_var_keys=None,
        logp_func=None,
        expand_func=None,
        _n_dim=len(centre),
        _coords=coords,
        _shapes=None,
    )


def _vector_at(address: int, size: int) -> Floats:
    return np.frombuffer((ctypes.c_double * size).from_address(address))
