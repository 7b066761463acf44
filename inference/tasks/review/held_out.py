"""Leaving out whole runs, which measures forecasts at new settings."""

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.tasks.parts import Part
from forerun.inference.fits.trees import select
from forerun.inference.tasks.review.fitted import Fitted
from forerun.models import kernels
from forerun.models.tasks import terms

MOST_RUNS = 300
DRAWS = 20


def compute_errors(fitted: Fitted) -> tuple[Floats, Floats]:
    """Each run's log compute rate less its forecast from the other runs, and that forecast's sd.

    Given the sampled parameters the runs are jointly Normal, so this has a closed form.
    """
    model, part = fitted.model.thinned(DRAWS), Part.compute
    events = fitted.events[fitted.events["part"] == part]
    events = events[events["run"].isin(events["run"].unique()[:MOST_RUNS])]
    run, index, count = np.unique(events["run"], return_inverse=True, return_counts=True)
    settings = terms.with_volumes({name: x.to_numpy()[run] for name, x in model.runs.items()})  # type: ignore[misc]
    same = np.equal.outer(*[model.runs.groupby(list(model.runs)).ngroup().to_numpy()[run]] * 2)
    inputs = terms.gp_inputs(part, settings)
    trend = terms.design(terms.TREND, settings, model.centre) * terms.of_part(terms.TREND)[part]
    trend *= [term.prior_sd for term in terms.TREND]
    ratios = events["seconds"].to_numpy() * np.exp(-model.log_mean(events, part))

    scale = np.median(fitted.rates.run_scale[:, run], axis=0)

    errors, variances = [], []
    for i in range(len(ratios)):
        p = select(model.p, i)
        seen = model.run_rate[i, part, run] + np.log(np.bincount(index, ratios[i]) / count)
        precision = np.linalg.inv(
            trend @ trend.T
            + p.amplitude[part] ** 2 * kernels.squared_exponential(inputs, inputs, p.r)
            + p.setting_sd[part] ** 2 * same
            + np.diag((p.run_sd[part] * scale) ** 2 + 1 / (p.shape[part] * count))
        )
        errors.append(precision @ (seen - seen.mean()) / precision.diagonal())
        # A run that is left out has not shown whether it was disturbed.
        variances.append(1 / precision.diagonal() + p.run_sd[part] ** 2 * (1 - scale**2))
    return np.mean(errors, axis=0), np.sqrt(np.mean(variances, axis=0) + np.var(errors, axis=0))
