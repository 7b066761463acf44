"""A PyMC model in the form that nutpie samples, compiled once for each structure of graph.

`nutpie.compile_pymc_model` does this job, but compiles anew in every process, which takes longer
than most fits. Here the data and the priors' numbers are arguments of the compiled code, and the
code is kept on disk. That needs two things which are not public: the fields of nutpie's compiled
model, and PyTensor's way of naming an entry in Numba's cache. They are used here alone, and
pyproject.toml bounds both libraries' versions for their sake.
"""

import ctypes
import hashlib
import warnings
import zlib
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.initial_point import make_initial_point_expression
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import get_mode
from pytensor.graph import Constant, ancestors, graph_replace
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.tensor import TensorConstant
from pytensor.tensor.sharedvar import TensorSharedVariable
from threadpoolctl import ThreadpoolController

import forerun.models
from forerun.data.arrays import Floats, Ints
from forerun.models.caches import tolerate_full_disk
from forerun.models.priors import Tensor, numpy_value

tolerate_full_disk()

# Checks that shapes agree would be a quarter of a graph, and the builders' shapes do. The two
# rewrites that are left out would work out again an inverse that is needed anyway.
MODE = get_mode("NUMBA").including("local_remove_all_assert")
MODE = MODE.excluding("inv_to_solve", "transpose_of_inv")

# nutpie calls this as a C function, so that its chains never wait for Python's lock. `data` has
# the address of each array, and then that of their shapes. A result of 1 counts as a divergence.
DENSITY = """
def log_density(size, point, gradient, value, data):
    shape = carray(data[{count}], ({count}, {ndim}), np.int64)
    arguments = carray(point, size), {arrays}
    try:
        logp, slopes = graph(*arguments)
    except Exception:  # a step so wild that a matrix overflowed
        return 1
    value[0] = logp.item()
    for i in range(size):
        gradient[i] = slopes[i]
    return 0 if np.isfinite(value[0] + slopes.sum()) else 1
"""
DENSITY_TYPE = types.int64(
    types.int64, *[types.CPointer(types.double)] * 3, types.CPointer(types.voidptr)
)
VALUES = "def values(arguments): return graph(*arguments)"
RECORD_TYPE = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_size_t] * 2, *[ctypes.c_void_p] * 3)


def for_nutpie(model: pm.Model, initial: Mapping[str, float]) -> CompiledPyMCModel:
    """The model, compiled unless one has been that differs from it only in `_arguments`.

    Chains start around PyMC's initial point, but for the value variables named in `initial`.
    """
    centre, layout = _start(model, initial)
    arrays = [layout, *map(_value, _arguments(model).values())]
    # With fast maths, freshly compiled code can round differently from the copy kept on disk.
    with (
        warnings.catch_warnings(action="ignore"),
        pytensor.config.change_flags(numba__fastmath=False),
    ):
        compiled = _compile(model, (centre, *arrays))
        first = compiled.values((centre, *arrays))
    names = [variable.name for variable in model.free_RVs + model.deterministics]
    shapes = _shapes(arrays)

    @RECORD_TYPE
    def record(size: int, count: int, point: int, draw: int, _: int) -> int:
        values = compiled.values((_vector_at(point, size), *arrays))
        np.concatenate(values, axis=None, out=_vector_at(draw, count))
        return 0

    thread_pools = ThreadpoolController()

    def start_chain(seed: int) -> Floats:
        # nutpie calls this in the chain's thread. OpenMP and MKL keep a limit for each thread.
        thread_pools.limit(limits=1)
        return centre + np.random.default_rng(seed).uniform(-1, 1, len(centre))

    dims = {name: list(model.named_vars_to_dims.get(name, ())) for name in names}
    return CompiledPyMCModel(
        compiled_logp_func=compiled.density,
        compiled_expand_func=SimpleNamespace(address=ctypes.cast(record, ctypes.c_void_p).value),
        initial_point_func=start_chain,
        user_data=np.array([array.ctypes.data for array in [*arrays, shapes]], np.uintp),
        shared_data={"kept alive": (arrays, shapes, record)},
        _n_dim=len(centre),
        n_expanded=sum(value.size for value in first),
        shape_info=(names, None, [value.shape for value in first]),
        dims={name: its_dims for name, its_dims in dims.items() if its_dims},
        _coords={dim: pd.Index(model.coords[dim]) for name in names for dim in dims[name]},
        **dict.fromkeys(["shared_var_keys", "logp_func", "expand_func", "_shapes"]),
    )


def _vector_at(address: int, size: int) -> Floats:
    return np.frombuffer((ctypes.c_double * size).from_address(address))


def _start(model: pm.Model, initial: Mapping[str, float]) -> tuple[Floats, Ints]:
    """The initial point as one vector, and each variable's start, end and shape within it."""
    expressions = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    pieces = [
        np.full_like(piece, initial[value.name]) if value.name in initial else piece
        for value, piece in zip(model.value_vars, numpy_value(expressions), strict=True)
    ]
    ends = np.cumsum([0, *(piece.size for piece in pieces)])
    layout = np.column_stack([ends[:-1], ends[1:], _shapes(pieces)])
    return np.concatenate(pieces, axis=None, dtype=float), layout


def _shapes(arrays: list[Any]) -> Ints:
    """A row for each array, padded with zeros."""
    ndim = max(array.ndim for array in arrays)
    return np.array([array.shape + (0,) * (ndim - array.ndim) for array in arrays], np.int64)


