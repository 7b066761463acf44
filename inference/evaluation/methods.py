"""How hard the rivals are tuned."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from forerun.data.arrays import Bools, Floats, Ints
from forerun.inference.credit.fitting import classify
from forerun.inference.credit.metrics import log_losses

type Classifier = Callable[[Floats, Ints, Floats, np.random.Generator, Effort], Floats]

PATH_LENGTH = 100  # the strongest penalty over the weakest
PATIENCE = 2  # a path ends after this many steps that do not lower the loss

# Added to every variance. Without it, an answer that no one in a band gave rules that band out.
SMOOTHINGS = (0.001, 0.03, 0.3, 1.0, 3.0, 10.0)

type Point = tuple[float, float]  # log₂ of γ · (the number of inputs), and log₂ of C times that

# Machines with the same C · γ are alike, so the grid runs along that ridge and across it.
LOWEST, HIGHEST = (-5.0, -5.0), (-1.0, -1.0)
SHAPES: dict[str, list[dict[str, float]]] = {
    "rbf": [{}],
    "poly": [{"degree": 3, "coef0": 1}, {"degree": 2, "coef0": 1}],
    "sigmoid": [{"coef0": -1}, {"coef0": 0}],
}
CALIBRATION_FOLDS = 8
MOST_STEPS = 200  # of the solver, for each row


@dataclass(frozen=True)
class Effort:
    folds: int  # of the inner cross-validation
    mixes: tuple[float, ...]  # elastic net: the lasso's shares of the penalty
    penalties: int  # elastic net: steps along each path
    grid: int  # SVM: points on a side of the first grid
    refinements: int  # SVM: finer grids around the best point
    shapes: int  # SVM: degrees of the polynomial kernel, or offsets of the sigmoid


EFFORTS = {
    "short": Effort(folds=3, mixes=(0.1, 0.9), penalties=10, grid=3, refinements=1, shapes=1),
    "full": Effort(
        folds=5, mixes=(0.05, 0.25, 0.5, 1.0), penalties=20, grid=4, refinements=2, shapes=2
    ),
}


def stratified_folds(band: Ints, folds: int, rng: np.random.Generator) -> list[Bools]:
    """The test rows of each fold. Each band is shuffled and dealt out like cards."""
    shuffled = rng.permutation(len(band))
    fold = np.empty(len(band), np.int64)
    fold[shuffled[np.argsort(band[shuffled], kind="stable")]] = np.arange(len(band)) % folds
    return [fold == number for number in range(min(folds, len(band)))]


@dataclass(frozen=True)
class Method:
    title: str
    classifier: Classifier

    def __call__(
        self, x: Floats, band: Ints, x_test: Floats, seed: int, effort: str = "short"
    ) -> Floats:
        """Probabilities, as test rows × bands. `x` is standardised. Each band needs two rows."""
        if not np.ptp(x, axis=0).any():
            return np.tile(np.bincount(band) / len(band), (len(x_test), 1))
        # A search visits poor settings, at which solvers complain. Their loss rules them out.
        with (
            warnings.catch_warnings(action="ignore"),
            sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        ):
            return self.classifier(x, band, x_test, np.random.default_rng(seed), EFFORTS[effort])


def _gp(
    method: str, x: Floats, band: Ints, x_test: Floats, rng: np.random.Generator, _: Effort
) -> Floats:
    return classify(x, band, x_test, method=method, seed=int(rng.integers(2**31)))


def elastic_net(
    x: Floats, band: Ints, x_test: Floats, rng: np.random.Generator, effort: Effort
) -> Floats:
    """The mix with the least inner loss, then the one-standard-error rule along its path."""
    tests = stratified_folds(band, effort.folds, rng)
    paths = {mix: penalty_path(x, band, mix, effort.penalties) for mix in effort.mixes}
    losses = {mix: _path_losses(x, band, tests, mix, path) for mix, path in paths.items()}
    mix = min(losses, key=lambda mix: losses[mix].mean(axis=1).min())
    penalty = paths[mix][within_one_error(losses[mix])]
    (model,) = fit_path(x, band, mix, np.array([penalty]), tolerance=1e-5)
    return np.asarray(model.predict_proba(x_test))


def penalty_path(x: Floats, band: Ints, mix: float, steps: int) -> Floats:
    """Falling from the weakest penalty that makes every coefficient zero."""
    indicators = np.eye(band.max() + 1)[band]
    gradient = x.T @ (indicators - indicators.mean(axis=0)) / len(x)
    strongest = max(np.abs(gradient).max(), 1e-6) / mix
    return np.geomspace(strongest, strongest / PATH_LENGTH, steps, dtype=np.float64)


def within_one_error(losses: Floats) -> int:
    """The first row of `losses` (penalties × folds) within one standard error of the best."""
    mean = losses.mean(axis=1)
    best = losses[mean.argmin()]
    return int(np.argmax(mean <= mean.min() + best.std(ddof=1) / np.sqrt(len(best))))


def fit_path(
    x: Floats, band: Ints, mix: float, penalties: Floats, tolerance: float = 1e-3
) -> Iterator[Any]:
    """One model, refitted at each penalty from where the last left it."""
    solver = "newton-cd-gram" if x.shape[1] < len(x) else "newton-cd"
    model = LogisticRegression(l1_ratio=mix, solver=solver, tol=tolerance, warm_start=True)
    for penalty in penalties:
        yield model.set_params(alpha=penalty * len(x)).fit(x, band)


def _path_losses(x: Floats, band: Ints, tests: list[Bools], mix: float, path: Floats) -> Floats:
    """Penalties × folds. Weak penalties are the slow ones, so it stops once they overfit."""
    losses = []
    for models in zip(*(fit_path(x[~test], band[~test], mix, path) for test in tests), strict=True):
        losses.append(
            [
                log_losses(model.predict_proba(x[test]), band[test]).mean()
                for model, test in zip(models, tests, strict=True)
            ]
        )
        # Near the start of the path the loss is flat, and a rise there is only noise.
        past_best = len(losses) - 1 - np.mean(losses, axis=1).argmin()
        if past_best >= PATIENCE and len(losses) > len(path) / 2:
            break
    return np.array(losses)


def naive_bayes(
    x: Floats, band: Ints, x_test: Floats, rng: np.random.Generator, effort: Effort
) -> Floats:
    """With the smoothing that has the least inner loss."""
    tests = stratified_folds(band, effort.folds, rng)

    def loss(smoothing: float) -> float:
        return sum(
            log_losses(_predict(x[~test], band[~test], x[test], smoothing), band[test]).sum()
            for test in tests
        )

    return _predict(x, band, x_test, min(SMOOTHINGS, key=loss))


def _predict(x: Floats, band: Ints, x_test: Floats, smoothing: float) -> Floats:
    model = GaussianNB().fit(x, band)
    model.var_ += smoothing  # its own `var_smoothing` is relative, and vanishes if x is constant
    return np.asarray(model.predict_proba(x_test))


def svm(
    kernel: str, x: Floats, band: Ints, x_test: Floats, rng: np.random.Generator, effort: Effort
) -> Floats:
    tests = stratified_folds(band, effort.folds, rng)

    def gram(shape: dict[str, float], point: Point, rows: Floats = x) -> Floats:
        gamma = 2 ** point[0] / x.shape[1]
        return np.asarray(pairwise_kernels(rows, x, metric=kernel, gamma=gamma, **shape))

    def loss(shape: dict[str, float], point: Point) -> float:
        _, margins = _cross_fit(gram(shape, point), band, tests, point)
        return float(log_losses(_calibrator(margins, band).predict_proba(margins), band).mean())

    shapes = SHAPES[kernel][: effort.shapes]
    searches = [(*refined_search(partial(loss, shape), effort), shape) for shape in shapes]
    _, point, shape = min(searches, key=lambda search: search[0])

    # Fresh folds, since the point was chosen for doing well on the old ones.
    tests = stratified_folds(band, CALIBRATION_FOLDS, rng)
    machines, margins = _cross_fit(gram(shape, point), band, tests, point)
    calibrator, across = _calibrator(margins, band), gram(shape, point, x_test)
    each = [
        calibrator.predict_proba(machine.decision_function(across[:, ~test]))
        for machine, test in zip(machines, tests, strict=True)
    ]
    return np.asarray(np.mean(each, axis=0))


def refined_search(loss: Callable[[Point], float], effort: Effort) -> tuple[float, Point]:
    """The least loss and its place: on a grid, then on grids of half the step around the best."""
    loss = cache(loss)
    sides, step = np.linspace(LOWEST, HIGHEST, effort.grid, retstep=True)
    best = min(product(*sides.T), key=loss)
    for level in range(1, effort.refinements + 1):
        sides = best + np.outer([0, -1, 1], step) / 2**level
        best = min(product(*sides.T), key=loss)
    return loss(best), (best[0], best[1])


def _cross_fit(
    gram: Floats, band: Ints, tests: list[Bools], point: Point
) -> tuple[list[Any], Floats]:
    """A machine for each fold, and each row's margins from the machine that did not see it."""
    machines, margins = [], np.empty((len(band), 3))
    for test in tests:
        machine = SVC(
            kernel="precomputed",
            C=2 ** (point[1] - point[0]),
            class_weight="balanced",  # or a small band is ignored; calibration restores its share
            decision_function_shape="ovo",
            tol=0.01,
            max_iter=MOST_STEPS * len(band),
        )
        columns = gram.compress(~test, axis=1)
        machines.append(machine.fit(columns[~test], band[~test]))
        margins[test] = machine.decision_function(columns[test])
    return machines, margins


def _calibrator(margins: Floats, band: Ints) -> Any:
    regression = LogisticRegression(solver="newton-cholesky")
    return make_pipeline(StandardScaler(), regression).fit(margins, band)


METHODS = {
    "gp": Method("GP", partial(_gp, "variational")),
    "gp-nuts": Method("Sampled GP", partial(_gp, "nuts")),
    "elastic-net": Method("Elastic net", elastic_net),
    "naive-bayes": Method("Naive Bayes", naive_bayes),
    "svm-polynomial": Method("Polynomial SVM", partial(svm, "poly")),
    "svm-radial": Method("Radial SVM", partial(svm, "rbf")),
    "svm-sigmoid": Method("Sigmoid SVM", partial(svm, "sigmoid")),
}
