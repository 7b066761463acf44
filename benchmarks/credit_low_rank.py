"""The low-rank isotropic GP against the exact one: its answers at 300 rows, its speed at 750."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from common import fastest, figure, show
from credit_tables import draws, table
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from forerun.data.credit.classes import THREE_BANDS
from forerun.inference.credit.fitting import draw_posterior
from forerun.inference.credit.posterior import as_latent, probabilities
from forerun.inference.sampling.nuts import Sampler
from forerun.models.credit.contrasts import contrast_matrix
from forerun.models.credit.inputs import Training
from forerun.models.credit.isotropic import JITTER, RANK, IsotropicBasis
from forerun.models.credit.model import band_model
from forerun.models.credit.priors import CreditPriors

SAMPLER = Sampler(draws=400, tune=150, chains=2)
CONTRASTS = contrast_matrix(3)


def isotropic(train):
    answers = train.drop(columns="band").astype(float)
    return Training.of(answers, train["band"].to_numpy(), THREE_BANDS, "isotropic")


def agreement(seed, train, test):
    full, priors = isotropic(train), CreditPriors()
    x_test = full.encoder.encode(test.astype(float))
    found = []
    for training in (full, full._replace(basis=IsotropicBasis.build(full.basis.x, RANK))):
        idata = draw_posterior(
            band_model(training, priors), training, priors, "nuts", SAMPLER, seed
        )
        latent = as_latent(idata["posterior"].to_dataset(), training.basis, CONTRASTS)
        found.append((probabilities(training.basis, latent, x_test), latent.log_length_scale))
    (exact, exact_length), (low, low_length) = found
    shift = abs(low_length.mean() - exact_length.mean()) / exact_length.std()
    return {"gap": np.abs(low - exact).mean(), "shift": shift}


def cholesky_graph(x, band):
    """The exact model as it is usually written, with a factorisation in every gradient."""
    squared = cdist(x, x, "sqeuclidean") / (x**2).sum(axis=1).mean()
    with pm.Model() as model:
        kernel = pt.exp(-squared / 2 / pt.exp(2 * pm.Normal("log_length_scale")))
        kernel = kernel - kernel.mean(axis=0) - kernel.mean(axis=1)[:, None] + kernel.mean()
        lower = pt.linalg.cholesky(kernel / pt.diagonal(kernel).mean() + JITTER * np.eye(len(x)))
        f = lower @ pm.Normal("weights", shape=(len(x), 2)) * pm.LogNormal("scales", shape=2)
        logits = (f + pm.Normal("intercept", shape=2)) @ CONTRASTS
        pm.Potential("bands", pt.special.log_softmax(logits, axis=1)[np.arange(len(x)), band].sum())
    return model


def gradient(model):
    function, point = model.compile_dlogp(), model.initial_point()
    return lambda: [function(point) for _ in range(3)]


def main():
    for name in ("nfwbs", "spi"):
        found = pd.DataFrame([agreement(*draw) for draw in draws(table(name), 300)])
        show(
            f"{name}, 300 rows",
            [
                figure("mean gap in probabilities", found["gap"].mean(), "{:.4f}", at_most=0.015),
                figure(
                    "shift in log length scale", found["shift"].mean(), "{:.2f} sd", at_most=0.5
                ),
                figure("  in the worst draw", found["shift"].max(), "{:.2f} sd"),
            ],
        )
    training = isotropic(next(draws(table("spi"), 750))[1])
    models = cholesky_graph(training.basis.x, training.band), band_model(training, CreditPriors())
    with threadpool_limits(1):
        exact, low = fastest([gradient(model) for model in models], repeats=10)
    show(
        "A gradient at 750 rows",
        [figure("faster than the exact model", exact / low, "{:.0f}×", at_least=50)],
    )


if __name__ == "__main__":
    main()
