"""Peak memory, failed runs, and the requests that follow from them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.data.runs.reader import read_runs
from forerun.data.runs.roles import Roles
from forerun.inference.runs.failures import FailureRisk, is_risky
from forerun.reports.requests import sbatch_lines

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
FAULTS = Path(__file__).parents[1] / "samples" / "table-faults"
GIB = 2**30


def simulated(size, seed):
    rng = np.random.default_rng(seed)
    seconds = (100 + 600 * size) * rng.lognormal(0, 0.1, len(size))
    peak = (0.5 + size) * GIB * rng.lognormal(0, 0.05, len(size))
    return pd.DataFrame({"size": size, "seconds": seconds, "peak_bytes": peak.round()})


@pytest.fixture(scope="module")
def fit(quick_run_fit):
    return quick_run_fit(
        simulated(np.repeat([1.0, 2, 4, 8], 100), 1), "seconds", memory="peak_bytes"
    )


@pytest.fixture(scope="module")
def fit_file(fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "fit.nc"
    fit.save(path)
    return path


@pytest.mark.parametrize(("risk", "least"), [(0.2, 0.08), (0.02, 0)])
def test_new_runs_are_killed_no_more_often_than_the_risk(fit, risk, least):
    request, new = fit.recommend({"size": 4}, risk).iloc[0], simulated(np.full(20_000, 4.0), 2)
    killed = (new["seconds"] > request["seconds"]) | (new["peak_bytes"] > request["memory_bytes"])
    assert least <= killed.mean() < 1.3 * risk
    assert request["memory_bytes"] < 1.3 * 4.5 * GIB


def test_without_settings_the_request_covers_runs_like_the_measured_ones(fit):
    with pytest.warns(forerun.ForerunWarning, match="With no size given"):
        (request,) = fit.recommend(risk=0.02).to_dict("records")
    assert 8.5 * GIB < request["memory_bytes"] < 11 * GIB
    assert 4_900 < request["seconds"] < 7_000


def test_each_program_gets_a_request_and_no_memory_without_its_model(program_fit):
    found = program_fit.recommend().set_index("program")
    assert found["memory_bytes"].isna().all()
    assert 1 < found.loc["p2", "seconds"] / (9 * 16.2 * 1.5) < 1.3


def test_the_lines_for_sbatch_round_the_request_up(cli, fit, fit_file):
    outcome = cli("recommend", fit_file, "size=8", "--for", "sbatch")
    pattern = r"# size=8\n#SBATCH --time=0-(\d\d):(\d\d):00\n#SBATCH --mem=(\d+)M\n"
    hours, minutes, memory = map(int, re.fullmatch(pattern, outcome.stdout).groups())
    request = fit.recommend({"size": 8}).iloc[0]
    assert 0 <= 3600 * hours + 60 * minutes - request["seconds"] < 60
    assert 0 <= memory * 2**20 - request["memory_bytes"] < 2**20


def test_a_name_cannot_leave_its_comment():
    requests = pd.DataFrame({"job": ["a\nreboot"], "seconds": 93_600.0, "memory_bytes": np.nan})
    assert sbatch_lines(requests) == "# job=a\\nreboot\n#SBATCH --time=1-02:00:00"


@pytest.mark.parametrize(
    ("flags", "message"), [(["--risk=0"], "from 0.001 to 0.5"), (["--for=pbs"], "found 'pbs'")]
)
def test_a_bad_request_is_named(cli, fit_file, flags, message):
    outcome = cli("recommend", fit_file, *flags)
    assert outcome.status == 2
    assert message in outcome.stderr


def test_a_plan_must_fit_in_the_memory(fit):
    assert set(fit.plan({"size": [1, 2, 4, 8]}, memory="4GiB")["size"]) == {1, 2}
    with pytest.raises(forerun.InputError, match="no candidate is likely to fit"):
        fit.plan({"size": [4, 8]}, memory="1GiB")


def test_the_report_has_the_memory_too(fit_file, tmp_path):
    forerun.report(fit_file, tmp_path / "report.html")
    assert re.search(r"8\.\d+ GiB with size=8", (tmp_path / "report.html").read_text())


def test_a_run_killed_for_memory_is_a_lower_bound(quick_run_fit):
    """Memory looks flat in the runs that finished."""
    table = pd.DataFrame({"size": [1, 1, 2, 2, 8, 8], "seconds": [10, 11, 20, 21, 5, 5]})
    table["peak"] = ["1GB", "1.02GB", "1.03GB", "1GB", ">6GB", ">6GB"]
    fit = quick_run_fit(table, "seconds", memory="peak")
    assert fit.recommend({"size": 8}, 0.5)["memory_bytes"].item() > 6 * GIB
    assert fit.predict({"size": 8})["median"].item() > 30


def test_a_slurm_timeout_is_a_lower_bound(quick_run_fit):
    fit = quick_run_fit(FAULTS / "sacct-states.txt", "Elapsed")
    assert fit.predict({"NCPUS": 1})["lower"].item() > 14_400


def test_plan_and_next_avoid_settings_at_which_every_run_failed(quick_run_fit, tmp_path):
    quick_run_fit(FAULTS / "failed-settings.csv", "seconds").save(tmp_path / "fit.nc")
    fit, candidates = forerun.load(tmp_path / "fit.nc"), {"machines": [1, 2, 4, 6, 8]}
    with pytest.warns(forerun.ForerunWarning, match="runs failed.*machines=1, machines=2"):
        assert set(fit.plan(candidates, price=1, deadline="1h")["machines"]) == {4, 6, 8}
    with pytest.warns(forerun.ForerunWarning, match="Put last 2 candidates"):
        assert set(fit.suggest(candidates)["machines"].tail(2)) == {1, 2}
    with pytest.warns(forerun.ForerunWarning, match="likely to fail"):
        fit.predict({"machines": 1})


def chances(fails, sizes):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"size": rng.uniform(1, 100, 300), "queue": rng.choice(list("abc"), 300)})
    runs = read_runs(table.assign(seconds=1, failed=fails(table["size"], rng)), Roles("seconds"))
    return FailureRisk(runs).chance(pd.DataFrame({"size": sizes, "queue": "a"}))


def test_failures_of_large_inputs_carry_over_to_larger_ones():
    small, large, larger = chances(lambda size, _: size > 70, [20.0, 90, 1_000])
    assert small < 0.05
    assert min(large, larger) > 0.85


def test_failures_at_random_rule_nothing_out():
    found = chances(lambda size, rng: rng.random(len(size)) < 0.15, np.linspace(1, 100, 50))
    assert not is_risky(found).any()
    assert found.mean() == pytest.approx(0.15, abs=0.06)


def test_every_timeout_counts(quick_run_fit):
    seconds = np.random.default_rng(1).lognormal(np.log(100), 0.2, 60)
    fit = quick_run_fit(pd.DataFrame({"took": seconds.clip(max=102)}), timeout=102)
    draws = fit.predict_draws(pd.DataFrame({"job": [1]}))
    assert float((draws < 102).mean()) == pytest.approx((seconds < 102).mean(), abs=0.08)


def test_a_request_allows_for_a_slow_minority_and_for_kills(quick_run_fit):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"size": np.repeat([1, 2, 4], 40)})
    table["seconds"] = 100 * table["size"] * rng.lognormal(0, 0.03, 120)
    table["peak"] = [f"{mib:.0f}M" for mib in rng.normal(1_000, 20, 120)]
    table.loc[:5, "seconds"] *= 4
    table.loc[120] = [8, 10, ">4G"]
    fit = quick_run_fit(table, "seconds", memory="peak")
    mixed, steady, killed = fit.recommend({"size": [1, 2, 8]}).to_dict("records")
    assert (mixed["seconds"] > 400, steady["seconds"] < 400) == (True, True)
    assert killed["memory_bytes"] > 4 * GIB
    assert fit.predict({"size": 1})["upper"].item() > 180


def test_a_program_that_no_run_had_gets_no_request(program_fit):
    with pytest.warns(forerun.ForerunWarning, match="No run of 'new' gave a time"):
        found = program_fit.recommend({"program": ["p0", "new"]})
    assert list(found["seconds"].isna()) == [False, True]
    assert len(program_fit.recommend({"size": 4})) == 6
