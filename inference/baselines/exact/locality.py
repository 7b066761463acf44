"""Which reads were local: their prior probability [3.4] and the collapsed Gibbs sampler [3.8].

`bernoulli_error` bounds the error of taking reads as independent (the thesis's figure 3.6).
"""

from math import comb, hypot, lgamma, log

import numpy as np
from numpy.typing import ArrayLike

from forerun.data.arrays import Floats
from forerun.inference.baselines.exact import arguments

MISS = 0.01
PRIOR_WEIGHT = 1e-4
MAX_TASKS_PER_GROUP = 4  # that share one group of tiles

type Read = tuple[float, float, float]  # rate, streamed, cluster size


def local_chance(machines: ArrayLike, replication: ArrayLike, miss: float = MISS) -> Floats:
    """min(1, γ/N) · (1 − miss): [3.4], with a chance that a local copy is passed over."""
    sizes, copies, missed = arguments.columns(
        machines=arguments.counts("machines", machines),
        replication=arguments.counts("replication", replication),
        miss=arguments.probabilities("miss", miss),
    )
    chance: Floats = np.minimum(1, copies / sizes) * (1 - missed)
    return chance


def locality_gibbs(
    rates: ArrayLike,
    streamed: ArrayLike,
    machines: ArrayLike,
    replication: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    miss: float = MISS,
    sweeps: int = 150,
    warmup: int = 30,
    seed: int | np.random.Generator = 0,
) -> Floats:
    """Each read's probability of being local. `labels` are 1 if local, 0 if remote, NaN if unknown.

    Flat priors would make the mixture's posterior improper. So for each kind of read, with rates
    standardised, N divided by its largest value and w = `PRIOR_WEIGHT`,

        β ~ Normal(0, σ²/w),  σ² ~ w / χ²₁

    The chain starts with the fastest reads of each setting taken as local.
    """
    label = arguments.numbers("labels", np.nan if labels is None else labels)
    arguments.require("labels", label, np.isin(label, (0, 1)) | np.isnan(label), "0, 1 or NaN")
    rate, stream, size, copies, label = arguments.columns(
        rates=arguments.finite("rates", rates),
        streamed=arguments.flags("streamed", streamed),
        machines=arguments.counts("machines", machines),
        replication=arguments.counts("replication", replication),
        labels=label,
    )
    chance = local_chance(size, copies, miss)
    sweeps, warmup = arguments.count("sweeps", sweeps), arguments.count("warmup", warmup, minimum=0)

    result = np.where(np.isnan(label) & np.isin(chance, (0, 1)), chance, label)
    free = np.flatnonzero(np.isnan(result))
    if not free.size:
        return result
    is_local = result == 1
    is_local[free] = _fastest(rate, np.column_stack([stream, size, chance]))[free]
    as_remote = np.column_stack(
        [(rate - rate.mean()) / (rate.std() or 1), stream, size / size.max()]
    )
    as_local = as_remote * [1, 1, 0]
    prior_odds = np.log(chance[free] / (1 - chance[free]))
    reads = list(zip(as_local[free].tolist(), as_remote[free].tolist(), strict=True))

    rng, total = np.random.default_rng(seed), np.zeros(len(free))
    for sweep in range(warmup + sweeps):
        # Starting afresh in each sweep keeps the updates' rounding errors from building up.
        local, remote = _ReadRegression(as_local[is_local]), _ReadRegression(as_remote[~is_local])
        thresholds = rng.logistic(size=len(free)) - prior_odds
        evidence = _sweep(local, remote, reads, is_local[free].tolist(), thresholds.tolist())
        is_local[free] = evidence > thresholds
        if sweep >= warmup:
            total += np.exp(-np.logaddexp(0, -prior_odds - evidence))
    result[free] = total / sweeps
    return result


def _fastest(rates: Floats, settings: Floats) -> Floats:
    """1 for the fastest reads of each setting, whose last column is the share to take."""
    distinct, group = np.unique(settings, axis=0, return_inverse=True)
    chosen = np.zeros(len(rates))
    for index, share in enumerate(distinct[:, -1]):
        members = np.flatnonzero(group == index)
        chosen[members[np.argsort(rates[members])[: round(share * len(members))]]] = 1
    return chosen


