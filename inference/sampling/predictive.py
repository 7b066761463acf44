"""The groups that ArviZ expects beside a posterior, worked out from the model's own graph.

PyMC's functions for these compile the graph and then call it once for each draw. For the few
hundred observations that a fit keeps, it is much quicker to vectorise the graph over the draws
and let NumPy evaluate it.
"""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from forerun.data.arrays import Ints
from forerun.inference.fits.draws import PRIOR_DRAWS, flatten
from forerun.inference.parallel import batches
from forerun.models.priors import Tensor

if TYPE_CHECKING:
    import pymc as pm

BATCH_DRAWS = 250  # evaluated at once, which bounds the memory
SUBSAMPLE_NOTE = (
    "These are {kept:,} of {total:,} observations. Each value also carries an equal share of the "
    "others' log likelihood, centred over the draws, so that their sum varies as the whole does. "
    "Fit.log_likelihood() gives every observation's exact value."
)


def evaluate(
    model: "pm.Model",
    outputs: Mapping[str, Tensor],
    draws: xr.Dataset,
    rng: np.random.Generator | None = None,
    *,
    inputs: Iterable[Tensor] = (),
) -> xr.Dataset:
    """Tensors of the model's graph at each draw, with the dimensions of the model's namesakes.

    The free variables that `draws` holds take its values, and so do any named tensors in `inputs`.
    Any other random variable is drawn anew for each draw, from `rng`.
    """
    sizes = draws.sizes["chain"], draws.sizes["draw"]
    given = [variable for variable in [*model.free_RVs, *inputs] if variable.name in draws]
    seed = None if rng is None else int(rng.integers(2**31))
    function, given = _vectorised(model, list(outputs.values()), given, seed)
    values = [flatten(draws[variable.name]).astype(variable.dtype) for variable in given]

    results: list[list[Any]] = [[] for _ in outputs]
    for batch in batches(sizes[0] * sizes[1], BATCH_DRAWS):
        count = len(range(sizes[0] * sizes[1])[batch])
        with np.errstate(all="ignore"):
            computed = function(count, *(array[batch] for array in values))
        for parts, output, result in zip(results, outputs.values(), computed, strict=True):
            shape = result.shape[result.ndim - output.ndim :]
            parts.append(np.broadcast_to(result, (count, *shape)))
    found = {
        name: _labelled(
            model, name, np.concatenate(parts).reshape(*sizes, *parts[0].shape[1:]), "chain", "draw"
        )
        for name, parts in zip(outputs, results, strict=True)
    }
    return xr.Dataset(found, {"chain": draws["chain"], "draw": draws["draw"]})


def _vectorised(
    model: "pm.Model", outputs: list[Tensor], given: list[Tensor], seed: int | None
) -> tuple[Any, list[Tensor]]:
    """The outputs as a function of many draws at once, and the `given` variables that it needs.

    The function takes the number of draws, and then an array of draws of each of those variables.
    """
    import pymc as pm
    import pytensor.tensor as pt
    from pymc.distributions.shape_utils import change_dist_size
    from pytensor.compile import Mode
    from pytensor.graph import ancestors, clone_replace, graph_replace, vectorize_graph
    from pytensor.graph.rewriting.basic import dfs_rewriter, node_rewriter
    from pytensor.graph.rewriting.utils import rewrite_graph
    from pytensor.raise_op import CheckAndRaise
    from pytensor.tensor.random.op import RandomVariable

    needed = set(ancestors(outputs, blockers=given))
    given = [variable for variable in given if variable in needed]
    batched = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in given}
    count, arguments = pt.lscalar("count"), list(batched.values())
    # A random variable that depends on no other would be drawn once and shared by all the draws.
    random = [variable for variable in model.basic_RVs if variable in needed - set(given)]
    for variable in random:
        if not set(ancestors(variable.owner.inputs)) & {*given, *random}:
            batched[variable] = change_dist_size(variable, [count], expand=True)

    # Neither checks of parameters, which the draws have passed already, nor a random variable's
    # explicit size can be vectorised.
    unchecked = node_rewriter([CheckAndRaise])(lambda _, node: node.inputs[:1])
    unsized = node_rewriter([RandomVariable])(_size_into_parameter)
    prepare = dfs_rewriter(unchecked, unsized, node_rewriter([pt.softplus])(_softplus_in_numpy))
    roots = {variable: variable.type() for variable in batched}
    graph = clone_replace(graph_replace(outputs, roots, strict=False))
    graph = rewrite_graph(graph, include=(), custom_rewrite=prepare)
    graph = vectorize_graph(graph, {roots[variable]: batched[variable] for variable in batched})
    options = {"mode": Mode("py", None), "on_unused_input": "ignore", "random_seed": seed}
    return pm.compile([count, *arguments], graph, **options), given


