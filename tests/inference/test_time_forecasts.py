"""What a time forecast warns of, whatever the family."""

import warnings

import numpy as np
import pandas as pd

from forerun.data.tables import read_table
from forerun.inference.forecasts import forecast, outside_range


class LogNormalTimes:
    """The one setting is the spread of log time, which was measured up to 1."""

    size = 4000

    def settings(self, table):
        return table.frame

    def outside(self, settings):
        return outside_range("spread", settings["spread"], pd.Series([0, 1])).to_frame()

    def draws(self, settings, count):
        noise = np.random.default_rng(0).standard_normal(count)
        return np.exp(settings[["spread"]].to_numpy() * noise)


def warnings_for(*spreads):
    with warnings.catch_warnings(record=True, action="always") as caught:
        forecast(LogNormalTimes(), read_table(pd.DataFrame({"spread": spreads})), 0.9)
    return [str(warning.message) for warning in caught]


def test_a_mean_that_rests_on_a_few_draws_is_pointed_out():
    # The top 1% of a log-normal hold Φ(spread − 2.33) of its mean: 6% at 0.8, and 37% at 2.
    assert warnings_for(0, 0.1, 0.8) == []
    outside, lopsided = warnings_for(0.8, 2, 3)
    assert outside.startswith("spread=2 is outside the measured range (0 to 1).")
    assert outside.endswith("an extrapolation in 2 of 3 rows.")
    assert lopsided.startswith("A few very long draws set the mean in 2 of 3 rows")
