"""A stored task fit read back as arrays, and draws of each part's rate at any settings.

Arrays have one row for each draw. Nothing here needs PyMC, so forecasts start quickly.
"""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.tasks.noise import EventNoise
from forerun.data.tasks.parts import Part
from forerun.data.tasks.reader import SETTINGS, SIZES
from forerun.inference.fits.draws import flatten, select
from forerun.inference.forecasts import run_name
from forerun.inference.seeds import stream
from forerun.models import kernels
from forerun.models.tasks import terms

GP_GROUPS: list[tuple[list[Part], tuple[str, ...]]] = [
    ([Part.compute], terms.COMPUTE_INPUTS),
    ([part for part in Part if part != Part.compute], terms.CLUSTER_INPUTS),
]


class TaskParameters(NamedTuple):
    """The parameters that all runs share."""

    shape: Floats
    stall: Floats
    stall_delay: Floats
    stall_shape: Floats
    contention: Floats
    core_sharing: Floats
    run_sd: Floats
    setting_sd: Floats
    amplitude: Floats
    r: Floats
    miss: Floats
    colocation: Floats
    slope: Floats

    def noise(self, part: Any) -> EventNoise:
        """Of the events of these parts, as draw × part."""
        fields = self.shape, self.stall, self.stall_delay, self.stall_shape
        return EventNoise(*(values[:, np.atleast_1d(part)] for values in fields))


def parameters(posterior: xr.Dataset, stall_shape: Any) -> TaskParameters:
    """As draw × part, draw × input for `r`, draw × term for `slope` and draw × 1 for a scalar."""
    names = [
        "shape",
        "stall",
        "stall_delay",
        "contention",
        "run_sd",
        "setting_sd",
        "amplitude",
        "r",
    ]
    vectors = {name: flatten(posterior[name]) for name in names}
    scalars = {n: flatten(posterior[n])[:, None] for n in ("core_sharing", "miss", "colocation")}
    return TaskParameters(
        **vectors,
        **scalars,
        stall_shape=np.broadcast_to(stall_shape, vectors["shape"].shape),
        slope=coefficients(posterior, terms.SLOPES),
    )


def coefficients(posterior: xr.Dataset, chosen: tuple[terms.Term, ...]) -> Floats:
    """As draw × term. A term that the fit was made without has a coefficient of 0."""
    stored = posterior["coefficient"]
    if unknown := set(stored.indexes["term"]) - {term.name for term in terms.ALL}:
        raise InputError(
            f"This fit has the regression term {min(unknown)!r}, which this forerun does not "
            "know. Open it with the forerun that made it."
        )
    return flatten(stored.reindex(term=[term.name for term in chosen], fill_value=0.0))


def stored_runs(idata: xr.DataTree) -> pd.DataFrame:
    """The settings of each measured run."""
    runs = idata["constant_data"]["run_settings"].sel(name=list(SETTINGS))
    return pd.DataFrame(runs.to_numpy(), columns=list(SETTINGS)).astype(
        dict.fromkeys(SIZES, np.int64)
    )


def stored_centre(idata: xr.DataTree) -> dict[str, Any]:
    """The settings at which the fit centred its regressors."""
    centre = idata["constant_data"].to_dataset()["centre"]
    return terms.with_volumes({name: float(centre.sel(name=name)) for name in SETTINGS})


