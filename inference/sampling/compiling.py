"""A PyMC model in the form that nutpie samples, compiled once for each form of model.

`nutpie.compile_pymc_model` wraps the graph in code that it compiles anew in every process,
which takes longer than most fits. PyTensor's own compiled functions are kept on disk, so
nutpie is handed those.
"""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
from nutpie.compiled_pyfunc import from_pyfunc
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs, rewrite_pregrad

from forerun.data.arrays import Floats


class _Functions:
    """The compiled functions of one form of model. They take the model's data as arguments."""

    def __init__(self, model: pm.Model):
        self.model = model
        self.start = make_initial_point_fn(model=model, return_transformed=True)
        self.names = [variable.name for variable in model.free_RVs + model.deterministics]
        values = model.replace_rvs_by_values([model[name] for name in self.names])
        outputs, point = join_nonshared_inputs(
            self.start(0), [rewrite_pregrad(model.logp()), *values], model.value_vars
        )
        self.density = pm.compile(
            [point], [outputs[0], pytensor.grad(outputs[0], point)], mode="NUMBA"
        )
        self.density.vm.jit_fn.targetoptions["nogil"] = True  # so that chains run side by side
        self.values = pm.compile([point], outputs[1:], mode="NUMBA", on_unused_input="ignore")


_known: dict[Hashable, _Functions] = {}


def for_nutpie(model: pm.Model) -> Any:
    """Models with the same name, variables and coordinates must differ only in their `pm.Data`."""
    form = (model.name, tuple(model.named_vars), tuple(model.coords.items()))
    if form not in _known:
        # With fast maths, freshly compiled code can round differently from the copy kept on disk.
        with (
            warnings.catch_warnings(action="ignore"),
            pytensor.config.change_flags(numba__fastmath=False),
        ):
            _known[form] = _Functions(model)
    functions = _known[form]
    for variable in model.data_vars:
        functions.model[variable.name].set_value(variable.get_value())
    start = functions.start(0)
    centre = np.concatenate([np.ravel(start[value.name]) for value in functions.model.value_vars])
    density, values = _bind(functions.density), _bind(functions.values)

    def log_density(point: Floats) -> tuple[float, Floats]:
        value, gradient = density(point)
        return float(value), gradient

    def expand(point: Floats) -> dict[str, Floats]:
        return {
            name: np.array(x, float) for name, x in zip(functions.names, values(point), strict=True)
        }

    with warnings.catch_warnings(action="ignore"):
        log_density(centre)
        shapes = [value.shape for value in expand(centre).values()]
    return from_pyfunc(
        len(centre),
        lambda: log_density,
        lambda *seeds: expand,
        [np.dtype(float)] * len(shapes),
        shapes,
        functions.names,
        coords={name: pd.Index(labels) for name, labels in model.coords.items()},
        dims={name: list(dims) for name, dims in model.named_vars_to_dims.items()},
        make_initial_point_fn=lambda seed: (
            centre + np.random.default_rng(seed).uniform(-1, 1, len(centre))
        ),
    )


def _bind(function: Any) -> Any:
    """The compiled code behind a PyTensor function, with its present data."""
    code, data = function.vm.jit_fn, [shared.get_value() for shared in function.get_shared()]
    return lambda point: code(np.array(point), *data)
