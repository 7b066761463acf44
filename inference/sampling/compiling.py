"""A PyMC model in the form that nutpie samples, compiled once for each structure of graph.

`nutpie.compile_pymc_model` does this job, but compiles anew in every process, which takes longer
than most fits. Here the data and the priors' numbers are arguments of the compiled code, and the
code is kept on disk. PyTensor's way of naming an entry in Numba's cache is not public. It is used
here alone, and pyproject.toml bounds PyTensor's version for its sake.
"""

import hashlib
import warnings
import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import Mode, get_mode
from pytensor.graph import Constant, ancestors, graph_replace
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.tensor import TensorConstant
from pytensor.tensor.sharedvar import TensorSharedVariable
from threadpoolctl import ThreadpoolController

import forerun.models
from forerun.data.arrays import Floats, Ints
from forerun.inference.sampling import c_interface
from forerun.models.caches import tolerate_full_disk
from forerun.models.priors import Tensor

tolerate_full_disk()

# Checks that shapes agree would be a quarter of a graph, and the builders' shapes do. The two
# rewrites that are left out would work out again an inverse that is needed anyway.
MODE = get_mode("NUMBA").including("local_remove_all_assert")
MODE = MODE.excluding("inv_to_solve", "transpose_of_inv")
VALUES_SOURCE = "def values(inputs): return graph(*inputs)"


def for_nutpie(model: pm.Model, initial: Mapping[str, float]) -> Any:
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
        compiled = _compile(model, centre, arrays)
    thread_pools = ThreadpoolController()

    def start_chain(seed: int) -> Floats:
        # nutpie calls this in the chain's thread. OpenMP and MKL keep a limit for each thread.
        thread_pools.limit(limits=1)
        return centre + np.random.default_rng(seed).uniform(-1, 1, len(centre))

    dims = {name: list(model.named_vars_to_dims.get(name, ())) for name in _recorded(model)}
    return c_interface.nutpie_model(
        density=compiled.density,
        arrays=arrays,
        values=lambda point: compiled.values((point, *arrays)),
        start=start_chain,
        centre=centre,
        dims=dims,
        coords={dim: pd.Index(model.coords[dim]) for names in dims.values() for dim in names},
    )


def _recorded(model: pm.Model) -> list[str]:
    return [variable.name for variable in model.free_RVs + model.deterministics]


def _start(model: pm.Model, initial: Mapping[str, float]) -> tuple[Floats, Ints]:
    """The initial point as one vector, and each variable's start, end and shape within it."""
    expressions = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        return_transformed=True,
    )
    values = pm.draw(expressions, random_seed=0, mode=Mode("py", None))
    pieces = [
        np.full_like(value, initial[variable.name]) if variable.name in initial else value
        for variable, value in zip(model.value_vars, values, strict=True)
    ]
    ends = np.cumsum([0, *(piece.size for piece in pieces)])
    layout = np.column_stack([ends[:-1], ends[1:], c_interface.padded_shapes(pieces)])
    return np.concatenate(pieces, axis=None, dtype=float), layout


class _Compiled(NamedTuple):
    density: Any  # the log density and its gradient
    values: Any  # those of the free variables and the Deterministics


# A learning loop or a cross-validation fits one graph many times.
_compiled: dict[str, _Compiled] = {}


def _compile(model: pm.Model, point: Floats, arrays: list[Any]) -> _Compiled:
    """The functions of a point, its layout and the `_arguments`. Those given show their types."""
    is_opaque = any(getattr(variable.tag, "is_opaque", False) for variable in model.free_RVs)
    structure = None if is_opaque else _structure(model)
    if structure in _compiled:
        return _compiled[structure]
    graphs = cache(lambda: _graphs(model))

    def load_or_compile(name: str, source: str, jit: Callable[..., Any], signature: Any) -> Any:
        # `graph` is left undefined at first. Rewriting it takes many seconds, and Numba looks for
        # it only if the compiled code is not on disk.
        scope = {"__name__": __name__, "carray": numba.carray, "np": np}
        function = compile_numba_function_src(source, name, scope, cache_key=structure)
        jitted = jit(signature, cache=bool(structure) and pytensor.config.numba__cache)
        try:
            return jitted(function)
        except numba.TypingError:
            from pytensor.link.numba.dispatch import numba_funcify

            rewritten = pm.compile(*graphs()[name], mode=MODE, on_unused_input="ignore")
            scope["graph"] = numba_funcify(rewritten.maker.fgraph)
            return jitted(function)

    density = c_interface.density_source(arrays)
    compiled = _Compiled(
        load_or_compile("log_density", density, numba.cfunc, c_interface.DENSITY_TYPE),
        load_or_compile("values", VALUES_SOURCE, numba.njit, (numba.typeof((point, *arrays)),)),
    )
    if structure:
        _compiled[structure] = compiled
    return compiled


