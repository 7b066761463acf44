"""Several fits on one page."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from forerun.inference.checks.check import Diagnosis
from forerun.inference.checks.comparison import compare, obstacle
from forerun.inference.fits.record import Record
from forerun.inference.forecasts import Accuracy
from forerun.reports.accuracy import MAX_JOBS_SHOWN
from forerun.reports.fits import Reviewed, comparison, fits_page
from forerun.reports.page import Contents, render

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")


def normal_fit(name, mean=0.0, *, data="same", draws=200, observations=60, loo=True):
    """A closed-form fit of a family that adds nothing of its own."""
    y = np.random.default_rng(0).normal(size=observations)
    mu = xr.DataArray(
        np.random.default_rng(1).normal(mean, 0.1, (1, draws)), dims=("chain", "draw")
    )
    density = -((mu - xr.DataArray(y, {"row": range(observations)})) ** 2) / 2
    groups = {"posterior": mu.to_dataset(name="mu")}
    if loo:
        groups["log_likelihood"] = density.to_dataset(name="y")
    record = Record("normal", {"": xr.DataTree.from_dict(groups)}, {}, 1, (f"{data}.csv",), ())
    return Reviewed(name, record, 1, {}, Diagnosis(()), {"": Contents([], [], data)}, None)


def test_loo_ranks_fits_of_the_same_data():
    page = fits_page(
        [normal_fit("biased", 1.5), normal_fit("$right$"), normal_fit("far", data="b")]
    )
    overview, ranking = page.sections[:2]
    assert "not all of the same data" in overview.text[0]
    assert ranking.text[0].startswith("$right$ predicts left-out observations best")
    assert [row[0] for row in ranking.tables[0].rows] == ["1. $right$", "2. biased"]
    assert ranking.text[0] in page.lead
    assert render(page).count('class="verdict"') == 3


def test_loo_does_not_choose_between_like_fits():
    _, ranking = comparison([normal_fit("a"), normal_fit("b", 0.01)])
    assert "cannot tell" in ranking.text[0]


@pytest.mark.parametrize(
    ("other", "why"),
    [
        ({"data": "other"}, "observations differ"),
        ({"draws": 20}, "b has fewer than 100 draws"),
        ({"observations": 30}, "different subsamples"),
        ({"loo": False}, "b has no log likelihood"),
    ],
)
def test_it_says_why_loo_cannot_compare(other, why):
    (overview,) = comparison([normal_fit("a"), normal_fit("b", **other)])
    assert why in overview.text[0]
    assert len(overview.tables[0].rows) == 2


def test_the_traces_of_task_fits_can_be_ranked(task_fit):
    trace = task_fit.trace.isel(draw=slice(50))
    worse = trace.copy()
    worse["log_likelihood"] = trace["log_likelihood"].to_dataset() - 1
    traces = {"worse": worse, "fit": trace}
    assert not obstacle(traces)
    scores = compare(traces)
    assert list(scores.index) == ["fit", "worse"]
    assert abs(scores["elpd_diff"]["worse"]) == pytest.approx(
        scores["observations"]["fit"], abs=0.1
    )


def test_an_unlabelled_fit_has_its_figures_by_name(quick_fit, small_trace):
    fit = quick_fit(small_trace.drop(columns="local"), draws=4, tune=10)
    assert {"predictive_tasks", "read_mixture", "knot", "schedule"} <= set(fit.figures())


@pytest.mark.parametrize(("held", "warned"), [(900, False), (800, True)])
def test_intervals_that_miss_too_often_are_called_out(held, warned):
    times = {"measured": 10.0, "median": 11.0, "lower": 9.0, "upper": 12.0, "error": 0.1}
    jobs = pd.DataFrame(times | {"held": np.arange(1000) < held, "outside": False})
    accuracy = Accuracy("jobs.csv", pd.DataFrame({"size": range(1000)}), jobs)
    page = fits_page([replace(normal_fit("a"), accuracy=accuracy)])
    assert ("held too few" in render(page).partition("</header>")[0]) == warned
    assert len(page.sections[0].tables[0].rows) <= MAX_JOBS_SHOWN
