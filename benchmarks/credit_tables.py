"""What the credit benchmarks share: the tables, their random draws, and paired differences."""

import sys

import numpy as np
import pandas as pd
from common import figure, shared

# Mean probabilities need far fewer draws than intervals do.
SHORT_CHAINS = {} if "--full" in sys.argv else {"chains": 2, "draws": 300, "tune": 200}
TRAINING_ROWS = {"nfwbs": 1000, "spi": 1000, "taiwan": 10_000, "well-being": 1000}


def table(name):
    """A table whose last column, `band`, numbers the classes from 0."""
    folder = shared("credit")
    if name == "taiwan":
        clients = pd.read_csv(folder / "taiwan.csv.gz").drop(columns="ID")
        return clients.rename(columns={"default_payment_next_month": "band"})
    if name == "well-being":
        survey = pd.read_csv(folder / "nfwbs-score.csv")
        return survey.assign(band=pd.qcut(survey.pop("score"), 5, labels=False))
    return pd.read_csv(folder / f"{name}.csv")


def chosen(names):
    """The tables that the command line names, or else all of these."""
    return [name for name in names if name in sys.argv] or names


def draws(people, rows, count=5):
    """Random draws of this many rows, each with its seed and the remaining rows."""
    for seed in range(count):
        train = people.sample(rows, random_state=seed)
        yield seed, train, people.drop(train.index)


def forecast(fit, test):
    """Row × class."""
    return fit.predict(test).filter(regex="^p_").to_numpy()[:, :-2]


def paired(name, differences, **target):
    """A mean difference over the draws, with its standard error."""
    name, value, *rest = figure(name, np.mean(differences), "{:+.4f}", **target)
    return name, f"{value} ± {pd.Series(differences).sem():.4f}", *rest
