"""Making a fit of any family: by sampling its models, or from draws that a user made."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from forerun.data.arguments import checks_arguments
from forerun.data.errors import InputError
from forerun.family import Family
from forerun.fit import Fit
from forerun.inference.sampling.nuts import Sampler, sample_stats
from forerun.inference.sampling.predictive import evaluate
from forerun.inference.seeds import choose_seed
from forerun.models.priors import numpy_value
from forerun.records import checked

if TYPE_CHECKING:
    import pymc as pm

UNVERIFIED = (
    "The draws carry none of the model's 'observed_data', so it could not be checked that they "
    "were made from its data."
)
UNCHECKED = (
    "The draws carry no 'sample_stats', so their convergence is not checked. An approximation such "
    "as ADVI usually gives intervals that are too narrow."
)


def fit_family(
    family: Family[Any], sampler: Sampler, seed: int | None, progress: bool, /, **arguments: Any
) -> Fit:
    """Read, build, sample and finish. `arguments` are those of the family's `read`."""
    seed = choose_seed(seed)
    inputs = family.read(**arguments)
    sampled = {
        name: (model, family.draw(inputs, model, sampler, seed, progress))
        for name, model in family.build(inputs).items()
    }
    return Fit(checked(family.finish(inputs, sampled, asdict(sampler), seed)))


@dataclass(frozen=True)
class _Origin:
    """Where a builder's model came from, and what it held when it was returned."""

    family: Family[Any]
    inputs: Any
    name: str
    free: tuple[str, ...]
    dims: Mapping[str, tuple[str, ...]]  # of the free variables and the Deterministics
    data: Mapping[str, Any]


def family_model(family: Family[Any], /, **arguments: Any) -> "pm.Model":
    """Read and build a family's model for a user to sample, and mark it for `from_draws`.

    The mark goes on the model's data, since their tags survive `model.copy()` and `pm.do`.
    """
    inputs = family.read(**arguments)
    (name, model), *others = family.build(inputs).items()
    if others:
        raise InputError(
            f"The data have several machine types ({name}, {', '.join(dict(others))}), and each "
            "has a model of its own. Pass the rows of one."
        )
    names = [variable.name for variable in model.free_RVs + model.deterministics]
    dims = {name: tuple(model.named_vars_to_dims.get(name, ())) for name in names}
    free = tuple(variable.name for variable in model.free_RVs)
    origin = _Origin(family, inputs, name, free, dims, _data(model))
    for variable in model.data_vars:
        variable.tag.forerun_origin = origin
    return model


@checks_arguments
def from_draws(model: "pm.Model", draws: xr.DataTree, *, seed: int | None = None) -> Fit:
    """The `Fit` for draws that you made yourself, from a model that a forerun builder returned.

    The model may be a copy, may have variables added, and may have variables fixed or replaced by
    `pm.do`. Its data must be the builder's. The draws may come from any sampler or approximation.
    """
    origin, seed = _origin(model), choose_seed(seed)
    if not isinstance(draws, xr.DataTree) or "posterior" not in draws.children:
        raise InputError(
            f"The draws need a 'posterior' group with {', '.join(origin.free)}, as pm.sample "
            "returns. For an approximation, pass approximation.sample()."
        )
    data = _data(model)
    _check_model(model, data, origin)
    posterior = draws["posterior"].to_dataset()
    _check_posterior(model, posterior)
    aliases = origin.family.observed_aliases(origin.inputs)
    notes = [] if _check_data(model, draws, {**data, **aliases}) else [UNVERIFIED]

    # What an intervention fixed is in the model, and not among the draws.
    free = [variable.name for variable in model.free_RVs]
    changed = [n for n in origin.dims if n in data or (n in origin.free and n not in free)]
    derived = {name: model[name] for name in origin.dims if name not in free}
    for name, values in evaluate(model, derived, posterior).items():
        if name in changed and name in posterior and not _same(posterior[name], values, 1e-4):
            raise InputError(
                f"The draws are not from this model: it sets {name!r}, and they have other values "
                "of it. Sample the model after changing it."
            )
        dims = origin.dims[str(name)] or values.dims[2:]
        labels = {dim: list(model.coords[dim]) for dim in dims if dim in model.coords}
        posterior[name] = xr.DataArray(values.to_numpy(), dims=("chain", "draw", *dims))
        posterior = posterior.assign_coords(labels)
    if changed:
        notes.append(f"The model was changed to set {', '.join(changed)}, in place of its prior.")
    if added := [name for name in free if name not in origin.dims]:
        notes.append(
            f"The model has the extra variables {', '.join(added)}. The fit keeps their draws, "
            "but its forecasts and checks use only the builder's variables."
        )

    if sample_stats(draws) is None:
        notes.append(UNCHECKED)

    completed = draws.copy()
    completed["posterior"] = posterior
    sizes = {"draws": posterior.sizes["draw"], "chains": posterior.sizes["chain"]}
    record = origin.family.finish(origin.inputs, {origin.name: (model, completed)}, sizes, seed)
    for idata in record.idatas.values():
        log_prior = idata.children.get("log_prior", xr.DataTree())
        for name, density in log_prior.data_vars.items():
            if not np.isfinite(density).all():
                raise InputError(
                    f"The draws are not from this model: its prior rules out some of {name!r}."
                )
    return Fit(checked(replace(record, notes=(*record.notes, *notes))))


