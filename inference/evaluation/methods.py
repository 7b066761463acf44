"""The classifiers under comparison: the credit GP and its rivals.

Each rival tunes itself by an inner cross-validation on its training rows, for the least log loss.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.credit.classes import Classes
from forerun.inference.credit.fitting import MAX_SAMPLED_ROWS, classify
from forerun.inference.credit.metrics import log_losses
from forerun.models.credit.inputs import MAX_ISOTROPIC_ROWS, Training
from forerun.models.credit.observations import Encoder

type Classifier = Callable[[Floats, Ints, Floats, np.random.Generator, Effort], Floats]

PENALTY_RATIO = 100  # the strongest penalty over the weakest
PATIENCE = 2  # a path ends after this many steps that do not lower the loss

# Naive Bayes adds one of these to every variance. Otherwise an answer that no one in a class gave
# would rule that class out.
SMOOTHINGS = (0.001, 0.03, 0.3, 1.0, 3.0, 10.0)

type GridPoint = tuple[float, float]  # log₂ of γ · (the number of inputs), and log₂ of C times that

# SVMs with the same C · γ behave alike, so the grid runs along that ridge and across it.
GRID_LOWER, GRID_UPPER = (-5.0, -5.0), (-1.0, -1.0)
KERNEL_PARAMETERS: dict[str, list[dict[str, float]]] = {
    "rbf": [{}],
    "poly": [{"degree": 3, "coef0": 1}, {"degree": 2, "coef0": 1}],
    "sigmoid": [{"coef0": -1}, {"coef0": 0}],
}
CALIBRATION_FOLDS = 8
MAX_SVM_STEPS = 200  # of the solver, for each row
MAX_SVM_ROWS = 20_000  # each worker holds a kernel of every row against every other

MAX_TREES = 2_000
TREE_PATIENCE = 15  # boosting ends after this many rounds that do not lower the loss


@dataclass(frozen=True)
class Effort:
    """How thoroughly the rivals are tuned."""

    folds: int  # of the inner cross-validation
    l1_ratios: tuple[float, ...]  # elastic net: the lasso's shares of the penalty
    penalties: int  # elastic net: steps along each path
    grid: int  # SVM: points on a side of the first grid
    refinements: int  # SVM: finer grids around the best point
    shapes: int  # SVM: degrees of the polynomial kernel, or offsets of the sigmoid
    leaves: tuple[int, ...]  # boosting: the sizes of tree
    learning_rate: float  # boosting


EFFORTS = {
    "short": Effort(
        folds=3,
        l1_ratios=(0.1, 0.9),
        penalties=10,
        grid=3,
        refinements=1,
        shapes=1,
        leaves=(3, 10),
        learning_rate=0.1,
    ),
    "full": Effort(
        folds=5,
        l1_ratios=(0.05, 0.25, 0.5, 1.0),
        penalties=20,
        grid=4,
        refinements=2,
        shapes=2,
        leaves=(3, 10, 30),
        learning_rate=0.04,
    ),
}


def stratified_folds(band: Ints, folds: int, rng: np.random.Generator) -> list[Bools]:
    """The test rows of each fold. Each class is shuffled and dealt to the folds in turn."""
    # scikit-learn's `StratifiedKFold` gives other folds for a seed, and saved progress relies on
    # these. It also refuses more folds than the largest class has rows, as with tiny tables.
    shuffled = rng.permutation(len(band))
    fold = np.empty(len(band), np.int64)
    fold[shuffled[np.argsort(band[shuffled], kind="stable")]] = np.arange(len(band)) % folds
    return [fold == number for number in range(min(folds, len(band)))]


@dataclass(frozen=True)
class Fold:
    """The answers and classes to learn from, and the new answers to forecast."""

    answers: pd.DataFrame
    band: Ints
    classes: Classes
    new: pd.DataFrame


@dataclass(frozen=True)
class Rival:
    title: str
    classifier: Classifier

    def forecast(self, fold: Fold, seed: int, effort: str) -> Floats:
        encode = Encoder.learn(fold.answers).encode
        return self(encode(fold.answers), fold.band, encode(fold.new), seed, effort)

    def __call__(
        self, x: Floats, band: Ints, x_test: Floats, seed: int, effort: str = "short"
    ) -> Floats:
        """Probabilities as test row × class. `x` is standardised, with two or more rows a class."""
        if not np.ptp(x, axis=0).any():
            return np.tile(np.bincount(band) / len(band), (len(x_test), 1))
        # A search visits poor settings, at which solvers complain. Their loss rules them out.
        with (
            warnings.catch_warnings(action="ignore"),
            sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
        ):
            return self.classifier(x, band, x_test, np.random.default_rng(seed), EFFORTS[effort])


@dataclass(frozen=True)
class GaussianProcess:
    """The model of `fit_credit`, with its own encoding of the answers."""

    title: str
    method: str
    kernel: str

    def forecast(self, fold: Fold, seed: int, effort: str) -> Floats:
        training = Training.of(fold.answers, fold.band, fold.classes, self.kernel)
        return classify(training, fold.new, method=self.method, seed=seed)


def elastic_net(
    x: Floats, band: Ints, x_test: Floats, rng: np.random.Generator, effort: Effort
) -> Floats:
    """Multinomial logistic regression, which minimises

        mean log loss + penalty · (l1_ratio · |β|₁ + (1 − l1_ratio) · |β|² / 2).

    It takes the L1 ratio with the least inner loss, and then the penalty by the one-standard-error
    rule along its regularisation path.
    """
    folds = stratified_folds(band, effort.folds, rng)
    paths = {
        l1_ratio: penalty_path(x, band, l1_ratio, effort.penalties) for l1_ratio in effort.l1_ratios
    }
    losses = {
        l1_ratio: _path_losses(x, band, folds, l1_ratio, path) for l1_ratio, path in paths.items()
    }
    l1_ratio = min(losses, key=lambda l1_ratio: losses[l1_ratio].mean(axis=1).min())
    penalty = paths[l1_ratio][one_standard_error_rule(losses[l1_ratio])]
    (model,) = fit_path(x, band, l1_ratio, np.array([penalty]), tolerance=1e-5)
    return np.asarray(model.predict_proba(x_test))


def penalty_path(x: Floats, band: Ints, l1_ratio: float, steps: int) -> Floats:
    """Decreasing penalties, from the weakest that makes every coefficient zero."""
    indicators = np.eye(band.max() + 1)[band]
    gradient = x.T @ (indicators - indicators.mean(axis=0)) / len(x)
    strongest = max(np.abs(gradient).max(), 1e-6) / l1_ratio
    return np.geomspace(strongest, strongest / PENALTY_RATIO, steps, dtype=np.float64)


def one_standard_error_rule(losses: Floats) -> int:
    """The first row of `losses` (penalties × folds) within one standard error of the best."""
    mean = losses.mean(axis=1)
    best = losses[mean.argmin()]
    return int(np.argmax(mean <= mean.min() + best.std(ddof=1) / np.sqrt(len(best))))


def fit_path(
    x: Floats, band: Ints, l1_ratio: float, penalties: Floats, tolerance: float = 1e-3
) -> Iterator[Any]:
    """One model, refitted at each penalty with a warm start."""
    solver = "newton-cd-gram" if x.shape[1] < len(x) else "newton-cd"
    model = LogisticRegression(l1_ratio=l1_ratio, solver=solver, tol=tolerance, warm_start=True)
    for penalty in penalties:
        yield model.set_params(alpha=penalty * len(x)).fit(x, band)


def _path_losses(
    x: Floats, band: Ints, folds: list[Bools], l1_ratio: float, path: Floats
) -> Floats:
    """Losses as penalties × folds. Weak penalties are slow, so it stops once they overfit."""
    losses = []
    by_fold = [fit_path(x[~test], band[~test], l1_ratio, path) for test in folds]
    for models in zip(*by_fold, strict=True):
        losses.append(
            [
                log_losses(model.predict_proba(x[test]), band[test]).mean()
                for model, test in zip(models, folds, strict=True)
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
    """Gaussian naive Bayes, with the variance smoothing that has the least inner loss."""
    folds = stratified_folds(band, effort.folds, rng)

    def loss(smoothing: float) -> float:
        return sum(
            log_losses(_gaussian_nb(x[~test], band[~test], x[test], smoothing), band[test]).sum()
            for test in folds
        )

    return _gaussian_nb(x, band, x_test, min(SMOOTHINGS, key=loss))


def _gaussian_nb(x: Floats, band: Ints, x_test: Floats, smoothing: float) -> Floats:
    model = GaussianNB().fit(x, band)
    model.var_ += smoothing  # `var_smoothing` is relative, and vanishes if x is constant
    return np.asarray(model.predict_proba(x_test))


def gradient_boosting(
    x: Floats, band: Ints, x_test: Floats, rng: np.random.Generator, effort: Effort
) -> Floats:
    """Boosted trees, as the mean of one model for each inner fold.

    Each model stops when its fold's loss stops falling. The trees have the size with the least
    inner loss.
    """
    folds, seed = stratified_folds(band, effort.folds, rng), int(rng.integers(2**31))

    def fit(leaves: int, test: Bools) -> Any:
        model = HistGradientBoostingClassifier(
            learning_rate=effort.learning_rate,
            max_iter=MAX_TREES,
            max_leaf_nodes=leaves,
            l2_regularization=10,
            max_features=0.3,
            early_stopping=True,
            n_iter_no_change=TREE_PATIENCE,
            random_state=seed,
        )
        return model.fit(x[~test], band[~test], X_val=x[test], y_val=band[test])

    candidates = ([fit(leaves, test) for test in folds] for leaves in effort.leaves)
    best = max(candidates, key=lambda models: sum(m.validation_score_[-1] for m in models))
    return np.asarray(np.mean([model.predict_proba(x_test) for model in best], axis=0))


def svm(
    kernel: str, x: Floats, band: Ints, x_test: Floats, rng: np.random.Generator, effort: Effort
) -> Floats:
    """A support vector machine, tuned on a refined grid and calibrated on its training rows.

    A machine gives a margin for each pair of classes. A logistic regression, fitted to
    out-of-fold margins, turns them into probabilities.
    """
    folds = stratified_folds(band, effort.folds, rng)

    def gram(parameters: dict[str, float], point: GridPoint, rows: Floats = x) -> Floats:
        gamma = 2 ** point[0] / x.shape[1]
        return np.asarray(pairwise_kernels(rows, x, metric=kernel, gamma=gamma, **parameters))

    def loss(parameters: dict[str, float], point: GridPoint) -> float:
        _, margins = _cross_fit(gram(parameters, point), band, folds, point)
        return float(log_losses(_calibrator(margins, band).predict_proba(margins), band).mean())

    candidates = KERNEL_PARAMETERS[kernel][: effort.shapes]
    searches = [
        (*refined_search(partial(loss, parameters), effort), parameters)
        for parameters in candidates
    ]
    _, point, parameters = min(searches, key=lambda search: search[0])

    # Fresh folds, since the point was chosen for doing well on the old ones.
    folds = stratified_folds(band, CALIBRATION_FOLDS, rng)
    machines, margins = _cross_fit(gram(parameters, point), band, folds, point)
    calibrator, test_gram = _calibrator(margins, band), gram(parameters, point, x_test)
    by_machine = [
        calibrator.predict_proba(_margins(machine, test_gram[:, ~test]))
        for machine, test in zip(machines, folds, strict=True)
    ]
    return np.asarray(np.mean(by_machine, axis=0))


def refined_search(loss: Callable[[GridPoint], float], effort: Effort) -> tuple[float, GridPoint]:
    """The least loss and its point, from a grid that is then halved around its best point."""
    loss = cache(loss)
    sides, step = np.linspace(GRID_LOWER, GRID_UPPER, effort.grid, retstep=True)
    best = min(product(*sides.T), key=loss)
    for level in range(1, effort.refinements + 1):
        sides = best + np.outer([0, -1, 1], step) / 2**level
        best = min(product(*sides.T), key=loss)
    return loss(best), (best[0], best[1])


def _cross_fit(
    gram: Floats, band: Ints, folds: list[Bools], point: GridPoint
) -> tuple[list[Any], Floats]:
    """A machine for each fold, and each row's out-of-fold margins."""
    machines, margins = [], np.empty((len(band), math.comb(band.max() + 1, 2)))
    for test in folds:
        machine = SVC(
            kernel="precomputed",
            C=2 ** (point[1] - point[0]),
            class_weight="balanced",  # or a small class is ignored; calibration restores its share
            decision_function_shape="ovo",
            tol=0.01,
            max_iter=MAX_SVM_STEPS * len(band),
        )
        columns = gram.compress(~test, axis=1)
        machines.append(machine.fit(columns[~test], band[~test]))
        margins[test] = _margins(machine, columns[test])
    return machines, margins