def _graphs(original: pm.Model) -> dict[str, tuple[list[Tensor], list[Tensor]]]:
    """The inputs and outputs of the two functions."""
    # PyMC would fold the priors' numbers into the log density if they stayed constants.
    names, (graph, _) = _arguments(original), fgraph_from_model(original)
    numbers = [v for v in ancestors(graph.outputs) if isinstance(v, Constant) and v.name in names]
    graph.replace_all(
        [(v, pytensor.shared(v.data, v.name, shape=v.type.shape)) for v in numbers],
        import_missing=True,
    )
    model = model_from_fgraph(graph, mutate_fgraph=True)
    placeholders = {name: argument.type(name) for name, argument in names.items()}
    replacements = {
        v: placeholders[v.name] if v.name in names else TensorConstant(v.type, _value(v))
        for v in _variables(model)
        if isinstance(v, TensorSharedVariable)
    }

    # NUTS sees one vector, and the variables are its pieces.
    point, layout = pt.dvector("point"), pt.lmatrix("layout")
    free = [model.rvs_to_values[model[variable.name]] for variable in original.free_RVs]
    for i, value in enumerate(free):
        start, end, *shape = (layout[i, j] for j in range(2 + value.ndim))
        piece = point[start:end].reshape(shape) if value.ndim else point[start]
        replacements[value] = value.type.filter_variable(piece)
    logp = rewrite_pregrad(model.logp())
    gradient = pt.concatenate([g.ravel() for g in pytensor.grad(logp, free)])
    values = model.replace_rvs_by_values([model[name] for name in _recorded(original)])
    inputs = [point, layout, *placeholders.values()]
    return {
        name: (inputs, graph_replace(outputs, replacements, strict=False))
        for name, outputs in [("log_density", [logp, gradient]), ("values", values)]
    }


def _variables(model: pm.Model) -> list[Tensor]:
    observed = [model.rvs_to_values[variable] for variable in model.observed_RVs]
    return list(ancestors([*model.named_vars.values(), *observed]))


def _arguments(model: pm.Model) -> dict[str, Tensor]:
    """The model's data, the lengths of its dimensions and its priors' numbers, by name.

    Numbers without a name of their own are compiled in.
    """
    held = [v for v in _variables(model) if isinstance(v, TensorSharedVariable | TensorConstant)]
    uses = Counter(variable.name for variable in held)
    return {v.name: v for v in held if v.name and uses[v.name] == 1}


def _value(held: Tensor) -> Any:
    value = held.data if isinstance(held, Constant) else held.get_value(borrow=True)
    return np.array(value, held.dtype, order="C")


def _structure(model: pm.Model) -> str:
    """A digest of everything about the graph but the values of its arguments."""
    variables, arguments = _variables(model), _arguments(model)
    position = {variable: i for i, variable in enumerate(variables)}

    def describe(variable: Tensor) -> object:
        if variable.owner:
            return str(variable.owner.op), *(position[v] for v in variable.owner.inputs)
        if variable.name in arguments:
            return None
        if isinstance(variable, TensorSharedVariable | TensorConstant):
            return str(_value(variable).tolist())
        return str(variable.data) if isinstance(variable, Constant) else None

    graph = [(variable.name, str(variable.type), describe(variable)) for variable in variables]
    names = [*model.named_vars, *(value.name for value in model.value_vars)]  # with transforms
    return hashlib.sha256(repr([names, graph, _code()]).encode()).hexdigest()


@cache
def _code() -> object:
    """What else decides the compiled functions, such as the log densities of our distributions."""
    sources = [Path(__file__), Path(c_interface.__file__)]
    sources += sorted(Path(forerun.models.__file__).parent.rglob("*.py"))
    versions = [version(name) for name in ("pymc", "pytensor", "numba")]
    return [zlib.crc32(source.read_bytes()) for source in sources], versions
