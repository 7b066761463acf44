"""Forecasts beyond the runs: of known scaling laws, of several programs, and of long tables."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forerun

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
FAULTS = Path(__file__).parents[1] / "samples" / "table-faults"
LAWS = {
    "start-up and a cost for each unit": (lambda x: 20 + 3 * x, 0),
    "a cube": (lambda x: x**3, 0),
    "serial and parallel work": (lambda x: 10 + 500 / x, 0),
    "a size that is mostly a fixed file": (lambda x: 15 + 10 * x, 300),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_scaling_law_holds_at_four_times_the_largest_run(quick_run_fit, name):
    (law, fixed), x = LAWS[name], np.array([1.0, 2, 3, 4, 6, 8, 12, 16])
    took = law(x) * np.random.default_rng(1).lognormal(0, 0.02, len(x))
    fit = quick_run_fit(pd.DataFrame({"size": fixed + x, "took": took}))
    found = fit.predict({"size": fixed + 64}).iloc[0]
    assert found["median"] == pytest.approx(law(64), rel=0.2)
    assert found["lower"] < law(64) < found["upper"]


def test_sizes_that_hardly_differ_give_no_wild_forecast(quick_run_fit):
    fit = quick_run_fit(pd.DataFrame({"size": [1e6, 1e6 + 3, 1e6 + 9], "took": [100, 103, 106]}))
    found = fit.predict({"size": 2e6}).iloc[0]
    assert 30 < found["median"] < 400
    assert found["upper"] > 200


def test_a_zero_among_the_sizes_keeps_the_scale(quick_run_fit):
    fit = quick_run_fit(FAULTS / "zero.csv", "seconds")
    found = fit.predict({"size": [0, 500_000]})["median"]
    assert list(found) == pytest.approx([1, 5_001], rel=0.05)
    with pytest.raises(forerun.InputError, match="at least 0"):
        fit.predict({"size": -1})


def test_a_mistyped_run_is_named_wherever_the_fit_is_used_and_not_believed(quick_run_fit):
    fit = quick_run_fit(FAULTS / "outlier.csv", "seconds")
    with pytest.warns(forerun.ForerunWarning, match="machines=6 took 0.185 s"):
        assert fit.predict({"machines": 6})["median"].item() == pytest.approx(185, rel=0.06)
    with pytest.warns(forerun.ForerunWarning, match="machines=6 took 0.185 s"):
        assert not fit.plan({"machines": range(1, 17)}, deadline=10)["meets"].any()


def test_a_program_seen_three_times_borrows_its_curve_and_the_machines_speed(program_fit):
    found = program_fit.predict({"program": "rare", "machine": ["quick", "slow"], "size": 16})
    assert list(found["median"]) == pytest.approx([810, 1_215], rel=0.2)


def test_each_program_has_its_own_measured_range(program_fit):
    for program, warned in [("p0", False), ("rare", True)]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            program_fit.predict({"program": program, "machine": "quick", "size": 10})
        assert any("outside the measured range" in str(w.message) for w in caught) == warned


def test_a_new_program_or_machine_widens_the_interval(program_fit):
    found = program_fit.predict({"program": ["p1", "new"], "machine": ["quick", "odd"], "size": 4})
    known, new_machine, new_program, _ = found["upper"] / found["lower"]
    assert 1.5 * known < new_machine < new_program / 5


def test_a_fit_of_programs_is_saved_reported_and_extended(
    quick_run_fit, program_fit, program_table, tmp_path
):
    program_fit.save(tmp_path / "fit.nc")
    fit = forerun.load(tmp_path / "fit.nc")
    fit.predict({"program": "new", "machine": "slow", "size": 4})  # must leave the fit as it was
    pd.testing.assert_frame_equal(fit.predict(program_table), program_fit.predict(program_table))
    fit.report(tmp_path / "report.html")
    assert "Of 6 programs, p4 takes the most" in (tmp_path / "report.html").read_text()
    later = program_table.head(1).assign(program="later", seconds=7_000)
    extended = quick_run_fit(later, None, extend=fit, draws=50, chains=1)
    assert extended.predict(later)["median"].item() == pytest.approx(7_000, rel=0.1)


def test_a_long_table_is_forecast_from_all_its_runs(quick_run_fit):
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {"size": rng.uniform(1, 10, 6_000), "disk": ["rare"] * 8 + ["ssd"] * 5_992}
    )
    truth = (5 + 10 * table["size"]) * np.where(table["disk"] == "rare", 2, 1)
    table["took"] = truth * rng.lognormal(0, 0.05, len(table))
    table.loc[100, "took"] *= 1_000
    fit = quick_run_fit(table, draws=40, tune=100, chains=1)
    assert any("cells" in note for note in fit.notes)
    assert "cannot explain 1 run" in str(fit.diagnose())
    found = fit.predict(table)
    assert (found["median"] / truth - 1).abs().max() < 0.1
    assert 0.87 < found["took"].between(found["lower"], found["upper"]).mean() < 0.94
    few = fit.predict(table.head(20))  # these get all the draws
    np.testing.assert_allclose(found["upper"].head(20), few["upper"], rtol=0.04)