class _Compiled(NamedTuple):
    density: Any  # the log density and its gradient
    values: Any  # those of the free variables and the Deterministics


# A learning loop or a cross-validation fits one graph many times.
_compiled: dict[str, _Compiled] = {}


def _compile(model: pm.Model, arguments: tuple[Any, ...]) -> _Compiled:
    """`arguments` are a point, its layout and the values of the model's `_arguments`."""
    is_opaque = any(getattr(variable.tag, "is_opaque", False) for variable in model.free_RVs)
    structure = None if is_opaque else _structure(model)
    if structure in _compiled:
        return _compiled[structure]
    graphs = cache(lambda: _graphs(model))

    def load_or_compile(source: str, name: str, jit: Callable[..., Any], signature: Any) -> Any:
        scope = {"__name__": __name__, "carray": numba.carray, "np": np}
        function = compile_numba_function_src(source, name, scope, cache_key=structure)
        jitted = jit(signature, cache=bool(structure) and pytensor.config.numba__cache)
        try:
            return jitted(function)
        except numba.TypingError:  # it is not on disk, so `graph` is needed, which takes seconds
            from pytensor.link.numba.dispatch import numba_funcify

            rewritten = pm.compile(*graphs()[name], mode=MODE, on_unused_input="ignore")
            scope["graph"] = numba_funcify(rewritten.maker.fgraph)
            return jitted(function)

    arrays = list(arguments[1:])
    views = [
        f"carray(data[{i}], ({''.join(f'shape[{i}, {j}],' for j in range(a.ndim))}), np.{a.dtype})"
        for i, a in enumerate(arrays)
    ]
    count, ndim = _shapes(arrays).shape
    density = DENSITY.format(count=count, ndim=ndim, arrays=", ".join(views))
    compiled = _Compiled(
        load_or_compile(density, "log_density", numba.cfunc, DENSITY_TYPE),
        load_or_compile(VALUES, "values", numba.njit, (numba.typeof(arguments),)),
    )
    return _compiled.setdefault(structure, compiled) if structure else compiled


def _graphs(original: pm.Model) -> dict[str, tuple[list[Tensor], list[Tensor]]]:
    """The inputs and outputs of the two functions."""
    graph, _ = fgraph_from_model(original)
    numbers = [v for v in ancestors(graph.outputs) if isinstance(v, TensorConstant) and v.name]
    graph.replace_all(
        [(v, pytensor.shared(v.data, v.name, shape=v.type.shape)) for v in numbers],
        import_missing=True,
    )
    model = model_from_fgraph(graph, mutate_fgraph=True)
    shared = _arguments(model)
    arguments = {shared[name]: shared[name].type(name) for name in _arguments(original)}

    # NUTS sees one vector, and the variables are its pieces.
    point, layout = pt.dvector("point"), pt.lmatrix("layout")
    pieces = {}
    for i, variable in enumerate(original.free_RVs):
        value = model.rvs_to_values[model[variable.name]]
        start, end, *shape = (layout[i, j] for j in range(2 + value.ndim))
        piece = point[start:end].reshape(shape) if value.ndim else point[start]
        pieces[value] = value.type.filter_variable(piece)
    logp = rewrite_pregrad(model.logp())
    gradient = pt.concatenate([g.ravel() for g in pytensor.grad(logp, list(pieces))])
    recorded = [model[variable.name] for variable in original.free_RVs + original.deterministics]
    outputs = {"log_density": [logp, gradient], "values": model.replace_rvs_by_values(recorded)}
    inputs = [point, layout, *arguments.values()]
    return {
        name: (inputs, graph_replace(tensors, pieces | arguments, strict=False))
        for name, tensors in outputs.items()
    }


def _value(argument: Tensor) -> Any:
    value = argument.data if isinstance(argument, Constant) else argument.get_value(borrow=True)
    return np.array(value, argument.dtype, order="C")


def _variables(model: pm.Model) -> list[Tensor]:
    observed = [model.rvs_to_values[variable] for variable in model.observed_RVs]
    return list(ancestors([*model.named_vars.values(), *observed]))


def _is_argument(variable: Tensor) -> bool:
    return isinstance(variable, TensorSharedVariable | TensorConstant) and bool(variable.name)


def _arguments(model: pm.Model) -> dict[str, Tensor]:
    """The model's data, the lengths of its dimensions and its priors' numbers, by name."""
    return {variable.name: variable for variable in _variables(model) if _is_argument(variable)}


def _structure(model: pm.Model) -> str:
    """A digest of everything about the graph but the values of its arguments."""
    variables = _variables(model)
    position = {variable: i for i, variable in enumerate(variables)}

    def describe(variable: Tensor) -> object:
        if variable.owner:
            return str(variable.owner.op), *(position[v] for v in variable.owner.inputs)
        if isinstance(variable, Constant) and not _is_argument(variable):
            return str(np.asarray(variable.data).tolist())
        return None

    graph = [(variable.name, str(variable.type), describe(variable)) for variable in variables]
    return hashlib.sha256(repr([list(model.named_vars), graph, _code()]).encode()).hexdigest()


@cache
def _code() -> object:
    """What else decides the compiled functions, such as the log densities of our distributions."""
    sources = [Path(__file__), *sorted(Path(forerun.models.__file__).parent.rglob("*.py"))]
    versions = [version(name) for name in ("pymc", "pytensor", "numba")]
    return [zlib.crc32(source.read_bytes()) for source in sources], versions
