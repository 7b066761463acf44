"""Posterior draws of each part's rate, at any settings."""

from functools import cached_property, lru_cache

import numpy as np
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.tasks.parts import Part
from forerun.data.tasks.trace import SETTINGS
from forerun.inference.fits.trees import flatten
from forerun.inference.seeds import stream
from forerun.inference.tasks.draws import parameters, select
from forerun.inference.tasks.stored_events import stored_runs
from forerun.models import kernels
from forerun.models.tasks import terms


class Rates:
    """A task fit's draws, shuffled so that the first few stand for all.

    A setting's own misfit is drawn from a stream named after the setting. So repeats of a job
    share it, plans on one cluster share the cluster's part, and no forecast depends on which
    others were asked for.
    """

    def __init__(self, trace: xr.DataTree, seed: int):
        effects, constants = trace["effects"].to_dataset(), trace["constant_data"].to_dataset()
        posterior = trace["posterior"].to_dataset().sel(draw=effects["draw"])
        self.seed = seed
        self.size = effects.sizes["chain"] * effects.sizes["draw"]
        self.order = order = stream(seed, "order").permutation(self.size)

        def draws(array: xr.DataArray) -> Floats:
            return flatten(array)[order]

        def coefficients(listed: tuple[terms.Term, ...]) -> Floats:
            return draws(posterior["coefficient"].sel(term=[term.name for term in listed]))

        self.p = select(parameters(posterior), order)
        self.trend, self.knot = coefficients(terms.TREND), draws(posterior["knot"])
        self.task_spread = draws(posterior["task_spread"])
        self.disturbance = draws(posterior["disturbance"])
        self.run_scale = draws(effects["run_scale"])
        self.surface = draws(effects["surface"])
        self.setting_effect = draws(effects["setting_effect"])
        self.run_rate = draws(effects["run_rate"])
        self.nodes: Floats = constants["nodes"].to_numpy()
        self.runs = stored_runs(trace)
        self.centre = terms.with_volumes(
            dict(zip(SETTINGS, constants["centre"].to_numpy(), strict=True))
        )
        self.load_measured = bool(constants["load_measured"])
        self._measured = dict(
            zip(
                self.runs.itertuples(index=False, name=None),
                constants["setting_of_run"].to_numpy(),
                strict=True,
            )
        )
        self._noise = lru_cache(maxsize=512)(self._named_noise)
        self._gp = lru_cache(maxsize=2048)(self._conditional)

    def log_rate(self, settings: terms.Settings, count: int) -> Floats:
        """The log rate at no load, before run noise, as draw × part × row.

        The rows are the task shapes of one job, and share the misfit of the first.
        """
        values = np.stack(np.broadcast_arrays(*(settings[name] for name in SETTINGS)), axis=-1)
        own = tuple(int(value) for value in np.ceil(values[0]))
        total = self.regression(settings, count)
        for part in Part:
            inputs = terms.gp_inputs(part, settings)
            names = terms.COMPUTE_INPUTS if part == Part.compute else terms.CLUSTER_INPUTS
            noise = self._noise(count, "gp", *(own[SETTINGS.index(name)] for name in names))[
                :, part
            ]
            for row, point in enumerate(inputs):
                mean, sd = self._gp(part, tuple(point), count)
                total[:, part, row] += mean + sd * noise
        if own in self._measured:
            effect = self.setting_effect[:count, :, self._measured[own]]
        else:
            effect = self.p.setting_sd[:count] * self._noise(count, "setting", *own)
        return total + effect[:, :, None]

    def run_noise(self, count: int) -> Floats:
        """One new run's noise in units of `run_sd`, as draw × part. All jobs share it."""
        scale = stream(self.seed, "disturbed").lognormal(0, self.disturbance[:count])
        return scale[:, None] * self._noise(count, "run")

    def regression(self, settings: terms.Settings, count: int) -> Floats:
        """The trend and slopes alone, as draw × part × row."""
        slopes = terms.design(terms.SLOPES, settings, self.centre)
        trend = terms.trend_by_part(self.trend[:count], self.knot[:count], settings, self.centre)
        return trend + terms.sum_by_part(self.p.slope[:count], slopes, terms.SLOPES)

    def _named_noise(self, count: int, *name: str | int) -> Floats:
        return stream(self.seed, *name).standard_normal((count, len(Part)))

    def _conditional(
        self, part: Part, point: tuple[float, ...], count: int
    ) -> tuple[Floats, Floats]:
        """The mean and standard deviation of a part's GP at one point, given its nodes."""
        r = self.p.r[:count] if part == Part.compute else terms.CLUSTER_R[None]
        inverse = self._inverse_factors[part == Part.compute][:count]
        nodes = self.nodes[part, :, : len(point)]
        reach = (inverse @ kernels.squared_exponential(nodes, np.array([point]), r))[..., 0]
        left = np.maximum(1 - (reach**2).sum(axis=-1), 0)
        mean = (reach * self._whitened[:count, part]).sum(axis=-1)
        return mean, self.p.amplitude[:count, part] * np.sqrt(left)

    @cached_property
    def _inverse_factors(self) -> tuple[Floats, Floats]:
        """The inverse Cholesky factors over the cluster nodes, and over the compute nodes."""

        def inverse(nodes: Floats, r: Floats) -> Floats:
            return np.linalg.inv(kernels.factor(kernels.squared_exponential(nodes, nodes, r)))

        cluster = self.nodes[Part.write, :, : len(terms.CLUSTER_R)]
        return inverse(cluster, terms.CLUSTER_R[None]), inverse(self.nodes[Part.compute], self.p.r)

    @cached_property
    def _whitened(self) -> Floats:
        by_part = [
            self._inverse_factors[p == Part.compute] @ self.surface[:, p, :, None] for p in Part
        ]
        return np.stack(by_part, axis=1)[..., 0]
