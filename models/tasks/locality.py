"""A quick first guess at which reads were local.

The guess never enters the posterior. It says which reads are alike enough to share a row of
sufficient statistics, and where the sampler should look.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from forerun.data.arrays import Floats, Ints
from forerun.models.tasks.gamma import log_density
from forerun.models.tasks.terms import local_share

ROUNDS = 25
PRIOR_READS = 3.0  # how strongly one run's mean is drawn to the mean of all runs


def guess_log_odds(reads: pd.DataFrame) -> Floats:
    """The log odds that each read was local, by EM on two Gamma components. Labels give ±∞."""
    rate, label = reads["rate"].to_numpy(), reads["local"].to_numpy()
    run = pd.factorize(reads["run"])[0]
    streamed = reads["streamed"].to_numpy(np.int64)
    share = 0.99 * local_share({k: reads[k].to_numpy() for k in ("machines", "replication")})
    known = ~np.isnan(label)
    if known.all():
        return np.where(label == 1, np.inf, -np.inf)

    # Starting with the fastest reads as the local ones settles which component is which.
    fastest = reads.groupby(["run", "streamed"])["rate"].rank(pct=True).to_numpy() <= share / 0.99
    odds = np.where(fastest, 30.0, -30.0)
    for _ in range(ROUNDS):
        local = np.where(known, label, expit(odds))
        fits = [_component(rate, weight, run, streamed) for weight in (local, 1 - local)]
        odds = logit(share) + fits[0] - fits[1]
    return np.where(known, np.where(label == 1, np.inf, -np.inf), odds)


def _component(rate: Floats, weight: Floats, run: Ints, streamed: Ints) -> Floats:
    """Each read's log density under a Gamma fitted with these weights."""
    # A component with no members yet starts broad and slow, as the remote one would be.
    mean = np.full_like(rate, (weight @ rate + 0.01 * rate.max()) / (weight.sum() + 0.01))
    for group in (streamed, run):
        total = np.bincount(group, weight * rate / mean) + PRIOR_READS
        mean *= (total / (np.bincount(group, weight) + PRIOR_READS))[group]
    ratio = rate / mean
    gap = (weight @ (ratio - 1 - np.log(ratio)) + 0.1 * PRIOR_READS) / (weight.sum() + PRIOR_READS)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)  # Minka's estimate
    return log_density(shape, np.log(mean), rate)
