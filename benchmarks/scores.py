"""Scores of predictive draws against the times that came true."""

import numpy as np
import pandas as pd
from scipy import stats

LEVELS = (0.5, 0.8, 0.9, 0.95)


def scores(draws, seconds):
    """For each job: the median's error, which intervals held, and the 90% interval score.

    That score is the width plus 20 times any miss (Gneiting and Raftery 2007), in log seconds.
    """
    draws, truth = np.log(draws), np.log(np.asarray(seconds))
    rank = (draws < truth[:, None]).mean(axis=1)
    lower, median, upper = np.quantile(draws, [0.05, 0.5, 0.95], axis=1)
    missed = np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0)
    return pd.DataFrame(
        {
            "error": np.abs(np.expm1(median - truth)),
            "score": upper - lower + 20 * missed,
            **{level: np.abs(rank - 0.5) <= level / 2 for level in LEVELS},
        }
    )


def coverage_band(held, trace, level, comparisons):
    """A binomial band that holds for all the comparisons together, 95% of the time.

    Jobs forecast from one trace err together, so they count as fewer independent ones.
    """
    by_trace = held.groupby(trace).mean()
    independent = len(by_trace) * held.var() / by_trace.var()
    count = round(np.clip(np.nan_to_num(independent), len(by_trace), len(held)))
    tail = 0.025 / comparisons
    return stats.binom(count, level).ppf([tail, 1 - tail]) / count


def summary(table, by):
    """Mean scores of each group, as text."""
    forms = {"error": "{:.1%}", "score": "{:.3f}", **dict.fromkeys(LEVELS, "{:.0%}")}
    means = table.groupby(by, sort=False)[list(forms)].mean()
    text = pd.DataFrame({name: means[name].map(form.format) for name, form in forms.items()})
    return text.rename(columns={level: f"held at {level:.0%}" for level in LEVELS}).to_string()
