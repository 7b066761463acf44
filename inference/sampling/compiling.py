"""A PyMC model in the form that nutpie samples, compiled once for each structure of graph.

`nutpie.compile_pymc_model` wraps the graph in code that it compiles anew in every process, which
takes longer than most fits. PyTensor's own compiled functions are kept on disk, so nutpie is
handed those. That needs two things which are not public: nutpie's `from_pyfunc`, and the Numba
function behind a PyTensor function. They are used here alone, and pyproject.toml bounds both
libraries' versions for their sake.
"""

import ctypes
import hashlib
import pickle
import warnings
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import get_mode
from pytensor.graph import Constant, ancestors, graph_replace
from pytensor.tensor import TensorConstant
from pytensor.tensor.sharedvar import TensorSharedVariable
from threadpoolctl import ThreadpoolController

import forerun.models
from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.data.files import write_atomically
from forerun.models.caches import tolerate_full_disk
from forerun.models.priors import Tensor

tolerate_full_disk()

# Checks that shapes agree would be a quarter of a graph, and the builders' shapes do. The two
# rewrites that are left out would work out again an inverse that is needed anyway.
MODE = get_mode("NUMBA").including("local_remove_all_assert")
MODE = MODE.excluding("inv_to_solve", "transpose_of_inv")


class _Compiled:
    """The functions of one structure of graph. They take its `_arguments`, and any shapes."""

    def __init__(self, original: pm.Model):
        graph, _ = fgraph_from_model(original)
        numbers = [v for v in ancestors(graph.outputs) if isinstance(v, TensorConstant) and v.name]
        graph.replace_all(
            [(v, pytensor.shared(v.data, v.name, shape=v.type.shape)) for v in numbers],
            import_missing=True,
        )
        model = model_from_fgraph(graph, mutate_fgraph=True)
        self.arguments = _arguments(model)
        self.start = make_initial_point_fn(model=model, return_transformed=True)
        self.order = [value.name for value in model.value_vars]
        self.names = [variable.name for variable in model.free_RVs + model.deterministics]

        # NUTS sees one vector, and the variables are its pieces.
        point, layout = pt.dvector("point"), pt.lmatrix("layout")
        pieces = {}
        for i, value in enumerate(model.value_vars):
            start, end, *shape = (layout[i, j] for j in range(2 + value.ndim))
            piece = point[start:end].reshape(shape) if value.ndim else point[start]
            pieces[value] = value.type.filter_variable(piece)
        logp = rewrite_pregrad(model.logp())
        gradient = pt.concatenate([g.ravel() for g in pytensor.grad(logp, model.value_vars)])
        values = model.replace_rvs_by_values([model[name] for name in self.names])
        self.density, self.values = (
            pm.compile(
                [point, layout],
                graph_replace(outputs, pieces, strict=False),
                mode=MODE,
                on_unused_input="ignore",
            )
            for outputs in ([logp, gradient], values)
        )
        for variable in self.arguments.values():  # so that the cache holds nobody's data
            variable.set_value(np.zeros([n or 0 for n in variable.type.shape], variable.dtype))


# A learning loop or a cross-validation fits one graph many times.
_compiled: dict[str, _Compiled] = {}


def _compile(model: pm.Model) -> _Compiled:
    if any(getattr(variable.tag, "is_opaque", False) for variable in model.free_RVs):
        return _Compiled(model)
    structure = _structure(model)
    if structure in _compiled:
        return _compiled[structure]
    # PyTensor keeps machine code on disk, but not the rewritten graph, which takes seconds too.
    path = Path(pytensor.config.compiledir) / "forerun" / f"{structure}.pkl"
    try:
        _compiled[structure] = pickle.loads(path.read_bytes())
    except Exception:  # whatever is wrong with a cache, compiling mends it
        content = cloudpickle.dumps(_Compiled(model))
        with suppress(InputError):
            write_atomically(path, content)
        # A loaded graph runs in another order, for which Numba would compile a second time.
        _compiled[structure] = pickle.loads(content)
    return _compiled[structure]


def for_nutpie(model: pm.Model, initial: Mapping[str, float]) -> Any:
    """The model, compiled unless one has been that differs from it only in `_arguments`.

    Chains start around PyMC's initial point, but for the value variables named in `initial`.
    """
    # With fast maths, freshly compiled code can round differently from the copy kept on disk.
    with (
        warnings.catch_warnings(action="ignore"),
        pytensor.config.change_flags(numba__fastmath=False),
    ):
        compiled = _compile(model)
    compiled.density.vm.jit_fn.targetoptions["nogil"] = True  # so that chains run side by side
    for name, variable in _arguments(model).items():
        value = variable.data if isinstance(variable, Constant) else variable.get_value()
        compiled.arguments[name].set_value(np.array(value, order="C"))

    start = compiled.start(0)
    start |= {name: np.full_like(start[name], initial[name]) for name in start.keys() & initial}
    pieces = [start[name] for name in compiled.order]
    centre = np.concatenate([np.ravel(piece) for piece in pieces])
    layout = np.zeros((len(pieces), 2 + max(np.ndim(piece) for piece in pieces)), np.int64)
    for row, piece, end in zip(layout, pieces, np.cumsum([p.size for p in pieces]), strict=True):
        row[: 2 + piece.ndim] = end - piece.size, end, *piece.shape
    density, values = _bind(compiled.density, layout), _bind(compiled.values, layout)

    def log_density(point: Floats) -> tuple[float, Floats]:
        try:
            value, gradient = density(point)
        except np.linalg.LinAlgError:  # a step so wild that a matrix overflowed is a divergence
            return -np.inf, np.zeros_like(point)
        return float(value), gradient

    thread_pools = ThreadpoolController()

    def for_chain() -> Any:
        # nutpie calls this in the chain's thread. OpenMP and MKL keep a limit for each thread.
        thread_pools.limit(limits=1)
        # Python would make and free a state for this thread at every gradient, which takes longer
        # than a small model's gradient does. This keeps one.
        ctypes.pythonapi.PyGILState_Ensure()
        return log_density

    def expand(point: Floats) -> dict[str, Floats]:
        return {
            name: np.array(value, float)
            for name, value in zip(compiled.names, values(point), strict=True)
        }

    with warnings.catch_warnings(action="ignore"):
        log_density(centre)
        shapes = [value.shape for value in expand(centre).values()]
    dims = {name: list(model.named_vars_to_dims.get(name, ())) for name in compiled.names}
    return from_pyfunc(
        len(centre),
        for_chain,
        lambda *seeds: expand,
        [np.dtype(float)] * len(shapes),
        shapes,
        compiled.names,
        coords={dim: pd.Index(model.coords[dim]) for names in dims.values() for dim in names},
        dims={name: names for name, names in dims.items() if names},
        make_initial_point_fn=lambda seed: (
            centre + np.random.default_rng(seed).uniform(-1, 1, len(centre))
        ),
    )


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


def _bind(function: Any, layout: Any) -> Any:
    """The compiled code behind a PyTensor function, with its present arguments."""
    code, data = function.vm.jit_fn, [shared.get_value() for shared in function.get_shared()]
    return lambda point: code(np.array(point), layout, *data)
