"""The report of a fit of runs says what the simulated job really does."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.inference.checks.comparison import compare, obstacle
from forerun.inference.forecasts import TimePredictor, accuracy
from forerun.inference.runs.effects import SettingEffects
from forerun.inference.runs.forecast import RunForecaster
from forerun.reports.runs.contents import run_contents
from forerun.reports.runs.curves import path

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")


def text(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page.read_text())).split())


def test_the_factors_are_the_true_ones(run_fit):
    ratios = SettingEffects(RunForecaster(run_fit._record, 1)).ratios()
    assert list(ratios.index) == ["machines", "size", "colour"]
    # At size 2, 1 machine takes 410 s and 16 take 35 s.
    assert ratios.loc["machines", "median"] == pytest.approx(410 / 35, rel=0.2)
    assert ratios.loc["colour", "upper"] < 1.15


def test_the_curve_keeps_tied_settings_together(quick_run_fit, run_table):
    table = run_table.drop(columns="colour")
    table.insert(0, "memory", 8 * table["machines"])
    effects = SettingEffects(RunForecaster(quick_run_fit(table, draws=50)._record, 1))
    assert (effects.free, effects.dependents("machines")) == (["machines", "size"], ["memory"])
    curve = path(effects, "machines")
    assert list(curve["machines"].iloc[[0, -1]]) == [1, 16]
    np.testing.assert_allclose(curve["memory"], 8 * curve["machines"])


def test_the_page_reads_test_runs_like_the_fitted_ones(cli, run_fit_file, tmp_path):
    runs, page = tmp_path / "new.csv", tmp_path / "report.html"
    runs.write_text("machines,size,colour,took\n2,1,red,1m50s\n8,2,blue,60\n1,4,red,>5m\n")
    outcome = cli("report", run_fit_file, "--against", runs, "-o", page)
    assert outcome.status == 0
    assert "1 run timed out" in outcome.stderr
    words = text(page)
    assert float(re.search(r"On 2 measured jobs, the forecasts were ([\d.]+)%", words)[1]) < 10
    for expected in ("machines matters most", "colour hardly matters", "no clear sign of drift"):
        assert expected in words
    assert "come from all the runs" in words


def test_the_bottleneck_is_named_and_names_stay_text(quick_run_fit, run_table, tmp_path):
    disk, page = "<i>$disk$", tmp_path / "report.html"
    table = run_table.assign(cpu=0.25 * run_table["took"], **{disk: 0.75 * run_table["took"]})
    fit = quick_run_fit(table, volume="size", resources=["cpu", disk], draws=9)
    fit.save(tmp_path / "fit.nc")
    forerun.report(tmp_path / "fit.nc", page)
    share = re.search(rf"The bottleneck is {re.escape(disk)}, with (\d+)%", text(page))[1]
    assert int(share) == pytest.approx(75, abs=2)
    assert disk not in page.read_text()


@pytest.mark.parametrize(
    ("settings", "charts"),
    [({}, []), ({"kind": list("abc")}, ["scaling", "left_out"])],
)
def test_three_runs_without_numbers_are_checked_and_reported(quick_run_fit, settings, charts):
    fit = quick_run_fit(pd.DataFrame(settings | {"took": [30, 33, 31]}))
    contents = run_contents(fit._record, 1)[""]
    assert [chart.name for section in contents.sections for chart in section.charts] == charts
    assert re.search(r"\b3\d(\.\d)? s", " ".join(contents.findings))
    status = {check.name: check.status for check in fit.diagnose().checks}
    assert (status["left-out error"], status["outlying runs"], status["drift"]) == (
        "N/A",
        "PASS",
        "N/A",
    )


def test_loo_prefers_the_better_priors(quick_run_fit, run_fit, run_table):
    noisy = quick_run_fit(run_table, priors={"noise": (1, 0.01)}, draws=50)
    idatas = {"noisy": noisy.trace, "default": run_fit.trace}
    assert not obstacle(idatas)
    scores = compare(idatas)
    assert scores.index[0] == "default"
    assert abs(scores.loc["noisy", "elpd_diff"]) > 10


def test_any_other_forecaster_is_tested_on_typed_times_too(run_fit):
    plain = TimePredictor(RunForecaster(run_fit._record, 1))
    jobs = pd.DataFrame({"machines": [2, 8], "size": 1, "colour": "red", "seconds": ["2m", "0.5"]})
    assert list(accuracy(plain, jobs, None, "m").jobs["measured"]) == [120, 30]
