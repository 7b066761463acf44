"""The credit GP against its rivals, on five draws of a table's rows, tested on the remaining rows.

The GP has short chains. Gradient boosting has the tuning of `evaluate credit --full`, and the other
rivals its default tuning. `--full` lifts both economies. Name tables to run only those.
"""

import sys

import numpy as np
import pandas as pd
from common import figure, show
from credit_tables import SHORT_CHAINS, TRAINING_ROWS, chosen, draws, forecast, paired, table
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV

import forerun
from forerun.inference.evaluation.methods import METHODS
from forerun.models.credit.observations import Encoder

EFFORT = "full" if "--full" in sys.argv else "short"
KERNEL_RIVALS = ["svm-polynomial", "svm-radial", "svm-sigmoid"]
MAX_KERNEL_ROWS = 2000  # beyond this the SVMs and scikit-learn's GP take hours


def rivals(seed, train, test, name):
    answers = [rows.drop(columns="band").astype(float) for rows in (train, test)]
    x, x_test = map(Encoder.learn(answers[0]).encode, answers)
    band = train["band"].to_numpy()
    found = {"gradient-boosting": METHODS["gradient-boosting"](x, band, x_test, seed, "full")}
    penalties = {"alpha": np.geomspace(0.1, 3000, 10)}
    logistic = GridSearchCV(LogisticRegression(max_iter=1000), penalties, scoring="neg_log_loss")
    found["logistic regression"] = logistic.fit(x, band).predict_proba(x_test)
    small = len(x) <= MAX_KERNEL_ROWS
    for method in ["elastic-net", "naive-bayes", *(KERNEL_RIVALS if small else [])]:
        found[method] = METHODS[method](x, band, x_test, seed, EFFORT)
    if name in ("nfwbs", "spi"):
        peer = GaussianProcessClassifier(1.0 * RBF(np.sqrt(x.shape[1])), random_state=seed)
        found["scikit-learn GP"] = peer.fit(x, band).predict_proba(x_test)
    return found


def one_draw(seed, train, test, name):
    sampled = forerun.fit_credit(train, band="band", seed=seed, **SHORT_CHAINS)
    quick = {"band": "band", "method": "variational", "seed": seed}
    found = {
        "sampled": forecast(sampled, test),
        "variational": forecast(forerun.fit_credit(train, **quick), test),
        "isotropic": forecast(forerun.fit_credit(train, kernel="isotropic", **quick), test),
        **rivals(seed, train, test, name),
    }
    loss = {method: log_loss(test["band"], p) for method, p in found.items()}
    area = {method: roc_auc_score(test["band"] == 0, p[:, 0]) for method, p in found.items()}
    others = {
        "gap": np.abs(found["sampled"] - found["variational"]).mean(),
        "divergences": int(sampled.trace["sample_stats"]["diverging"].sum()),
    }
    return loss, area, others


def main():
    for name in chosen(list(TRAINING_ROWS)):
        results = [one_draw(*draw, name) for draw in draws(table(name), TRAINING_ROWS[name])]
        loss, area, others = map(pd.DataFrame, zip(*results, strict=True))
        theirs = loss.columns[3:]
        allowed = {"gradient-boosting": 0.002} if name == "taiwan" else {}
        best, best_area = loss[theirs].mean().idxmin(), area[theirs].mean().idxmax()
        show(
            name,
            [
                figure("log loss, sampled", loss["sampled"].mean(), "{:.4f}"),
                *(
                    paired(f"  less {k}", loss["sampled"] - loss[k], at_most=allowed.get(k, 0))
                    for k in theirs
                ),
                paired("  less the isotropic kernel", loss["sampled"] - loss["isotropic"]),
                figure("log loss, variational", loss["variational"].mean(), "{:.4f}"),
                paired(f"  less the best ({best})", loss["variational"] - loss[best]),
                figure("AUC of the first class", area["sampled"].mean(), "{:.4f}"),
                paired(f"  less the best ({best_area})", area["sampled"] - area[best_area]),
                figure("variational against sampled", others["gap"].mean(), "{:.4f}", at_most=0.03),
                figure("divergences", others["divergences"].sum(), "{}", at_most=0),
            ],
        )


if __name__ == "__main__":
    main()
