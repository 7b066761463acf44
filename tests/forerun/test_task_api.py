"""Task fits from Python."""

import json

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import forerun

FORECAST = ["mean", "median", "lower", "upper"]


@pytest.fixture
def jobs(job):
    return pd.DataFrame([job, job | {"machines": 7}, job | {"fm": 5, "slots": 1}])


def relative_width(forecast):
    return ((forecast["upper"] - forecast["lower"]) / forecast["median"]).item()


def test_a_recorded_seed_repeats_the_fit(quick_fit, small_trace):
    def fit(seed):
        return quick_fit(small_trace, seed=seed, draws=20, tune=20)

    first = fit(None)
    again, other = fit(first.seed), fit(first.seed + 1)
    for group in ("posterior", "effects", "locality"):
        xr.testing.assert_equal(first.trace[group].to_dataset(), again.trace[group].to_dataset())
    assert not first.trace["posterior"]["shape"].equals(other.trace["posterior"]["shape"])


def test_a_forecast_has_a_seed_of_its_own(task_fit, jobs):
    assert_frame_equal(task_fit.predict(jobs, seed=5), task_fit.predict(jobs, seed=5))
    assert not task_fit.predict(jobs, seed=5).equals(task_fit.predict(jobs, seed=6))


def test_a_loaded_fit_gives_the_same_forecasts(task_fit, task_fit_file, jobs):
    loaded = forerun.load(task_fit_file)
    assert_frame_equal(loaded.predict(jobs), task_fit.predict(jobs), check_exact=True)
    assert (loaded.family, loaded.seed, loaded.notes) == ("tasks", 1, task_fit.notes)


def test_the_file_opens_with_plain_xarray(task_fit_file):
    tree = xr.load_datatree(task_fit_file)
    about = json.loads(tree.attrs.pop("forerun"))
    xr.testing.assert_equal(tree, forerun.load(task_fit_file).trace)
    assert (about["family"], about["seed"], about["settings"]["chains"]) == ("tasks", 1, 4)
    assert about["versions"]["pymc"] == pm.__version__
    assert tree["posterior"]["knot"].dims == ("chain", "draw")
    assert tree["posterior"]["r"].dims == ("chain", "draw", "compute_input")
    assert tree["locality"]["local"].dims == ("chain", "draw", "read")


def test_other_columns_and_the_index_are_carried_through(task_fit, jobs):
    table = jobs.assign(Owner=["007", None, "c"], seconds=[1.5, np.nan, 3]).set_axis(list("bab"))
    before = table.copy()
    forecast = task_fit.predict(table)
    assert list(forecast) == [*table, *FORECAST]
    assert_frame_equal(forecast[list(table)], before)
    assert_frame_equal(table, before)


def test_a_column_in_the_way_of_a_result_is_renamed(task_fit, jobs):
    with pytest.warns(forerun.ForerunWarning, match="input_mean"):
        forecast = task_fit.predict(jobs.assign(mean="mine"))
    assert (forecast["input_mean"] == "mine").all()


@pytest.mark.filterwarnings("error::pandas.errors.PerformanceWarning")
@pytest.mark.parametrize("read", [pd.read_csv, str])
def test_a_wide_table_is_forecast_and_ranked_without_a_complaint_from_pandas(
    task_fit, jobs, tmp_path, read
):
    notes = pd.DataFrame(1, jobs.index, [f"note_{i}" for i in range(150)])
    jobs.join(notes).to_csv(tmp_path / "jobs.csv", index=False)
    table = read(tmp_path / "jobs.csv")
    assert_frame_equal(task_fit.predict(table)[list(notes)], notes)
    assert_frame_equal(task_fit.plan(table, top=0)[list(notes)], notes)


def test_a_forecast_does_not_depend_on_the_other_rows(task_fit, jobs):
    one_by_one = pd.concat(task_fit.predict(jobs.loc[[row]]) for row in jobs.index)
    assert_frame_equal(task_fit.predict(jobs[::-1])[::-1], one_by_one, rtol=1e-12)


def test_a_forecast_summarises_its_draws(task_fit, jobs):
    draws = task_fit.predict_draws(jobs)
    expected = [draws.mean("sample"), *draws.quantile([0.5, 0.1, 0.9], "sample")]
    np.testing.assert_allclose(task_fit.predict(jobs, level=0.8)[FORECAST].T, expected)


def test_replication_and_tile_default_to_those_of_the_trace(task_fit, jobs):
    spelled_out = jobs.assign(replication=[3, np.nan, 3], tile=256)
    assert_frame_equal(task_fit.predict(spelled_out)[FORECAST], task_fit.predict(jobs)[FORECAST])


@pytest.mark.parametrize(
    ("name", "value"), [("machines", 64), ("slots", 8), ("replication", 2), ("tile", 64)]
)
def test_outside_the_measured_range_a_forecast_warns_and_widens(task_fit, job, name, value):
    many_waves = job | {"m": 36864, "fm": 48}
    with pytest.warns(forerun.ForerunWarning, match=f"{name}={value} is outside the measured"):
        outside = task_fit.predict(many_waves | {name: value})
    assert relative_width(outside) > 1.3 * relative_width(task_fit.predict(many_waves))


@pytest.mark.filterwarnings("error::forerun.ForerunWarning")
def test_between_measured_settings_there_is_no_warning(task_fit, job):
    assert len(task_fit.predict(job | {"machines": range(1, 9)})) == 8


def test_priors_take_effect(quick_fit, small_trace):
    priors = forerun.TaskPriors(
        rate={"write": 1e-8}, coefficient_sd={"write: level": 1e-4}, contention=(5.0, 0.001)
    )
    posterior = quick_fit(small_trace, priors=priors).trace["posterior"]
    np.testing.assert_allclose(posterior["contention"], 5.0, rtol=0.01)
    level = posterior["coefficient"].sel(term="write: level")
    np.testing.assert_allclose(level, np.log(1e-8), atol=1e-3)
