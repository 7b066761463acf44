"""`forerun evaluate credit`, and the report that it writes."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.cli import evaluate
from forerun.inference.evaluation.methods import METHODS

QUICK = ("--methods", "naive-bayes", "--folds", 2, "--repeats", 2, "--workers", 1)


@pytest.fixture(scope="module")
def cohort():
    table = forerun.simulate_cohort(200, seed=1)
    return table[[*table.columns[:30:6], "gender", "score", "source"]]


@pytest.fixture(scope="module")
def cohort_file(cohort, tmp_path_factory):
    path = tmp_path_factory.mktemp("cohort") / "cohort.csv"
    cohort.to_csv(path, index=False)
    return path


def test_a_sweep_is_saved_reported_and_resumed(cli, cohort_file, tmp_path, monkeypatch):
    sweep = ("--score", "score", "--sweep", "-100,750..820,850", "--steps", 4, "--group", "gender")
    command = ("evaluate", "credit", cohort_file, *sweep, *QUICK, "-o", tmp_path)
    first = cli(*command, "--format", "csv")
    assert first.status == 0
    assert "Skipped cuts -100 and 750: the low band is empty" in first.stderr
    assert first.stdout == (tmp_path / "scores.csv").read_text()
    scores = pd.read_csv(io.StringIO(first.stdout))
    assert scores["low_share"].is_monotonic_increasing
    assert (scores["source"] == "simulated").all()
    page = (tmp_path / "report.html").read_text()
    for words in ["(simulated)", "positive class", "Threshold-averaged", "research tool", "female"]:
        assert words in page

    monkeypatch.setattr(forerun.Evaluation, "report", lambda *_: None)  # drawing takes seconds
    again = cli(*command, "--format", "json", "--max-fpr", 0.123, "--costs", "50,1")
    assert "Resuming" in again.stderr
    found = json.loads(again.stdout)
    pd.testing.assert_frame_equal(pd.DataFrame(found["scores"]), scores)
    np.testing.assert_allclose(pd.DataFrame(found["mixture"])["fpr"], 0.123)

    refused = cli(*command, "--folds", 3)
    assert refused.status == 2
    assert "folds 2 (now 3)" in refused.stderr


def test_the_table_says_what_is_positive_and_simulated(cli, cohort_file):
    done = cli("evaluate", "credit", cohort_file, "--score", "score", "--cuts", "620,800", *QUICK)
    assert done.stdout.startswith("Scores on simulated data. The low band is the positive class.")
    assert "no progress is saved" in done.stderr


def test_a_band_column_with_untidy_answers(cohort, tmp_path):
    table = cohort.drop(columns=["score", "source"]).assign(band=np.arange(200) % 3, same=1)
    table.loc[0, "gender"], table.loc[1, "gender"] = "only one", None
    table = pd.concat([table, table[:3]])
    methods = ["naive-bayes", "elastic-net"]
    with pytest.warns(forerun.ForerunWarning):
        found = forerun.evaluate_credit(
            table, band="band", methods=methods, folds=2, repeats=1, workers=1, seed=1
        )
    assert any("repeat an earlier row" in note for note in found.notes)
    assert found.scores["tpr_lower"].isna().all()
    assert {"cut_low", "source"}.isdisjoint(found.scores)
    found.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "One repeat gives no 95% band" in page
    assert "(simulated)" not in page


def test_a_sweep_of_one_cut_with_the_user_s_labels(cli, cohort_file, tmp_path):
    outcome = "--score", "score", "--sweep", "600..700", "--steps", 2
    labels = "--classes", "bad,go\x07od", "--adverse", "go od"
    done = cli("evaluate", "credit", cohort_file, *outcome, *labels, *QUICK, "-o", tmp_path)
    assert "“go od” is the positive class" in done.stdout
    scores, score = pd.read_csv(tmp_path / "scores.csv"), pd.read_csv(cohort_file)["score"]
    assert scores["cut_1"].tolist() == [600, 700]
    np.testing.assert_allclose(scores["go od_share"], [(score > 600).mean(), (score > 700).mean()])
    assert (scores["auc"] > 0.55).all()
    page = (tmp_path / "report.html").read_text()
    assert "the class “go od” is the positive class" in page
    assert "low band" not in page


def test_the_sampled_gp_can_take_part(cohort):
    how = {"folds": 2, "repeats": 1, "workers": 1, "seed": 1, "score": "score", "cuts": (620, 800)}
    found = forerun.evaluate_credit(cohort, methods=["gp", "gp-isotropic"], sample=True, **how)
    assert found.scores["method"].tolist() == ["gp-nuts", "gp-isotropic"]
    assert found.scores["gap"].max() < 0.05


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cuts 800,620", "out of order"),
        ("--cuts -5,800", "the low band is empty"),
        ("--cuts 620,800 --folds 150", "rows, and 150 folds need 150"),
        ("--cuts 620,800 --sweep 1,2..3,4", "without fixed cuts"),
        ("--sweep 420,750", "expected two ends"),
        ("--sweep 420..820,850", "found 1 cut at one end and 2"),
        ("--cuts 620 --adverse medium", "adverse: found 'medium'"),
        ("--sweep 750,420..820,850", "out of order"),
        ("--sweep 2000,3000..4000,5000", "no cut can be used"),
        ("--folds 1", "folds: found 1"),
        ("--repeats 0", "repeats: found 0"),
        ("--steps 1", "steps: found 1"),
        ("--workers 0", "workers: found 0"),
        ("--methods gp,forest", "found 'forest'"),
        ("--labels best", "labels: found 'best'"),
        ("--costs 5", "expected two numbers"),
        ("--costs -1,nan", "Neither may be negative"),
        ("--max-fpr 10", "a rate from 0 to 1"),
        ("--max-fpr 0.1 --max-fnr 0.1", "not both"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(cli, cohort_file, tmp_path, flags, message):
    done = cli(
        "evaluate", "credit", cohort_file, "--score", "score", "-o", tmp_path, *flags.split()
    )
    assert done.status == 2
    assert message in done.stderr
    assert not any(tmp_path.iterdir())


def test_the_help_lists_every_method():
    assert evaluate.METHODS.split(", ") == list(METHODS)