def _margins(machine: Any, gram: Floats) -> Floats:
    """As row × pair of classes, even if there is only one pair."""
    return np.reshape(machine.decision_function(gram), (len(gram), -1))


def _calibrator(margins: Floats, band: Ints) -> Any:
    regression = LogisticRegression(solver="newton-cholesky")
    return make_pipeline(StandardScaler(), regression).fit(margins, band)


METHODS: dict[str, GaussianProcess | Rival] = {
    "gp": GaussianProcess("GP", "variational", "ard"),
    "gp-nuts": GaussianProcess("Sampled GP", "nuts", "ard"),
    "gp-isotropic": GaussianProcess("Isotropic GP", "variational", "isotropic"),
    "elastic-net": Rival("Elastic net", elastic_net),
    "naive-bayes": Rival("Naive Bayes", naive_bayes),
    "svm-polynomial": Rival("Polynomial SVM", partial(svm, "poly")),
    "svm-radial": Rival("Radial SVM", partial(svm, "rbf")),
    "svm-sigmoid": Rival("Sigmoid SVM", partial(svm, "sigmoid")),
    "gradient-boosting": Rival("Gradient boosting", gradient_boosting),
}
# The most rows that a method can take, if it has a limit of its own.
MAX_ROWS = {
    "gp-nuts": MAX_SAMPLED_ROWS,
    "gp-isotropic": MAX_ISOTROPIC_ROWS,
    **{name: MAX_SVM_ROWS for name in METHODS if name.startswith("svm")},
}
