"""A search of 5,000 plans against simulating them all in full, and jobs of very many tasks."""

import warnings

import numpy as np
from common import figure, peak_bytes, show, timed

import forerun
from forerun.data import example
from forerun.data.settings import settings_grid

SEARCH = settings_grid(
    {
        **{side: [4608] for side in ("m", "l", "n")},
        "fm": range(1, 11),
        "fl": range(1, 6),
        "fn": range(1, 11),
        "machines": range(4, 9),
        "slots": [1, 2],
    }
)
DEADLINE, PRICE = 15, 0.4
BATCH = 500


def in_full(fit):
    """Each plan's expected cost, or infinity if it may be late."""
    costs = []
    for start in range(0, len(SEARCH), BATCH):
        plans = SEARCH[start : start + BATCH]
        seconds = fit.predict_draws(plans).to_numpy()
        cost = seconds * plans[["machines"]].to_numpy() * PRICE / 3600
        on_time = (seconds <= DEADLINE).mean(axis=1) >= 0.95
        costs.append(np.where(on_time, cost.mean(axis=1), np.inf))
    return np.concatenate(costs)


def search(fit):
    fit.plan(SEARCH[:100])  # loads the compiled scheduler
    raced, plans = timed(fit.plan, SEARCH, price=PRICE, deadline=DEADLINE)
    full, cost = timed(in_full, fit)
    assert np.isfinite(cost).sum() >= len(plans), "too few plans meet the deadline to compare"
    place = SEARCH.reset_index().merge(plans[list(SEARCH)])["index"]
    shared = len(set(place) & set(np.argsort(cost)[: len(plans)]))
    return [
        figure("the search", raced, "{:.1f} s", at_most=10),
        figure("faster than all in full", full / raced, "{:.0f}×", at_least=20),
        figure("winner's cost above theirs", plans["cost"][0] / cost.min() - 1, "{:.2%}"),
        figure("of their ten best, found", shared, "{}"),
    ]


def many_tasks(fit):
    def seconds(fm):
        job = {"m": 512 * fm, "l": 51_200, "n": 51_200, "fm": fm, "fl": 100, "fn": 100}
        return timed(fit.predict, job | {"machines": 50, "slots": 2})[0]

    # Both sizes get the same number of draws.
    one, four = seconds(100), seconds(400)
    return [
        figure("a million tasks", one, "{:.1f} s"),
        figure("four million, over that", four / one, "{:.1f}×"),
        figure("most memory, with the fit", peak_bytes() / 1e9, "{:.2f} GB", at_most=1),
    ]


def main():
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    fit = forerun.fit_tasks(example.TRACE, seed=1)
    show("Jobs of many tasks", many_tasks(fit))
    show(f"{len(SEARCH):,} plans", search(fit))


if __name__ == "__main__":
    main()
