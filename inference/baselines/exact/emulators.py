"""The thesis's emulators: regressions with flat priors, whose predictions are Student t variables.

`TEmulator` is a Normal linear regression with a flat prior on β and 1/σ² on the variance. Reads and
writes each have one, for their rate in seconds for each byte, and the knot's posterior compares
those of writes. Compute has a `TProcess`: a Gaussian process with β and σ² integrated out.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from forerun.data.arrays import Floats
from forerun.data.errors import InputError
from forerun.inference.baselines.exact import arguments
from forerun.models.kernels import squared_exponential

REDUNDANT = 1e-9  # the share of a column's length that earlier columns must leave unexplained


@dataclass(frozen=True)
class StudentT:
    """location + scale · T, where T has `df` degrees of freedom."""

    location: Floats | float
    scale: Floats | float
    df: float

    def times(self, volume: float) -> "StudentT":
        """A rate turned into the time for this many bytes or multiply-adds [3.24]."""
        volume = arguments.single("volume", arguments.positive("volume", volume))
        return StudentT(self.location * volume, self.scale * volume, self.df)


@dataclass(frozen=True)
class JointT:
    """A multivariate t. The diagonal of `scale_matrix` holds the squares of the scales."""

    location: Floats
    scale_matrix: Floats
    df: float

    @property
    def covariance(self) -> Floats:
        if self.df <= 2:
            raise InputError(f"A covariance needs more than 2 degrees of freedom, not {self.df:g}.")
        return self.scale_matrix * self.df / (self.df - 2)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """One row for each draw."""
        count = arguments.count("count", count)
        # Unlike a Cholesky factor, this root exists when the matrix is singular.
        variances, axes = np.linalg.eigh(self.scale_matrix)
        root = axes * np.sqrt(np.maximum(variances, 0))
        normal = rng.standard_normal((count, len(root))) @ root.T
        return self.location + normal * np.sqrt(self.df / rng.chisquare(self.df, (count, 1)))


@dataclass(frozen=True)
class TEmulator:
    """The posterior of y ~ Normal(Xβ, σ²), under which new rows Z have [3.6, 3.7, 3.13]

        y ~ t_df(Z β̂, σ̂² (I + Z (XᵀX)⁻¹ Zᵀ))

    A redundant column has zeros in `coefficients` and in `unscaled_covariance`, which is (XᵀX)⁻¹.
    """

    coefficients: Floats
    scale2: float
    df: int
    unscaled_covariance: Floats

    def predict(self, x: ArrayLike, *, noise: bool = True) -> StudentT:
        """A new observation at each row of x, or without `noise` its mean."""
        rows = arguments.matrix("x", x, len(self.coefficients))
        leverage = np.sum(rows @ self.unscaled_covariance * rows, axis=1)
        scale = np.sqrt(self.scale2 * (1 + leverage if noise else leverage))
        return StudentT(rows @ self.coefficients, scale, self.df)

    def joint(self, x: ArrayLike, *, noise: bool = True) -> JointT:
        """The same as `predict`, with the dependence between rows."""
        rows = arguments.matrix("x", x, len(self.coefficients))
        unscaled = rows @ self.unscaled_covariance @ rows.T
        if noise:
            unscaled += np.eye(len(rows))
        return JointT(rows @ self.coefficients, self.scale2 * unscaled, self.df)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Posterior draws of the coefficients, one to a row, and of σ."""
        count = arguments.count("count", count)
        sigma = np.sqrt(self.scale2 * self.df / rng.chisquare(self.df, count))
        used = np.flatnonzero(np.diag(self.unscaled_covariance))
        root = np.linalg.cholesky(self.unscaled_covariance[np.ix_(used, used)])
        coefficients = np.tile(self.coefficients, (count, 1))
        coefficients[:, used] += sigma[:, None] * (rng.standard_normal((count, len(used))) @ root.T)
        return coefficients, sigma


def t_emulator(x: ArrayLike, y: ArrayLike) -> TEmulator:
    """Regress y on the columns of x, leaving out any that earlier columns already span."""
    rows = arguments.matrix("x", x)
    return regress(rows, arguments.responses(y, len(rows)))


