"""Time and memory of a credit fit on all 5,636 rows of a survey, against 1,000 of them.

Both fits have short chains, unless `--full` is given.
"""

import sys

import pandas as pd
from common import figure, peak_bytes, show, survey_draws, timed

import forerun

SAMPLER = {} if "--full" in sys.argv else {"chains": 2, "draws": 300, "tune": 150}


def main():
    _, some, rest = next(survey_draws("nfwbs", 1000))
    forerun.fit_credit(some, band="band", seed=1, draws=2, tune=2, chains=1)  # compiles
    short, _ = timed(forerun.fit_credit, some, band="band", seed=1, **SAMPLER)
    long, fit = timed(forerun.fit_credit, pd.concat([some, rest]), band="band", seed=1, **SAMPLER)
    show(
        "All rows",
        [
            figure("fit time, 1,000 rows", short, "{:.0f} s"),
            figure("fit time, all rows", long, "{:.0f} s"),
            figure("ratio", long / short, "{:.1f}×", at_most=8),
            figure("divergences", fit.summary()["divergences"].max(), "{}", at_most=0),
            figure("peak memory", peak_bytes() / 1e9, "{:.2f} GB", at_most=2),
        ],
    )


if __name__ == "__main__":
    main()
