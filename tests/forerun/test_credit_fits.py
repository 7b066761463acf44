"""Credit fits from end to end, on answers whose true probabilities are known."""

import io
import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import forerun
from forerun.data.credit.classes import THREE_BANDS
from forerun.inference.checks.check import Diagnosis
from forerun.inference.credit.checks import calibration, credit_checks
from forerun.inference.credit.effects import answer_effects
from forerun.inference.credit.forecast import FittedCredit
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.models.credit.contrasts import contrast_matrix, mixing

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


def test_the_fit_learns_which_answers_matter_and_by_how_much(fit, training):
    relevance = fit.trace["posterior"]["relevance"].median(["chain", "draw"]).to_series()
    assert relevance.idxmin() == "noise"
    fitted = FittedCredit(fit._record)
    effects = answer_effects(fitted.training, fitted.latent, fitted.answers)
    assert (effects[0].name, effects[-1].name) == ("a", "noise")
    (home,) = (effect for effect in effects if effect.name == "home")
    assert [home.values[end] for end in home.ends] == ["own", "rent"]
    lean = 1.2 * training["a"] + np.cos(1.5 * training["b"])
    own, rent = (softmax(np.outer(x, [-1, 0, 1]), axis=1)[:, 0].mean() for x in (lean, lean - 1))
    assert abs(home.rise.mean() - (rent - own)) < 3 * home.rise.std() < 0.15


def test_an_amount_that_few_people_have_still_shows_its_effect():
    rng = np.random.default_rng(1)
    arrears = (rng.random(600) < 0.05) * rng.lognormal(6, 1, 600)
    default = rng.random(600) < np.where(arrears > 0, 0.85, 0.1)
    table = pd.DataFrame({"noise": rng.normal(size=600), "arrears": arrears, "y": 1 * default})
    fit = forerun.fit_credit(table, band="y", adverse=1, method="variational", seed=1)
    fitted = FittedCredit(fit._record)
    first, _ = answer_effects(fitted.training, fitted.latent, fitted.answers)
    assert first.name == "arrears"
    assert first.rise.mean() > 0.5


def test_a_reason_s_rise_is_what_the_typical_answer_would_take_away(fit, training):
    typical = {name: training[name].median() for name in ("a", "b", "noise")}
    typical["home"] = training["home"].mode()[0]
    table = pd.DataFrame([typical | {"a": -1.5, "b": 2}, typical | {"a": 2}])
    found = fit.predict(table, reasons=5)
    reasons = found.filter(like="reason").iloc[0].tolist()[:2]
    assert sorted(reasons) == ["a", "b"]
    assert found["rise_1"][0] >= found["rise_2"][0] > 0.1
    for rank, name in enumerate(reasons, start=1):
        without = fit.predict(table.assign(**{name: typical[name]}))["p_low"][0]
        assert found[f"rise_{rank}"][0] == pytest.approx(found["p_low"][0] - without, abs=0.03)
    assert "a" not in found.filter(like="reason").iloc[1].tolist()
    assert (found["reason_5"].tolist(), found["rise_5"].isna().all()) == (["", ""], True)
    with pytest.raises(forerun.InputError, match="reasons: found -1"):
        fit.predict(table, reasons=-1)


def test_a_flag_of_a_skewed_amount_from_the_command_line(cli, tmp_path):
    rng = np.random.default_rng(0)
    z = rng.normal(size=800)
    truth = expit(2 * z - 1)
    table = pd.DataFrame({"owed": np.exp(3 * z), "y": np.where(rng.random(800) < truth, "X", "ok")})
    table.to_csv(path := tmp_path / "loans.csv", index=False)
    options = "--band", "y", "--adverse", "x", "--method", "variational", "--seed", 1
    assert cli("fit", "credit", path, *options, "-o", tmp_path / "fit.nc").status == 0
    done = cli("predict", tmp_path / "fit.nc", "--at", path, "--reasons", 1, "--format", "csv")
    found = pd.read_csv(io.StringIO(done.stdout))
    assert " ".join(found.columns[2:]) == "p_ok p_X p_X_lower p_X_upper label reason_1 rise_1"
    assert np.abs(found["p_X"] - truth).mean() < 0.04


def test_unordered_classes_forecast_alike_in_any_order():
    table = people(150, 4)[0].assign(band=lambda t: t["band"].map({0: "x", 1: "y", 2: "z"}))
    how = {"band": "band", "ordered": False, "method": "variational", "seed": 1, "draws": 4000}
    one, other = (
        forerun.fit_credit(table, classes=list(order), **how).predict(table)[["p_x", "p_y", "p_z"]]
        for order in ("xyz", "zxy")
    )
    np.testing.assert_allclose(one, other, atol=0.025)


