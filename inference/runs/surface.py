"""The posterior of log time at any settings, worked out from a fit's draws without PyMC.

`Process` conditions one program's Gaussian process on its runs. `Surface` hands each row of
settings to the process of its program.
"""

import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats, Ints
from forerun.inference.fits.draws import flatten, select
from forerun.inference.parallel import batches
from forerun.inference.runs.stored import stored_constants, stored_runs
from forerun.models.runs import process
from forerun.models.runs.observations import group_runs
from forerun.models.runs.process import RunParameters
from forerun.models.runs.ranges import Inputs, Ranges, category_levels

MAX_DRAWS = 250
# Each draw of the covariance needs a point × point matrix. With more points than this, draws of
# the curve take turns with fewer draws of the covariance, which so many runs have pinned down.
MAX_POINTS_FOR_ALL_KERNELS = 100
MIN_REPEATS, NOISY_FACTOR = 5, 2.0  # for a setting's noise factor to carry over to its new runs
BATCH_VALUES = 500_000  # in a temporary array


def row_keys(x: Floats) -> list[bytes]:
    """Keys that are equal for equal rows of encoded settings."""
    return list(map(bytes, np.ascontiguousarray(x + 0.0)))  # adding 0 turns −0 into 0


class Moments(NamedTuple):
    """Of the log time for a unit of volume, as draw × row. `variance` leaves out the `noise`."""

    mean: Floats
    variance: Floats
    noise: Floats  # the variance of one run


class Observed(NamedTuple):
    """What a process is conditioned on. `y` and `noise_scale` are draw × point."""

    x: Floats
    y: Floats  # a timeout is raised from its limit by its `excess`
    noise_scale: Floats  # the point's variance over that of one usual run

    def take(self, points: Ints, draws: slice = slice(None)) -> "Observed":
        return Observed(self.x[points], self.y[draws, points], self.noise_scale[draws, points])


