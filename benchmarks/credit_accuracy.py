"""The credit GP against its rivals, on five draws of 1,000 rows, tested on the remaining rows.

The first draw gets a default fit, whose time and convergence are shown. The others get short
chains, and the rivals get the default tuning of `evaluate credit`. `--full` lifts both economies.
"""

import sys

import numpy as np
import pandas as pd
from common import figure, show, survey_draws, timed
from joblib import Parallel, delayed
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.metrics import log_loss, roc_auc_score

import forerun
from forerun.inference.evaluation.methods import METHODS
from forerun.models.credit.observations import Encoder

EFFORT = "full" if "--full" in sys.argv else "short"
SHORT = {"chains": 2, "draws": 300, "tune": 150}
P = ["p_low", "p_medium", "p_high"]
RIVALS = [name for name in METHODS if not name.startswith("gp")]


def scores(band, p):
    return {"log loss": log_loss(band, p), "AUC": roc_auc_score(band == 0, p[:, 0])}


def rivals(seed, train, test):
    answers = [table.drop(columns="band").astype(float) for table in (train, test)]
    x, x_test = map(Encoder.learn(answers[0]).encode, answers)
    band = train["band"].to_numpy()
    found = {name: METHODS[name](x, band, x_test, seed, EFFORT) for name in RIVALS}
    peer = GaussianProcessClassifier(1.0 * RBF(np.sqrt(x.shape[1])), random_state=seed)
    found["scikit-learn GP"] = peer.fit(x, band).predict_proba(x_test)
    return pd.DataFrame({name: scores(test["band"], p) for name, p in found.items()})


def ours(seed, train, test):
    sampler = SHORT if seed and EFFORT == "short" else {}
    seconds, fit = timed(forerun.fit_credit, train, band="band", seed=seed, **sampler)
    quick = forerun.fit_credit(train, band="band", method="variational", seed=seed)
    sampled, approximate = (one.predict(test)[P].to_numpy() for one in (fit, quick))
    checks = {check.name: check.value for check in fit._record.checks}
    return scores(test["band"], sampled) | {
        "seconds": np.nan if sampler else seconds,
        "R-hat": np.nan if sampler else checks["R-hat"],
        "divergences": int(fit.trace["sample_stats"]["diverging"].sum()),
        "gap": np.abs(sampled - approximate).mean(),
        "fall": max(0, -np.diff(quick.trace["variational"]["bound"]).min()),
    }


def paired(name, differences, **target):
    name, value, *rest = figure(name, differences.mean(), "{:+.4f}", **target)
    return name, f"{value} ± {differences.sem():.4f}", *rest


def main():
    for name in ("nfwbs", "spi"):
        draws = list(survey_draws(name, 1000))
        theirs = pd.concat(Parallel(-1)(delayed(rivals)(*draw) for draw in draws))
        results = pd.DataFrame([ours(*draw) for draw in draws])
        loss, auc = (theirs.loc[[score]].reset_index(drop=True) for score in ("log loss", "AUC"))
        best = auc.mean().idxmax()
        show(
            name,
            [
                figure("log loss", results["log loss"].mean(), "{:.4f}"),
                *(
                    paired(f"  less that of {k}", results["log loss"] - loss[k], at_most=0)
                    for k in loss
                ),
                figure("AUC, low against the rest", results["AUC"].mean(), "{:.4f}"),
                paired(f"  less the best ({best})", results["AUC"] - auc[best], at_least=-0.005),
                figure(
                    "variational against sampled", results["gap"].mean(), "{:.4f}", at_most=0.03
                ),
                figure("largest fall of the bound", results["fall"].max(), "{:g}", at_most=0),
                figure(
                    "largest R-hat of a default fit", results["R-hat"].max(), "{:.4f}", at_most=1.01
                ),
                figure("divergences", results["divergences"].sum(), "{}", at_most=0),
                figure("time of a default fit", results["seconds"].median(), "{:.0f} s"),
            ],
        )


if __name__ == "__main__":
    main()