def _softplus_in_numpy(_: Any, node: Any) -> Any:
    """The same function from operations that NumPy has. PyTensor's own loops in Python."""
    import pytensor.tensor as pt

    (x,) = node.inputs
    return [pt.maximum(x, 0) + pt.log1p(pt.exp(-abs(x)))]


def _size_into_parameter(_: Any, node: Any) -> Any:
    """The same random variable with no size, which its first parameter is broadcast to."""
    import pytensor.tensor as pt

    rng, size, first, *others = node.inputs
    if not hasattr(size, "dtype"):
        return None
    zeros = pt.zeros([*size, *[1] * node.op.ndims_params[0]], first.dtype)
    return node.op.make_node(rng, None, first + zeros, *others).outputs


def prior_draws(model: "pm.Model", names: Iterable[str], rng: np.random.Generator) -> xr.Dataset:
    """One chain of draws of these variables from the prior. Observed ones may be among them."""
    blank = xr.Dataset(coords={"chain": [0], "draw": np.arange(PRIOR_DRAWS)})
    return evaluate(model, {name: model[name] for name in names}, blank, rng)


def posterior_predictive(
    model: "pm.Model", posterior: xr.Dataset, rng: np.random.Generator
) -> xr.Dataset:
    """New values of the observed variables, for each draw."""
    return evaluate(model, {rv.name: rv for rv in model.observed_RVs}, posterior, rng)


def log_densities(model: "pm.Model", names: Iterable[str], posterior: xr.Dataset) -> xr.Dataset:
    """The log prior of each free variable named, and the log likelihood of each observed one."""
    import pymc as pm
    from pytensor.graph import graph_replace

    data = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    densities = {}
    for name in names:
        variable = model[name]
        density = pm.logp(variable, data.get(variable, variable), warn_rvs=False)
        densities[name] = graph_replace(density, data, strict=False)
    return evaluate(model, densities, posterior).astype(np.float32)


def constant_data(model: "pm.Model", names: Iterable[str] | None = None) -> xr.Dataset:
    """The model's `pm.Data`: those named, or else all that its free variables depend on."""
    from pytensor.graph import ancestors

    if names is None:
        upstream = set(ancestors(model.free_RVs))
        names = [variable.name for variable in model.data_vars if variable in upstream]
    return xr.Dataset({name: _labelled(model, name, model[name].get_value()) for name in names})


def subsample(count: int, limit: int) -> Ints:
    """At most `limit` evenly spaced rows. Fits of the same data keep the same ones."""
    return np.unique(np.linspace(0, count - 1, min(count, limit), dtype=int))


def with_remainder(kept: xr.DataArray, total: xr.DataArray, count: int) -> xr.DataArray:
    """The log likelihood to store for a subsample, given the `total` over all `count` observations.

    `az.psense` sums the stored values, and would take a subsample for all the data. So the rest of
    the total is shared out among them. A share varies by a few hundredths over the draws, which
    leaves `az.loo` as it was.
    """
    (dim,) = set(kept.dims) - {"chain", "draw"}
    if kept.sizes[dim] == count:
        return kept.astype(np.float32)
    rest = total - kept.astype(float).sum([dim])
    stored = (kept + (rest - rest.mean()) / kept.sizes[dim]).astype(np.float32)
    return stored.assign_attrs(note=SUBSAMPLE_NOTE.format(kept=kept.sizes[dim], total=count))


def _labelled(model: "pm.Model", name: str, values: Any, *leading: str) -> xr.DataArray:
    ndim = values.ndim - len(leading)
    dims = list(model.named_vars_to_dims.get(name, ()))[:ndim]
    dims += [f"{name}_dim_{i}" for i in range(len(dims), ndim)]
    coords = {dim: np.array(model.coords[dim]) for dim in dims if model.coords.get(dim) is not None}
    return xr.DataArray(values, coords, (*leading, *dims))