def _origin(model: "pm.Model") -> _Origin:
    for variable in getattr(model, "data_vars", ()):
        if isinstance(origin := getattr(variable.tag, "forerun_origin", None), _Origin):
            return origin
    raise InputError(
        "The model must be one that a forerun builder, such as task_model, returned, or a copy of "
        "one. For a model of your own, forerun.aggregate turns task times into job times."
    )


def _data(model: "pm.Model") -> dict[str, Any]:
    """The values of the model's data and of its observed variables."""
    tensors = {variable.name: variable for variable in model.data_vars}
    tensors |= {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    return dict(zip(tensors, numpy_value(list(tensors.values())), strict=True))


def _same(a: Any, b: Any, tolerance: float = 1e-6) -> bool:
    return bool(a.shape == b.shape and np.allclose(a, b, tolerance, atol=0, equal_nan=True))


def _check_model(model: "pm.Model", data: Mapping[str, Any], origin: _Origin) -> None:
    for name, values in origin.data.items():
        if name not in data or not _same(data[name], values):
            raise InputError(
                f"The model's data {name!r} are not those that its builder gave it, and the fit "
                "would describe the builder's. To fit other data, call the builder on them."
            )
    for name, dims in origin.dims.items():
        if name not in model.named_vars:
            raise InputError(f"The model has lost its variable {name!r}, which the fit needs.")
        if name in data and dims:
            shape = tuple(len(model.coords[dim]) for dim in dims)
            if data[name].shape != shape:
                raise InputError(
                    f"The model sets {name!r} to values of shape {data[name].shape}, expected "
                    f"{shape}, along {', '.join(dims)}."
                )


def _check_posterior(model: "pm.Model", posterior: xr.Dataset) -> None:
    if missing := [variable.name for variable in model.free_RVs if variable.name not in posterior]:
        raise InputError(
            "The draws are not from this model, or are not complete: their 'posterior' lacks "
            f"{', '.join(missing)}."
        )
    if not posterior.sizes.get("chain") or not posterior.sizes.get("draw"):
        raise InputError("The draws' 'posterior' needs the dimensions 'chain' and 'draw'.")
    for name in (variable.name for variable in model.free_RVs):
        if not np.isfinite(posterior[name]).all():
            raise InputError(f"The draws of {name!r} have values that are missing or infinite.")
        for dim in model.named_vars_to_dims.get(name, ()):
            labels = model.coords.get(dim)
            if labels is not None and list(labels) != list(posterior[name].indexes.get(dim, ())):
                raise InputError(
                    f"The draws were made from other data: their {name!r} has other labels along "
                    f"{dim!r} ({posterior[name].sizes.get(dim, 0)}, and the model {len(labels)})."
                )


def _check_data(model: "pm.Model", draws: xr.DataTree, data: Mapping[str, Any]) -> bool:
    """Refuse draws that record other data than the model's. False if they record no observation."""
    compared = set()
    for group in ("observed_data", "constant_data"):
        stored = draws[group].data_vars if group in draws.children else {}
        for name in data.keys() & set(stored):
            values, expected = stored[name], data[name]
            if group == "observed_data" and values.ndim == expected.ndim == 1:
                # A fit keeps a subsample, labelled by the positions of its rows.
                rows = values[values.dims[0]].to_numpy()
                if rows.dtype.kind == "i" and len(rows) < len(expected) > rows.max(initial=0):
                    expected = expected[rows]
            if not _same(np.squeeze(values.to_numpy()), np.squeeze(expected)):
                raise InputError(
                    f"The draws were made from other data: their {name!r} is not the model's. "
                    "Pass the model that was sampled."
                )
            compared.add(name)
    observed = {model.rvs_to_values[rv].name for rv in model.observed_RVs}
    design = {variable.name for variable in model.data_vars} - observed
    return bool(compared - design)
