"""Every method under comparison, behind one signature."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import sklearn

from forerun.data.arrays import Floats, Ints
from forerun.inference.credit.classify import classify
from forerun.inference.evaluation.rivals.effort import EFFORTS, Effort
from forerun.inference.evaluation.rivals.elastic_net import elastic_net
from forerun.inference.evaluation.rivals.naive_bayes import naive_bayes
from forerun.inference.evaluation.rivals.svm import svm

type Classifier = Callable[[Floats, Ints, Floats, np.random.Generator, Effort], Floats]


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


METHODS = {
    "gp": Method("GP", partial(_gp, "variational")),
    "gp-nuts": Method("Sampled GP", partial(_gp, "nuts")),
    "elastic-net": Method("Elastic net", elastic_net),
    "naive-bayes": Method("Naive Bayes", naive_bayes),
    "svm-polynomial": Method("Polynomial SVM", partial(svm, "poly")),
    "svm-radial": Method("Radial SVM", partial(svm, "rbf")),
    "svm-sigmoid": Method("Sigmoid SVM", partial(svm, "sigmoid")),
}
