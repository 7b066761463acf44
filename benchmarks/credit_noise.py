"""What 30 columns of noise cost the credit GP, and where it ranks them, on five draws of rows.

Independent noise is standard normal. Correlated noise is harder: it is real columns, copied with
their rows shuffled together. The surveys are sampled with short chains, and the 10,000 clients get
the variational fit. Name tables to run only those.
"""

import numpy as np
import pandas as pd
from common import figure, show
from credit_tables import SHORT_CHAINS, TRAINING_ROWS, chosen, draws, forecast, paired, table
from sklearn.metrics import log_loss, roc_auc_score

import forerun
from forerun.inference.credit.effects import answer_effects
from forerun.inference.credit.forecast import FittedCredit

COLUMNS = 30


def with_noise(people, kind):
    rng, answers = np.random.default_rng(0), people.drop(columns="band").to_numpy()
    if kind == "independent":
        noise = rng.normal(size=(len(people), COLUMNS))
    else:
        copies = -(-COLUMNS // answers.shape[1])
        noise = np.hstack([rng.permutation(answers) for _ in range(copies)])[:, :COLUMNS]
    return people.join(pd.DataFrame(noise).add_prefix("noise_"))


def measure(people, name):
    how = {"method": "variational"} if name == "taiwan" else SHORT_CHAINS
    for seed, train, test in draws(people, TRAINING_ROWS[name]):
        fit = forerun.fit_credit(train, band="band", seed=seed, **how)
        found = {"loss": log_loss(test["band"], forecast(fit, test))}
        if "noise_0" in people:
            fitted = FittedCredit(fit._record)
            effects = answer_effects(fitted.training, fitted.latent, fitted.answers)
            is_noise = np.array([effect.name.startswith("noise_") for effect in effects])
            found["below"] = roc_auc_score(is_noise, range(len(effects)))
            found["first"] = is_noise.argmax() + 1
            found["last"] = is_noise[-COLUMNS:].sum()
        yield found


def main():
    for name in chosen(["nfwbs", "spi", "taiwan"]):
        people = table(name)
        clean = pd.DataFrame(measure(people, name))
        for kind in ("independent", "correlated"):
            noisy = pd.DataFrame(measure(with_noise(people, kind), name))
            show(
                f"{name}, {kind} noise",
                [
                    paired("rise in log loss", noisy["loss"] - clean["loss"], at_most=0.003),
                    figure("noise among the last 30", noisy["last"].mean(), "{:.1f}", at_least=30),
                    figure("pairs with the real answer ahead", noisy["below"].mean(), "{:.0%}"),
                    figure("mean rank of the first noise", noisy["first"].mean(), "{:.1f}"),
                ],
            )


if __name__ == "__main__":
    main()