class TaskPosterior:
    """A task fit's draws, shuffled so that the first few are a random sample of them all.

    A setting's misfit is drawn from a random stream named after the setting. So repeats of a job
    share it, plans on one cluster share that cluster's GP value, and no forecast depends on which
    others were asked for.
    """

    def __init__(self, idata: xr.DataTree, seed: int):
        effects, constants = idata["effects"].to_dataset(), idata["constant_data"].to_dataset()
        posterior = idata["posterior"].to_dataset().sel(draw=effects["draw"])
        self.seed = seed
        self.size = effects.sizes["chain"] * effects.sizes["draw"]
        self.order = order = stream(seed, "order").permutation(self.size)

        def draws(array: xr.DataArray) -> Floats:
            return flatten(array)[order]

        self.parameters = select(parameters(posterior, constants["stall_shape"]), order)
        self.trend = coefficients(posterior, terms.TREND)[order]
        self.knot = draws(posterior["knot"])
        self.task_spread = draws(posterior["task_spread"])
        self.disturbance = draws(posterior["disturbance"])
        self.run_scale = draws(effects["run_scale"])
        self.surface = draws(effects["surface"])
        self.setting_effect = draws(effects["setting_effect"])
        self.run_rate = draws(effects["run_rate"])
        self.nodes: Floats = constants["nodes"].to_numpy()
        self.runs = stored_runs(idata)
        self.centre = stored_centre(idata)
        self.cluster_r: Floats = constants["cluster_r"].to_numpy()
        self.jitter, self.max_run_scale = (float(constants[n]) for n in ("jitter", "max_run_scale"))
        self.load_measured = bool(constants["load_measured"])
        self.tail_power = float(constants["tail_power"])
        self.load_by_resource = bool(constants["load_by_resource"])
        measured = map(tuple, _keys(self.runs).tolist())
        self._measured = dict(zip(measured, constants["setting_of_run"].to_numpy(), strict=True))
        self._noise = lru_cache(maxsize=512)(self._draw_noise)

    def log_rate(self, settings: terms.Settings, count: int, main: Ints) -> Floats:
        """The log rate at no load and for dense tiles, before run noise, as draw × part × row.

        Rows are task shapes. Each shares the misfit of the row that `main` names for it.
        """
        keys, total = _keys(settings)[main], self.regression(settings, count)
        for parts, names in GP_GROUPS:
            points, point = np.unique(
                terms.gp_inputs(parts[0], settings), axis=0, return_inverse=True
            )
            inputs = keys[:, [SETTINGS.index(name) for name in names]]
            distinct_keys, key_of_row = np.unique(inputs, axis=0, return_inverse=True)
            noise = np.stack(
                [self._noise(count, "gp", *key) for key in distinct_keys.tolist()], axis=-1
            )
            mean, sd = self.surface_at(parts, points, count)
            total[:, parts] += mean[..., point] + sd[..., point] * noise[:, parts][..., key_of_row]
        distinct_keys, key_of_row = np.unique(keys, axis=0, return_inverse=True)
        effects = [self._setting_effect(tuple(key), count) for key in distinct_keys.tolist()]
        return total + np.stack(effects, axis=-1)[..., key_of_row]

    def run_noise(self, count: int, run: int = 0) -> Floats:
        """One new run's noise in units of `run_sd`, as draw × part. All jobs share it."""
        name = run_name(run)
        disturbed = stream(self.seed, "disturbed", *name).normal(0, self.disturbance[:count])
        scale: Floats = np.exp(terms.log_run_scale(disturbed, self.max_run_scale))
        return scale[:, None] * self._noise(count, "run", *name)

    def regression(self, settings: terms.Settings, count: int) -> Floats:
        """The trend and slopes alone, as draw × part × row."""
        slopes = terms.design(terms.SLOPES, settings, self.centre)
        trend = terms.trend_by_part(self.trend[:count], self.knot[:count], settings, self.centre)
        return trend + terms.sum_by_part(self.parameters.slope[:count], slopes, terms.SLOPES)

    def _draw_noise(self, count: int, *name: str | int) -> Floats:
        return stream(self.seed, *name).standard_normal((count, len(Part)))

    def _setting_effect(self, setting: tuple[int, ...], count: int) -> Floats:
        """The posterior of a measured setting's misfit, or a new draw for any other setting."""
        if setting in self._measured:
            return self.setting_effect[:count, :, self._measured[setting]]
        return self.parameters.setting_sd[:count] * self._noise(count, "setting", *setting)

    def surface_at(self, parts: list[Part], points: Floats, count: int) -> tuple[Floats, Floats]:
        """The conditional mean and sd, as draw × part × point, of GPs that share their nodes."""
        is_compute = parts == [Part.compute]
        r = self.parameters.r[:count] if is_compute else self.cluster_r[None]
        nodes = self.nodes[parts[0], :, : points.shape[1]]
        inverse = self._inverse_factors[is_compute][:count]
        projection = inverse @ kernels.squared_exponential(nodes, points, r)
        unexplained = np.maximum(1 - (projection**2).sum(axis=1, keepdims=True), 0)
        sd = self.parameters.amplitude[:count, parts, None] * np.sqrt(unexplained)
        return self._whitened[:count, parts] @ projection, sd

    @cached_property
    def _inverse_factors(self) -> tuple[Floats, Floats]:
        """The inverse Cholesky factors over the cluster nodes, and over the compute nodes."""

        def inverse(nodes: Floats, r: Floats) -> Floats:
            return np.linalg.inv(np.linalg.cholesky(kernels.correlation(nodes, r, self.jitter)))

        cluster = self.nodes[Part.write, :, : len(self.cluster_r)]
        return inverse(cluster, self.cluster_r[None]), inverse(
            self.nodes[Part.compute], self.parameters.r
        )

    @cached_property
    def _whitened(self) -> Floats:
        """The GPs' values at their nodes, times those inverse factors."""
        by_part = [
            self._inverse_factors[p == Part.compute] @ self.surface[:, p, :, None] for p in Part
        ]
        return np.stack(by_part, axis=1)[..., 0]


def _keys(settings: terms.Settings) -> Ints:
    """Whole numbers that name each row's settings."""
    columns = [settings[name] * (1 if name in SIZES else 1e9) for name in SETTINGS]
    return np.ceil(np.stack(np.broadcast_arrays(*columns), axis=-1)).astype(np.int64)
