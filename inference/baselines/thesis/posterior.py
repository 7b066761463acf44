"""A fit of the thesis's model read back as arrays, and each part's mean rate at any settings."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.inference.fits.draws import flatten
from forerun.inference.seeds import stream
from forerun.inference.tasks.posterior import stored_runs
from forerun.models import kernels
from forerun.models.thesis import terms

MAX_KERNEL_VALUES = 20_000_000  # over all draws


class ThesisPosterior:
    """A fit's draws, shuffled so that the first few are a random sample of them all.

    Results are draw × row. Errors are Normal, so a rate may be negative.
    """

    def __init__(self, idata: xr.DataTree, seed: int):
        posterior, constants = idata["posterior"].to_dataset(), idata["constant_data"]
        self.idata, self.runs, self.init = idata, stored_runs(idata), float(constants["init"])
        self.inputs, self.centre, self.repeats, self.compute_means = (
            constants[name].to_numpy() for name in ("inputs", "centre", "repeats", "compute_mean")
        )
        order = stream(seed, "order").permutation(posterior["knot"].size)
        order = order[: MAX_KERNEL_VALUES // len(self.inputs) ** 2]
        self.size = len(order)

        def draws(name: str, **where: Any) -> Floats:
            values: Floats = flatten(posterior[name].sel(where))[order]
            return values

        self.coefficients = {p: draws("coefficient", term=terms.names(p)) for p in terms.PARTS}
        self.sigma = {part: draws("sigma", part=part) for part in terms.PARTS}
        self.amplitude, self.r, self.knot = draws("amplitude"), draws("r"), draws("knot")

    def transfer(self, part: str, machines: Any, streamed: Any, count: int) -> Floats:
        """The mean rate of a read or a write, under the first `count` draws."""
        rows = terms.transfer_rows(part, machines, streamed, self.knot[:count, None])
        rates: Floats = np.sum(rows * self.coefficients[part][:count, None], axis=-1)
        return rates

    def compute(self, settings: terms.Settings, count: int) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the GP, given each draw and the measured rates."""
        points = terms.log_inputs(settings) - self.centre
        correlation = kernels.squared_exponential(self.inputs, points, self.r[:count])
        whitened = self._whitener[:count] @ correlation
        trend = self.coefficients["compute"][:count] @ terms.compute_rows(points).T
        unexplained = np.maximum(1 - np.sum(whitened**2, axis=1), 0)
        mean = trend + np.sum(whitened * self._residuals[:count], axis=1)
        return mean, self.amplitude[:count, None] * np.sqrt(unexplained)

    def cells(self, part: str) -> pd.DataFrame:
        """The `count` and mean `rate` of a part's events, by run and streaming."""
        stored = self.idata["cells"].data_vars
        cells = pd.DataFrame({name: values.to_numpy() for name, values in stored.items()})
        return cells[cells["part"] == terms.PARTS.index(part)].join(self.runs, on="run")

    def at_cells(self, part: str, count: int) -> Floats:
        """The mean rate at the settings of each of the part's `cells`."""
        cells = self.cells(part)
        if part == "compute":
            return self.compute(cells, count)[0]
        return self.transfer(
            part, cells["machines"].to_numpy(), cells["streamed"].to_numpy(), count
        )

    @cached_property
    def _whitener(self) -> Floats:
        """For each draw, the inverse root of the unscaled covariance of the measured means."""
        # Times that never vary leave both scales at zero, and then any nugget will do.
        sigma, spread = self.sigma["compute"], self.amplitude
        nugget = np.divide(sigma, spread, out=np.ones(self.size), where=spread > 0) ** 2
        fixed = np.allclose(nugget, nugget[0], atol=0) and (self.r == self.r[0]).all()
        some = slice(1 if fixed else None)
        covariance = kernels.squared_exponential(self.inputs, self.inputs, self.r[some])
        covariance += nugget[some, None, None] * np.diag(1 / self.repeats)
        return np.linalg.inv(np.linalg.cholesky(covariance))

    @cached_property
    def _residuals(self) -> Floats:
        trend = self.coefficients["compute"] @ terms.compute_rows(self.inputs).T
        whitened: Floats = self._whitener @ (self.compute_means - trend)[..., None]
        return whitened