class Surface:
    """The GP's posterior of log time, under evenly spaced draws of its parameters.

    The draws are shuffled, so that the first few of them are a fair sample too. `points` are those
    that the sampler saw. The fit of a long table is conditioned on all its runs, unless
    `sampled_only`.
    """

    def __init__(
        self, idata: xr.DataTree, max_draws: int = MAX_DRAWS, *, sampled_only: bool = False
    ):
        self.runs, self.space, self.resource = stored_runs(idata)
        self.constants = stored_constants(idata)
        of_run = idata["runs"]["point"].to_numpy()
        self.points = points = group_runs(self.runs, self.space, self.resource, of_run)
        self.ranges = Ranges.of(points)

        self._posterior = idata["posterior"].to_dataset()
        total = self._posterior.sizes["chain"] * self._posterior.sizes["draw"]
        self.size = min(max_draws, total)
        spaced = np.linspace(0, total - 1, self.size).astype(np.int64)
        self.draw_indices: Ints = np.random.default_rng(0).permutation(spaced)

        if "cells" in idata.children and not sampled_only:
            x, *columns = (idata["cells"][name].to_numpy() for name in Observed._fields)
            self.observed = Observed(x, *(np.tile(c, (self.size, 1)) for c in columns))
        else:
            y = np.tile(points.y, (self.size, 1))
            y[:, points.censored] += self.draws("excess")
            index = points.factor_index
            factor = np.where(index < 0, 1, self.draws("noise_factor")[:, index])
            self.observed = Observed(points.x, y, factor / points.count)
        self._processes: dict[int, Process] = {}

    def inputs(self, x: Floats) -> Inputs:
        return self.ranges.inputs(x, clipped=bool(self.constants.gp_is_flat_beyond_runs))

    def draws(self, name: str) -> Floats:
        """Of one variable. One that the model left out for having no entries has none here."""
        if name not in self._posterior:
            return np.zeros((self.size, 0))
        return flatten(self._posterior[name])[self.draw_indices]

    def parameters(self, program: int) -> RunParameters:
        """A program that no run had takes those of each of the others in turn."""
        if not self.space.by:
            return self._parameters
        count, draws = len(self.space.programs), np.arange(self.size)
        *by_program, length_scale = self._parameters
        which = program if program < count else draws % count
        chosen = (values[draws, which] if values.size else values for values in by_program)
        return RunParameters._make([*chosen, length_scale])

    @cached_property
    def _parameters(self) -> RunParameters:
        prefix = "program_" if self.space.by else ""
        by_program = [self.draws(prefix + name) for name in RunParameters._fields[:-1]]
        return RunParameters._make([*by_program, self.draws("length_scale")])

    def shared_effects(self, x: Floats) -> Floats:
        """The categories' effects that all programs share, as draw × row."""
        total = np.zeros((self.size, len(x)))
        for position, axis in enumerate(self.space.axes):
            if len(x) and self.space.by and axis.levels and axis.name != self.space.by:
                codes, rows = np.unique(x[:, position].astype(int), return_inverse=True)
                total += np.column_stack([self._effect(position, code) for code in codes])[:, rows]
        return total

    def _effect(self, position: int, code: int) -> Floats:
        axis = self.space.axes[position]
        if code < len(axis.levels):
            return self._effects[f"{axis.name}={axis.levels[code]}"]
        rng = np.random.default_rng([zlib.crc32(axis.name.encode()), code])
        return rng.normal(0, self.draws("effect_sd"))

    @cached_property
    def _effects(self) -> dict[str, Floats]:
        return dict(zip(category_levels(self.space), self.draws("effect").T, strict=True))

    def moments(self, x: Floats, count: int | None = None) -> Moments:
        """At encoded settings, for the first `count` draws or for all."""
        count = min(count or self.size, self.size)
        found = np.empty((3, count, len(x)))
        for each, rows in self._by_program(x):
            found[:, :, rows] = each.moments(x[rows], count)
        for row, key in enumerate(row_keys(x) if self._noisy_settings else ()):
            if key in self._noisy_settings:
                found[2, :, row] *= self._noisy_settings[key][:count]
        return Moments(*found)

    @cached_property
    def _noisy_settings(self) -> dict[bytes, Floats]:
        """The noise factors of settings whose many repeats scatter more than the others' do."""
        factor = self.draws("noise_factor")
        noisy = (self.points.count >= MIN_REPEATS) & (np.median(factor, axis=0) > NOISY_FACTOR)
        return dict(zip(row_keys(self.points.x[noisy]), factor[:, noisy].T, strict=True))

    def prior_moments(self, x: Floats) -> tuple[Floats, Floats]:
        """The mean before conditioning on the runs, and the variance of one run's noise."""
        found = np.empty((2, self.size, len(x)))
        for each, rows in self._by_program(x):
            found[:, :, rows] = each.prior_moments(x[rows], self.inputs(x[rows]), self.size)
        return found[0], found[1]

    def left_out(self) -> Moments:
        """At each point, given the other points. The parameters still depend on all of them."""
        found = np.empty((3, *self.observed.y.shape))
        for each, rows in self._by_program(self.observed.x):
            found[:, :, rows] = each.left_out()
        return Moments(*found)

    def covariance(self, a: Floats, b: Floats) -> Floats:
        """Between two sets of encoded settings, as draw × a × b."""
        return self._within_programs(Process.covariance, a, b)

    def prior_covariance(self, a: Floats, b: Floats) -> Floats:
        """The same, before conditioning on the runs."""
        return self._within_programs(Process.prior_covariance, a, b)

    def _within_programs(
        self, covariance: Callable[["Process", Floats, Floats], Floats], a: Floats, b: Floats
    ) -> Floats:
        found = np.zeros((self.size, len(a), len(b)))
        for each, rows in self._by_program(a):
            columns = np.flatnonzero(self.space.program(b) == each.program)
            found[:, rows[:, None], columns] = covariance(each, a[rows], b[columns])
        return found

    def _by_program(self, x: Floats) -> Iterator[tuple["Process", Ints]]:
        programs = self.space.program(x)
        for program, rows in pd.Series(programs).groupby(programs).indices.items():
            program = int(str(program))
            if program not in self._processes:
                points = np.flatnonzero(self.space.program(self.observed.x) == program)
                self._processes[program] = Process(self, program, points)
            yield self._processes[program], np.asarray(rows)


