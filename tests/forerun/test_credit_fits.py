"""Credit fits from end to end, on answers whose true probabilities are known."""

import io
import json
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import forerun
from forerun.inference.checks.check import Diagnosis
from forerun.inference.credit.checks import calibration, credit_checks
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.models.credit.basis import CONTRASTS
from forerun.models.credit.priors import mixing

P = ["p_low", "p_medium", "p_high"]
pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")


def people(count, seed):
    """Answers and bands, and the true probabilities: a curve in one answer, and a category."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 3)), columns=["a", "b", "noise"])
    table["home"] = rng.choice(["own", "rent"], count)
    lean = 1.2 * table["a"] + np.cos(1.5 * table["b"]) - (table["home"] == "rent")
    truth = softmax(np.outer(lean, [-1, 0, 1]), axis=1)
    return table.assign(band=(rng.random((count, 1)) > truth.cumsum(axis=1)).sum(axis=1)), truth


@pytest.fixture(scope="module")
def training():
    return people(400, 1)[0]


@pytest.fixture(scope="module")
def fit(training):
    return forerun.fit_credit(training, band="band", seed=1, draws=500, tune=200)


def test_probabilities_and_their_intervals_recover_the_truth(fit):
    table, truth = people(500, 2)
    result = fit.predict(table)
    np.testing.assert_allclose(result[P].sum(axis=1), 1)
    error, baseline = (np.abs(p - truth).mean() for p in (result[P].to_numpy(), truth.mean(axis=0)))
    assert error < baseline / 3
    assert (
        np.mean((result["p_low_lower"] < truth[:, 0]) & (truth[:, 0] < result["p_low_upper"]))
        > 0.75
    )


def test_the_sampler_matches_importance_sampling_from_the_prior():
    table = people(7, 3)[0].assign(band=[0, 0, 0, 1, 2, 2, 2])
    rng, count = np.random.default_rng(0), 500_000
    model = forerun.credit_model(table, band="band")
    fit = forerun.from_draws(model, sample(model, Sampler(1000, 300, 2), 1), seed=1)

    basis = FittedCredit(fit._record).basis
    prior = {
        "log_length_scale": -1 + 2.6 * rng.beta(3, 3, count),
        "amplitude": rng.lognormal(0, 0.6, count),
        "second_scale": rng.lognormal(np.log(0.35), 0.6, count),
        "correlation": 2 * rng.beta(3, 3, count) - 1,
    }
    at_nodes = basis.node_weights(prior["log_length_scale"])
    lower = mixing(prior["amplitude"], prior["second_scale"], prior["correlation"])
    f = np.tensordot(at_nodes, basis.training, 1) @ rng.normal(size=(count, 6, 2)) @ lower.mT
    p = softmax((f + rng.normal(0, 2, (count, 1, 2))) @ CONTRASTS, axis=-1)
    weight = p[:, np.arange(7), table["band"]].prod(axis=1)
    assert weight.sum() ** 2 / (weight**2).sum() > 3000
    # Four standard errors, for probabilities with an sd of 0.28 and 1,000 draws against 3,000.
    np.testing.assert_allclose(fit.predict(table)[P], np.average(p, 0, weight), atol=0.04)
    for name in ("amplitude", "log_length_scale"):
        sampled = fit.trace["posterior"][name]
        assert sampled.mean() == pytest.approx(
            np.average(prior[name], 0, weight), abs=0.15 * float(sampled.std())
        )


def test_a_saved_fit_forecasts_the_same_without_pymc(fit, training, tmp_path):
    fit.save(tmp_path / "fit.nc")
    training.head(5).to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", tmp_path / "fit.nc", "--at", tmp_path / "new.csv", "--format", "csv"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "forerun", *command],
        capture_output=True,
        text=True,
        check=True,
    )
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(done.stdout))[P], fit.predict(training).head(5)[P], atol=1e-5
    )
    assert "pymc" not in done.stderr
    assert "arviz" not in done.stderr


def test_rows_keep_their_index_and_other_columns(fit, training):
    table = training.head(4).set_axis(list("wxyz")).assign(note="=1+1")
    pd.testing.assert_frame_equal(fit.predict(table)[table.columns], table)
    assert fit.predict_draws(table).sizes == {"row": 4, "sample": 1000, "band": 3}


def test_population_matching_gives_the_training_share(fit, training):
    labels = fit.predict(training, labels="population")["label"]
    assert (labels == "low").sum() == (training["band"] == 0).sum()


def test_unseen_and_missing_answers_warn_and_a_missing_column_is_refused(fit):
    table = pd.DataFrame(
        {"a": [0, 0, 0, None], "b": 0, "noise": 0, "home": ["own", "boat", "rent", "own"]}
    )
    with pytest.warns(forerun.ForerunWarning) as caught:
        p_low = fit.predict(table)["p_low"]
    assert "'boat' is a category that the fit has not seen" in str(caught[0].message)
    assert "1 answer missing" in str(caught[1].message)
    assert p_low[0] < p_low[1] < p_low[2]
    with pytest.raises(forerun.InputError, match="missing column 'home'"):
        fit.predict(table.drop(columns="home"))
    with pytest.raises(forerun.InputError, match="'sum_stage' does not apply"):
        fit.predict(table, sum_stage=False)


def test_the_model_checks_pass_and_arviz_agrees_with_the_left_out_loss(fit, training):
    checks = Diagnosis(credit_checks(fit.trace, thorough=True))
    assert checks.problems == []
    held_out = fit.trace["survey"]["held_out"].to_numpy()[np.arange(400), training["band"]]
    assert az.loo(fit.trace).elpd == pytest.approx(np.log(held_out).sum(), abs=2)


def test_shuffled_bands_and_a_thin_band_fire_their_checks(training):
    table = training.assign(band=np.random.default_rng(0).permutation([0] * 10 + [1, 2] * 195))
    found = forerun.fit_credit(table, band="band", method="variational", seed=1).diagnose()
    status = {check.name: check.status for check in found.checks}
    assert (status["skill"], status["band sizes"], status["R-hat"]) == ("REVIEW", "REVIEW", "N/A")
    assert status["variational bound"] == "PASS"


def test_overconfidence_fires_the_calibration_check():
    rng = np.random.default_rng(0)
    chance = rng.uniform(size=2000)
    assert calibration("low", rng.random(2000) < chance, chance).status == "PASS"
    assert calibration("low", rng.random(2000) < 0.5, chance).status != "PASS"


def test_the_commands_take_an_untidy_survey(training, cli, tmp_path):
    table = pd.concat([training.head(60)] * 2).assign(wave=1, **{"Person ID": range(120)})
    table = table.assign(score=table.pop("band") * 200 + 500, a=table["a"].mask(table["a"] > 1))
    table.to_csv(path := tmp_path / "survey.csv", index=False)
    assert (
        json.loads(cli("inspect", path, "--as", "credit", "--format", "json").stdout)["rows"] == 120
    )

    command = [
        "fit",
        "credit",
        path,
        "--score",
        "score",
        "-o",
        tmp_path / "fit.nc",
        "--method",
        "variational",
    ]
    assert "looks like an identifier" in cli(*command, "--cuts", "620,800").stderr
    fitted = cli(*command, "--cuts", "620,800", "--ignore", "person_id")
    assert fitted.status == 0
    assert "identifier" not in fitted.stderr
    one = cli(
        "predict", tmp_path / "fit.nc", "a=0.5", "b=0", "noise=0", "home=own", "--format", "json"
    )
    assert sum(json.loads(one.stdout)[0][name] for name in P) == pytest.approx(1)
    for cuts, cause in [(["--cuts", "800,620"], "out of order"), ([], "needs two cuts")]:
        refused = cli(*command, *cuts)
        assert refused.status == 2
        assert cause in refused.stderr
