"""Other ways to forecast whole runs, from log settings and one-hot categories."""

import warnings

import numpy as np
import pandas as pd
from scipy import optimize, stats
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.linear_model import RidgeCV


def encode(train, test):
    both = pd.get_dummies(pd.concat([train, test]))
    x = both.apply(lambda c: c.astype(float) if c.dtype == bool else np.log(c)).to_numpy()
    mean, sd = x[: len(train)].mean(axis=0), x[: len(train)].std(axis=0)
    return np.split((x - mean) / np.where(sd > 1e-9, sd, 1), [len(train)])


def likeliest_gp(train, seconds, test, restarts=2):
    """The mean and standard deviation from scikit-learn's GP, fitted by maximum likelihood."""
    x, new = encode(train, test)
    matern = kernels.Matern(np.full(x.shape[1], 3.0), (0.1, 1e3), nu=1.5)
    kernel = kernels.ConstantKernel() * matern + kernels.WhiteKernel(0.01, (1e-5, 1))
    model = GaussianProcessRegressor(
        kernel, normalize_y=True, n_restarts_optimizer=restarts, random_state=0
    )
    with warnings.catch_warnings(action="ignore"):
        return model.fit(x, np.log(seconds)).predict(new, return_std=True)


def log_linear(train, seconds, test):
    """With a slight ridge, since some settings move together."""
    x, new = encode(train, test)
    return RidgeCV(np.logspace(-3, 1, 9)).fit(x, np.log(seconds)).predict(new)


def boosting(train, seconds, test):
    x, new = encode(train, test)
    return GradientBoostingRegressor(random_state=0).fit(x, np.log(seconds)).predict(new)


def ernest(machines, seconds, new):
    """Seconds from Ernest's terms (Venkataraman et al. 2016), by non-negative least squares."""

    def terms(m):
        return np.column_stack([np.ones(len(m)), 1 / m, np.log(m), m])

    return terms(new) @ optimize.nnls(terms(machines), seconds)[0]


def expected_improvement(mean, sd, best):
    z = (best - mean) / sd
    return sd * (z * stats.norm.cdf(z) + stats.norm.pdf(z))