class Process:
    """One program's GP, conditioned on some of the surface's points, under some of its draws.

    With K the covariance of the points, L its Cholesky factor and r their residuals:

        mean(x) = level + curve(x) + shared effects(x) + k(x, points) · K⁻¹r
        covariance(a, b) = k(a, b) − (L⁻¹k(points, a))ᵀ · L⁻¹k(points, b)

    Draw d uses the covariance of draw d modulo `kernels`.
    """

    def __init__(self, surface: Surface, program: int, points: Ints, draws: slice = slice(None)):
        self.surface, self.program, self.draw_slice = surface, program, draws
        self.params = select(surface.parameters(program), draws)
        self.observed = surface.observed.take(points, draws)
        self.inputs = surface.inputs(self.observed.x)
        self.size = len(self.params.noise)
        share = min(1, MAX_POINTS_FOR_ALL_KERNELS / max(len(points), 1)) ** 2
        self.kernels = int(np.ceil(share * self.size))
        self.level_variance = surface.constants.level_variance
        if not len(points):  # a new program may be as long or as short as any other
            self.level_variance += surface.ranges.level[:-1].var()

    def prior_moments(self, x: Floats, inputs: Inputs, count: int) -> tuple[Floats, Floats]:
        params = select(self.params, slice(count))
        curve = process.curve(params, inputs)
        mean = self.surface.ranges.level[self.program] + curve
        mean += self.surface.shared_effects(x)[self.draw_slice][:count]
        return mean, process.noise_variance(params, curve, self.surface.constants.min_noise)

    def moments(self, x: Floats, count: int) -> Moments:
        kernels, points = min(self.kernels, count), len(self.observed.x)
        inputs = self.surface.inputs(x)
        mean, noise = self.prior_moments(x, inputs, count)
        variance = np.empty((kernels, len(x)))
        variance[:] = self._kernel(inputs.x[:1], inputs.x[:1], kernels)[:, 0]
        variance += (self.surface.constants.extrapolation_sd * inputs.beyond) ** 2
        # As kernel × turn × point, so that each kernel meets all the draws that use it at once.
        alpha = np.resize(self._alpha[:count], (-(-count // kernels), kernels, points))
        for rows in batches(len(x), BATCH_VALUES // max(1, kernels * points)):
            cross = self._kernel(self.inputs.x, inputs.x[rows], kernels)
            correction = (alpha.swapaxes(0, 1) @ cross).swapaxes(0, 1)
            mean[:, rows] += correction.reshape(-1, cross.shape[-1])[:count]
            whitened = self._inverse_cholesky[:kernels] @ cross
            variance[:, rows] -= np.einsum("kpr,kpr->kr", whitened, whitened)
        return Moments(mean, np.maximum(variance, 0)[self._kernel_of_draw[:count]], noise)

    def left_out(self) -> Moments:
        inverse = self._inverse_cholesky
        precision = np.einsum("kij,kij->kj", inverse, inverse)  # the diagonal of K⁻¹
        variance = np.maximum(1 / precision - self._point_noise, 0)[self._kernel_of_draw]
        mean = self.observed.y - self._alpha / precision[self._kernel_of_draw]
        return Moments(mean, variance, self._at_points[1])

    def prior_covariance(self, a: Floats, b: Floats) -> Floats:
        of_a, of_b = map(self.surface.inputs, (a, b))
        beyond = self.surface.constants.extrapolation_sd**2 * np.outer(of_a.beyond, of_b.beyond)
        return self._kernel(of_a.x, of_b.x, self.kernels)[self._kernel_of_draw] + beyond

    def covariance(self, a: Floats, b: Floats) -> Floats:
        whitened_a, whitened_b = (
            self._inverse_cholesky @ self._kernel(self.inputs.x, inputs.x, self.kernels)
            for inputs in map(self.surface.inputs, (a, b))
        )
        return self.prior_covariance(a, b) - (whitened_a.mT @ whitened_b)[self._kernel_of_draw]

    def _kernel(self, a: Floats, b: Floats, count: int) -> Floats:
        space, params = self.surface.space, select(self.params, slice(count))
        is_category = space.is_category[~space.is_program]
        gaps = process.squared_gaps(a, b, is_category, self.surface.constants.category_gap)
        return process.covariance(params, gaps, is_category, self.level_variance)

    @cached_property
    def _kernel_of_draw(self) -> Ints:
        return np.arange(self.size) % self.kernels

    @cached_property
    def _at_points(self) -> tuple[Floats, Floats]:
        return self.prior_moments(self.observed.x, self.inputs, self.size)

    @cached_property
    def _point_noise(self) -> Floats:
        return (self._at_points[1] * self.observed.noise_scale)[: self.kernels] + process.JITTER

    @cached_property
    def _inverse_cholesky(self) -> Floats:
        """L⁻¹."""
        cov = self._kernel(self.inputs.x, self.inputs.x, self.kernels)
        cov += self._point_noise[:, None] * np.eye(len(self.inputs.x))
        return np.asarray(np.linalg.inv(np.linalg.cholesky(cov)), float)

    @cached_property
    def _alpha(self) -> Floats:
        """K⁻¹r, as draw × point."""
        residual = self.observed.y - self._at_points[0]
        turns = -(-self.size // self.kernels)
        by_kernel = np.resize(residual, (turns, self.kernels, residual.shape[1])).swapaxes(0, 1)
        alpha = (by_kernel @ self._inverse_cholesky.mT @ self._inverse_cholesky).swapaxes(0, 1)
        return np.asarray(alpha.reshape(turns * self.kernels, -1)[: self.size])
