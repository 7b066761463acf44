"""`check` of a table of new runs."""

import pandas as pd
import pytest

import forerun

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")


@pytest.fixture
def runs():
    """By the formula behind `run_table`, each should take 110 s."""
    return pd.DataFrame({"machines": 4, "size": 2, "colour": "red", "took": [110, 60, 200]})


def test_each_run_is_judged_and_the_worst_gives_the_result(run_fit, runs):
    found, expected = run_fit.check(runs), run_fit.predict(runs).iloc[2]
    assert list(found.stages["status"]) == ["slow", "fast", "usual"]
    assert (found.status, found.seconds) == ("slow", 200)
    assert [found.lower, found.upper] == pytest.approx(list(expected[["lower", "upper"]]))


def test_the_command(cli, run_fit_file, runs, tmp_path):
    runs[:2].to_csv(path := tmp_path / "new.csv", index=False)
    assert cli("check", run_fit_file, path)[0] == 0
    runs.assign(state=["COMPLETED", "OUT_OF_MEMORY", "CANCELLED"]).to_csv(path, index=False)
    status, stdout, _ = cli("check", run_fit_file, path)
    assert (status, stdout.split(":")[0]) == (3, "failed")
    assert "out of memory" in stdout


def test_bad_input(run_fit, runs):
    with pytest.raises(forerun.InputError, match="machines"):
        run_fit.check(runs.drop(columns="machines"))
    with pytest.raises(forerun.InputError, match="risk: found 0"):
        run_fit.check(runs, risk=0)


def test_a_deadline_is_met_only_if_every_run_met_it(run_fit, runs):
    assert [run_fit.check(runs[:2], deadline=limit).p_on_time for limit in (100, 120)] == [0, 1]