def regress(x: Floats, y: Floats, pooled_rows: int = 0, pooled_squares: float = 0.0) -> TEmulator:
    """Least squares. Rows that were averaged away beforehand still inform σ by their squares."""
    used = _independent_columns(x)
    observations = len(x) + pooled_rows
    df = observations - len(used)
    if df < 1:
        raise InputError(
            f"Too few observations ({observations}) to leave any degrees of freedom. "
            "A regression needs more observations than coefficients."
        )
    q, r = np.linalg.qr(x[:, used])
    root = np.zeros((x.shape[1], len(used)))
    root[used] = np.linalg.inv(r)
    coefficients = root @ (q.T @ y)
    squares = float(np.sum((y - x @ coefficients) ** 2)) + pooled_squares
    return TEmulator(coefficients, squares / df, df, root @ root.T)


def _independent_columns(x: Floats) -> list[int]:
    used: list[int] = []
    for column in range(x.shape[1]):
        if len(used) == len(x):
            break
        unexplained = abs(np.linalg.qr(x[:, [*used, column]], mode="r")[-1, -1])
        if unexplained > REDUNDANT * np.linalg.norm(x[:, column]):
            used.append(column)
    return used


def local_read_rows(streamed: ArrayLike) -> Floats:
    """The regressors [1, streamed] of [3.2]."""
    return _with_intercept(streamed=arguments.flags("streamed", streamed))


def remote_read_rows(streamed: ArrayLike, machines: ArrayLike) -> Floats:
    """The regressors [1, streamed, N] of [3.3]."""
    return _with_intercept(
        streamed=arguments.flags("streamed", streamed),
        machines=arguments.counts("machines", machines),
    )


def write_rows(machines: ArrayLike, knot: int) -> Floats:
    """The regressors [1, N, (N − k)₊]. As printed, [3.9] jumps at the knot; a hinge does not."""
    sizes = arguments.counts("machines", machines)
    hinge = np.maximum(sizes - arguments.count("knot", knot), 0)
    return _with_intercept(machines=sizes, hinge=hinge)


def local_read_emulator(streamed: ArrayLike, rates: ArrayLike) -> TEmulator:
    """[3.6]. It predicts at `local_read_rows`."""
    return _emulator(local_read_rows(streamed), rates)


def remote_read_emulator(streamed: ArrayLike, machines: ArrayLike, rates: ArrayLike) -> TEmulator:
    """[3.7]. It predicts at `remote_read_rows`."""
    return _emulator(remote_read_rows(streamed, machines), rates)


def write_emulator(machines: ArrayLike, rates: ArrayLike, knot: int) -> TEmulator:
    """[3.13], given the knot. It predicts at `write_rows`."""
    return _emulator(write_rows(machines, knot), rates)


def _with_intercept(**regressors: Floats) -> Floats:
    columns = arguments.columns(**regressors)
    return np.column_stack([np.ones(len(columns[0])), *columns])


def _emulator(rows: Floats, rates: ArrayLike) -> TEmulator:
    observed = arguments.finite("rates", rates)
    return t_emulator(rows.repeat(observed.size, axis=0) if len(rows) == 1 else rows, observed)


def knot_posterior(machines: ArrayLike, rates: ArrayLike, replication: int) -> Floats:
    """The probabilities of the knots γ + 1, …, 2γ [3.11, 3.12]:

        P(k | rates) ∝ |XᵀX|^−½ · RSS^−(n − 3)/2

    A knot with no cluster size on one side of it leaves a straight line, which a flat prior cannot
    weigh against a bent one. Such a knot is weighed against the best bent line by Schwarz's
    approximation. If no knot can be placed, the prior comes back.
    """
    replication = arguments.count("replication", replication)
    observed = arguments.finite("rates", rates)
    knots = range(replication + 1, 2 * replication + 1)
    fits = [write_emulator(machines, observed, knot) for knot in knots]
    bent = np.array([fit.unscaled_covariance[2, 2] > 0 for fit in fits])
    if not bent.any():
        return np.full(replication, 1 / replication)

    # Below this, residuals are rounding errors and say nothing about the knot.
    rounding = 1e-24 * float(observed @ observed) + np.finfo(float).tiny
    squares = np.array([max(fit.scale2 * fit.df, rounding) for fit in fits])
    volume = np.array([np.linalg.slogdet(fit.unscaled_covariance)[1] for fit in fits])
    log_fit = -(observed.size - 3) / 2 * np.log(squares)
    best = np.argmax(np.where(bent, log_fit + volume / 2, -np.inf))
    evidence = log_fit + np.where(bent, volume, volume[best] + np.log(observed.size)) / 2
    weights: Floats = np.exp(evidence - evidence.max())
    return weights / float(weights.sum())