class _ReadRegression:
    """The conjugate regression of one kind of read on [1, streamed, size].

    It is written out in floats, because a call to NumPy costs more than a whole 3 × 3 update.
    A `step` is +1 for a read that would join, and −1 for one that is a member and would leave.
    """

    def __init__(self, reads: Floats) -> None:
        y, x = reads[:, 0], np.column_stack([np.ones(len(reads)), reads[:, 1:]])
        inverse = np.linalg.inv(x.T @ x + PRIOR_WEIGHT * np.eye(3))
        beta = inverse @ (x.T @ y)
        self.inverse: list[float] = inverse[np.triu_indices(3)].tolist()
        self.beta: list[float] = beta.tolist()
        self.squares = float(np.sum((y - x @ beta) ** 2) + PRIOR_WEIGHT * (1 + beta @ beta))
        self.df = 1 + len(reads)
        self._normalise()

    def log_density(self, read: Read, step: int) -> float:
        """The read's Student t density given the other members, up to a constant."""
        y, s, n = read
        a, b, c, d, e, f = self.inverse
        level, streaming, slope = self.beta
        error = y - level - streaming * s - slope * n
        spread = 1 + step * (a + s * (2 * b + d * s) + n * (2 * (c + e * s) + f * n))
        growth = 1 + step * error * error / (spread * self.squares)
        return self.log_constant[step] - step * (log(spread) + (self.df + step) * log(growth)) / 2

    def move(self, read: Read, step: int) -> None:
        """Add or remove a read, by Sherman and Morrison's rank-one update."""
        y, s, n = read
        a, b, c, d, e, f = self.inverse
        level, streaming, slope = self.beta
        error = y - level - streaming * s - slope * n
        u, v, w = a + b * s + c * n, b + d * s + e * n, c + e * s + f * n
        gain = step / (1 + step * (u + v * s + w * n))
        gu, gv, gw = gain * u, gain * v, gain * w
        self.inverse = [a - gu * u, b - gu * v, c - gu * w, d - gv * v, e - gv * w, f - gw * w]
        self.beta = [level + gu * error, streaming + gv * error, slope + gw * error]
        self.squares += gain * error * error
        self.df += step
        self._normalise()

    def _normalise(self) -> None:
        half, width = self.df / 2, log(self.squares) / 2
        self.log_constant = {1: lgamma(half + 0.5) - lgamma(half) - width}
        if self.df > 1:
            self.log_constant[-1] = lgamma(half) - lgamma(half - 0.5) - width


def _sweep(
    local: _ReadRegression,
    remote: _ReadRegression,
    reads: list[tuple[Read, Read]],
    were_local: list[bool],
    thresholds: list[float],
) -> Floats:
    """Visit each read, and make it local if its log likelihood ratio passes its threshold."""
    ratios = []
    for (as_local, as_remote), was_local, threshold in zip(
        reads, were_local, thresholds, strict=True
    ):
        step = -1 if was_local else 1
        ratio = local.log_density(as_local, step) - remote.log_density(as_remote, -step)
        if (ratio > threshold) != was_local:
            local.move(as_local, step)
            remote.move(as_remote, -step)
        ratios.append(ratio)
    return np.array(ratios)


def bernoulli_error(machines: int, replication: int, slots: int = 1) -> float:
    """The ℓ₂ distance between the binomial and hypergeometric laws of the number of local reads.

    This is the thesis's worst case: four tasks that share a group of tiles run at once, so they
    take their slots without replacement from N · S, of which min(γ, N) · S hold a copy.
    """
    slots = arguments.count("slots", slots)
    places = arguments.count("machines", machines) * slots
    local = min(arguments.count("replication", replication) * slots, places)
    tasks, share = min(MAX_TASKS_PER_GROUP, places), local / places
    return hypot(
        *(
            comb(local, k) * comb(places - local, tasks - k) / comb(places, tasks)
            - comb(tasks, k) * share**k * (1 - share) ** (tasks - k)
            for k in range(tasks + 1)
        )
    )