def test_too_many_rows_for_a_method_or_a_kernel_name_the_other(training, monkeypatch):
    monkeypatch.setattr("forerun.inference.credit.fitting.MAX_SAMPLED_ROWS", 399)
    monkeypatch.setattr("forerun.models.credit.inputs.MAX_ISOTROPIC_ROWS", 399)
    with pytest.raises(forerun.InputError, match=r"there are 400\. Use --method variational"):
        forerun.fit_credit(training, band="band")
    with pytest.raises(forerun.InputError, match=r"there are 400\. Use the kernel 'ard'"):
        forerun.credit_model(training, band="band", kernel="isotropic")


def test_a_format_1_fit_keeps_its_forecasts_and_columns_and_has_the_new_sections(monkeypatch):
    folder = Path(__file__).parents[1] / "released" / "format-1"
    then = json.loads((folder / "forecasts.json").read_text())["credit.nc"]
    monkeypatch.delattr("forerun.models.credit.observations.Encoder.learn")
    fit, rows = forerun.load(folder / "credit.nc"), pd.DataFrame(then["rows"])
    now = fit.predict(rows)
    assert list(now) == [*rows, *P, "p_low_lower", "p_low_upper", "label"]
    np.testing.assert_allclose(now[then["column"]], then["values"], atol=5e-5)  # kept to 4 places
    assert {"effects", "prior_predictive"} <= set(fit.figures())


def test_the_sampler_matches_importance_sampling_from_the_prior():
    table = people(7, 3)[0].assign(band=[0, 0, 0, 1, 2, 2, 2])
    rng, count = np.random.default_rng(0), 400_000
    model = forerun.credit_model(table, band="band")
    fit = forerun.from_draws(model, sample(model, Sampler(1000, 300, 2), 1), seed=1)

    basis = FittedCredit(fit._record).basis
    prior = {
        "log_length_scale": -1 + 2.6 * rng.beta(3, 3, count),
        "amplitude": rng.lognormal(0, 0.6, count),
        "second_scale": rng.lognormal(np.log(0.35), 0.6, count),
        "correlation": 2 * rng.beta(3, 3, count) - 1,
        "relevance_spread": rng.lognormal(np.log(0.55), 0.5, count),
    }
    relevance = np.exp(prior["relevance_spread"][:, None] * rng.normal(size=(count, 4)))
    relevance /= np.sqrt(np.mean(relevance**2, axis=1, keepdims=True))
    parts = rng.lognormal(np.log([0.6, 0.35, 1]), [0.7, 0.6, 0], (count, 3))
    parts /= np.linalg.norm(parts, axis=1, keepdims=True)
    scales = basis.scales(parts, relevance, prior["log_length_scale"])
    lower = mixing(2, prior["amplitude"], prior["second_scale"], prior["correlation"])
    f = basis.training @ (scales[..., None] * rng.normal(size=(count, basis.size, 2))) @ lower.mT
    p = softmax((f + rng.normal(0, 2, (count, 1, 2))) @ contrast_matrix(3), axis=-1)
    weight = p[:, np.arange(7), table["band"]].prod(axis=1)
    assert weight.sum() ** 2 / (weight**2).sum() > 3000
    # Four standard errors, for probabilities with an sd of 0.28 and 1,000 draws against 3,000.
    np.testing.assert_allclose(fit.predict(table)[P], np.average(p, 0, weight), atol=0.04)
    for name in ("amplitude", "log_length_scale", "relevance_spread"):
        sampled = fit.trace["posterior"][name]
        assert sampled.mean() == pytest.approx(
            np.average(prior[name], 0, weight), abs=0.15 * float(sampled.std())
        )


def test_a_saved_fit_forecasts_the_same_without_pymc(fit, training, tmp_path):
    fit.save(tmp_path / "fit.nc")
    training.head(5).to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", tmp_path / "fit.nc", "--at", tmp_path / "new.csv", "--format", "csv"]
    command += ["--reasons", "2"]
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
    assert calibration(THREE_BANDS, 0, rng.random(2000) < chance, chance).status == "PASS"
    assert calibration(THREE_BANDS, 0, rng.random(2000) < 0.5, chance).status != "PASS"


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
    for cuts, cause in [(["--cuts", "800,620"], "out of order"), ([], "needs one or more cuts")]:
        refused = cli(*command, *cuts)
        assert refused.status == 2
        assert cause in refused.stderr