@dataclass(frozen=True)
class TProcess:
    """The posterior [3.21] of

        y ~ Normal(Hβ, σ² (A + nugget · I)),  H = [1, inputs],  A = exp(−Σ r_d Δ_d²)

    `trend` holds the generalised least-squares estimates of β and σ².
    """

    inputs: Floats  # the distinct ones
    r: Floats
    nugget: float
    trend: TEmulator
    whitener: Floats  # W, with WᵀW the inverse of the unscaled covariance of the inputs' means
    residuals: Floats  # of those means from the trend, whitened

    @property
    def df(self) -> int:
        return self.trend.df

    def predict(self, inputs: ArrayLike, *, noise: bool = True) -> StudentT:
        """A new observation at each row of inputs, or without `noise` the process itself."""
        location, projection, trend_rows = self._condition(self._rows(inputs))
        from_trend = np.sum(trend_rows @ self.trend.unscaled_covariance * trend_rows, axis=1)
        unscaled = np.maximum(1 - np.sum(projection**2, axis=1), 0) + from_trend
        if noise:
            unscaled += self.nugget
        return StudentT(location, np.sqrt(self.trend.scale2 * unscaled), self.df)

    def joint(self, inputs: ArrayLike, *, noise: bool = True) -> JointT:
        """The same as `predict`, with the dependence between rows."""
        rows = self._rows(inputs)
        location, projection, trend_rows = self._condition(rows)
        unscaled = squared_exponential(rows, rows, self.r) - projection @ projection.T
        unscaled += trend_rows @ self.trend.unscaled_covariance @ trend_rows.T
        if noise:
            unscaled += self.nugget * np.eye(len(rows))
        return JointT(location, self.trend.scale2 * unscaled, self.df)

    def _rows(self, inputs: ArrayLike) -> Floats:
        return arguments.matrix("inputs", inputs, len(self.r))

    def _condition(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """The location, the whitened correlation with the data, and the regressors it leaves."""
        projection = squared_exponential(rows, self.inputs, self.r) @ self.whitener.T
        trend_rows = _linear(rows) - projection @ (self.whitener @ _linear(self.inputs))
        return (
            _linear(rows) @ self.trend.coefficients + projection @ self.residuals,
            projection,
            trend_rows,
        )


def t_process(inputs: ArrayLike, y: ArrayLike, r: ArrayLike, nugget: float) -> TProcess:
    """Fit the process at a fixed r, one for each column of inputs or one for all.

    `nugget` is the noise's variance as a multiple of the process's. Repeats at one input are
    reduced to their mean and spread, which loses nothing.
    """
    rows = arguments.matrix("inputs", inputs)
    observed = arguments.responses(y, len(rows))
    decay = arguments.not_negative("r", r).ravel()
    if len(decay) not in (1, rows.shape[1]):
        raise InputError(f"r must be one number or {rows.shape[1]}, not {len(decay)}.")
    decay = np.resize(decay, rows.shape[1])
    nugget = arguments.single("nugget", arguments.positive("nugget", nugget))

    distinct, group, repeats = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    means = np.bincount(group, observed) / repeats
    within = float(np.sum((observed - means[group]) ** 2))
    try:
        root = np.linalg.cholesky(
            squared_exponential(distinct, distinct, decay) + np.diag(nugget / repeats)
        )
    except np.linalg.LinAlgError:
        raise InputError(
            f"The kernel matrix is singular with a nugget of {nugget:g}. Raise the nugget or r."
        ) from None
    whitener = np.linalg.inv(root).astype(float)
    x, whitened = whitener @ _linear(distinct), whitener @ means
    trend = regress(x, whitened, len(rows) - len(distinct), within / nugget)
    return TProcess(distinct, decay, nugget, trend, whitener, whitened - x @ trend.coefficients)


def _linear(rows: Floats) -> Floats:
    return np.column_stack([np.ones(len(rows)), rows])
