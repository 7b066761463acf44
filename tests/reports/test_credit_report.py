"""The report of a credit fit, its demo and its example, and the numbers behind its figures."""

import base64
import functools
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu, norm
from sklearn import metrics

import forerun
from forerun.data.credit.classes import THREE_BANDS
from forerun.inference.credit import metrics as credit_metrics
from forerun.inference.credit.forecast import FittedCredit, match_population
from forerun.inference.credit.prior_check import prior_check
from forerun.reporting import page
from forerun.reports.credit.exploration import exploration, feature_ranking
from forerun.reports.credit.groups import by_group
from forerun.reports.page import render

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
OUTCOME = {"score": "score", "cuts": (620, 800)}


@pytest.fixture(scope="module")
def cohort():
    return forerun.simulate_cohort(300, seed=1)


@pytest.fixture(scope="module")
def fit(cohort):
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        return forerun.fit_credit(
            cohort[:100], **OUTCOME, group="gender", method="variational", draws=200, seed=1
        )


def sections(made):
    return {section.title: section for section in made.sections}


def groups(band, p_low, group):
    flagged = match_population(p_low, np.mean(band == 0))
    return by_group(band == 0, p_low, flagged, group, THREE_BANDS)


def test_intervals_on_auc_and_on_a_difference_of_rates_hold():
    rng, adverse = np.random.default_rng(0), np.arange(200) < 50
    risks = rng.normal(size=(1000, 200)) + adverse
    _, lower, upper = np.transpose([credit_metrics.auc_estimate(risk, adverse) for risk in risks])
    truth = norm.cdf(2**-0.5)
    assert np.mean((lower < truth) & (truth < upper)) == pytest.approx(0.95, abs=0.025)
    # Newcombe (1998), table II: 56 of 70 against 48 of 80.
    found = credit_metrics.rate_difference(np.arange(70) < 56, np.arange(80) < 48)
    assert found == pytest.approx((0.2, 0.0524, 0.3339), abs=1e-4)


def test_a_gap_is_judged_by_its_own_interval_and_not_by_overlap():
    flagged = np.concatenate([np.arange(39) < 11, np.arange(39) < 20])
    first, second = credit_metrics.rate(flagged[:39]), credit_metrics.rate(flagged[39:])
    assert first.upper > second.lower
    section = by_group(np.ones(78, bool), flagged / 2, flagged, np.repeat([*"ab"], 39), THREE_BANDS)
    assert "from 28% in the group “a” to 51% in “b”" in section.text[0]
    assert "more than chance would explain" in section.text[0]
    assert re.fullmatch(r"−23\.1 \(−4\d\.\d to −\d\.\d\)", section.tables[1].rows[0][1])


def test_the_scores_match_their_definitions():
    rng = np.random.default_rng(0)
    probabilities, band = rng.dirichlet([2, 2, 2], 200), rng.integers(3, size=200)
    tied, low = probabilities[:, 0].round(1), band == 0
    labelled = tied >= np.append(np.inf, np.unique(tied)[::-1])[:, None]
    expected = labelled[:, ~low].mean(axis=1), labelled[:, low].mean(axis=1)
    np.testing.assert_allclose(credit_metrics.roc(tied, low), expected)
    wins = mannwhitneyu(tied[low], tied[~low]).statistic
    assert credit_metrics.auc(tied, low) == pytest.approx(wins / (low.sum() * (~low).sum()))
    assert credit_metrics.log_losses(probabilities, band).mean() == pytest.approx(
        metrics.log_loss(band, probabilities)
    )
    # Wilson's limits are the p at which (share − p)² = z² p (1 − p) / n.
    share, z2_n = low.mean(), 1.96**2 / 200
    wilson = np.sort(np.roots([1 + z2_n, -2 * share - z2_n, share**2]))
    assert credit_metrics.rate(low) == pytest.approx((low.mean(), *wilson), abs=1e-4)


def test_reliability_tells_calibrated_forecasts_from_inflated_ones():
    rng = np.random.default_rng(0)
    truth = rng.uniform(0, 0.5, 50_000)
    for factor in (1, 2):
        bins = credit_metrics.reliability(factor * truth, rng.random(50_000) < truth)
        np.testing.assert_allclose(factor * bins.observed[:, 0], bins.forecast, atol=0.05)


def test_the_most_informative_answers_include_curves_and_categories():
    rng = np.random.default_rng(0)
    answers = pd.DataFrame({"noise": rng.normal(size=500), "curved": rng.normal(size=500)})
    answers = answers.assign(word=rng.choice(["a", "b"], 500), constant=1.0)
    outcome = answers["curved"] ** 2 + 0.5 * (answers["word"] == "a")
    assert list(feature_ranking(answers, outcome.to_numpy()).index) == ["curved", "word", "noise"]


def test_rates_by_group_on_a_case_worked_by_hand():
    band = np.array([0, 0, 1, 2, 0, 1, 2, 2])
    p_low = np.array([0.9, 0.8, 0.1, 0.2, 0.3, 0.7, 0.4, 0.1])
    table, _ = groups(band, p_low, [*"aaaabbb", ""]).tables
    assert [[row[0], row[1], row[4].split()[0], row[5].split()[0]] for row in table.rows] == [
        ["(not given)", "1", "–", "0%"],
        ["a", "4", "100%", "0%"],
        ["b", "3", "0%", "50%"],
    ]


def test_many_groups_are_pooled_and_nobody_is_lost():
    rng = np.random.default_rng(0)
    section = groups(rng.integers(3, size=200), rng.random(200), np.arange(200) % 50)
    rows = section.tables[0].rows
    assert (rows[-1][0], sum(int(row[1]) for row in rows)) == ("(44 smallest)", 200)


def test_awkward_answers_are_explored_without_a_warning():
    band = np.arange(30) % 3
    answers = pd.DataFrame(
        {"$x$": np.where(band == 1, np.nan, band), "word": ["", "b"] * 15, "y": np.arange(30) / 7}
    )
    with warnings.catch_warnings(action="error"):
        figure = exploration(answers, band, THREE_BANDS).charts[1].figure
        figure.draw_without_rendering()
    counts = {axes.get_xlabel(): axes.collections[0].get_array().sum() for axes in figure.axes[:3]}
    assert counts == {"$x$": 20, "word": 30, "y": 30}


def test_a_report_judges_left_out_rows_and_says_simulated_on_every_figure(fit):
    made = page({"fit": fit._record}, None)
    survey = fit.trace["survey"]
    area = metrics.roc_auc_score(survey["band"] == 0, survey["held_out"][:, 0])
    assert "100 simulated people, each left out" in made.summaries[0].findings[0]
    ours, without, _ = sections(made)["How good the forecasts are"].tables[0].rows
    assert ours[1].startswith(f"{area:.3f} (")
    (skill,) = (check for check in fit._record.checks if check.name == "skill")
    for text in (skill.message, made.summaries[0].findings[0]):
        assert f"{without[2].split()[0]} without answers" in text
    assert "holds every training answer" in " ".join(sections(made)["Caution on use"].text)
    figures = made.figures()
    assert {"roc", "calibration", "group_rates", "exploration", "hyperparameters"} <= set(figures)
    for figure in figures.values():
        assert "simulated" in [text.get_text() for text in figure.texts]


def test_a_report_judges_another_table(fit, cohort):
    new = cohort[100:]
    forecast = fit.predict(new)[["p_low", "p_medium", "p_high"]].to_numpy()
    band = pd.cut(new["score"], [-1, 620, 800, 1000], labels=False)
    made = sections(page({"fit": fit._record}, new))
    scores = made["How good the forecasts are"].tables[0].rows[0][1:]
    assert [cell.split()[0] for cell in scores] == [
        f"{metrics.roc_auc_score(band == 0, forecast[:, 0]):.3f}",
        f"{metrics.log_loss(band, forecast):.3f}",
    ]
    people = {row[0]: int(row[1]) for row in made["Rates by group"].tables[0].rows}
    assert people == new["gender"].value_counts().to_dict()


def test_the_prior_check_simulates_from_the_priors_and_not_the_posterior(fit):
    simulated, observed = prior_check(FittedCredit(fit._record))
    assert observed.share == np.mean(fit.trace["survey"]["band"] == 0)
    # The priors treat low and high alike, and an intercept's sd of 2 reaches nearly every share.
    assert simulated.share.mean() == pytest.approx(1 / 3, abs=0.07)
    assert np.ptp(np.quantile(simulated.share, [0.05, 0.95])) > 0.7


def test_a_report_has_the_user_s_classes_and_no_control_characters():
    rng = np.random.default_rng(0)
    kind = rng.choice(["\x1b[31m<u>", "o\x9bwn\x00"], 120)
    risky = (kind == kind[0]) & (rng.random(120) < 0.8)
    state = np.where(risky, "lo\x07st", rng.choice(["paid", "sold", "late"], 120))
    table = pd.DataFrame({"ki\x01nd": kind, "age": rng.normal(size=120), "state": state})
    table["home"] = kind
    how = {"group": "home", "ignore": ["home"], "method": "variational", "draws": 200, "seed": 1}
    fit = forerun.fit_credit(table, band="state", adverse="lo\x07st", **how)
    made = page({"fit": fit._record}, table)
    assert "most move the probability of “lo st”: “ki nd”" in made.summaries[0].findings[1]
    html = render(made)
    drawings = [base64.b64decode(each).decode() for each in re.findall('base64,([^"]+)', html)]
    assert len(drawings) > 8
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]|<u>|low band", "".join([html, *drawings]))


def test_a_table_without_low_scores_gets_a_reason_in_place_of_the_roc(fit, cohort):
    made = page({"fit": fit._record}, cohort[100:].query("score > 620"))
    assert "none are in the low band" in made.summaries[0].findings[0]
    assert "roc" not in made.figures()


def test_a_table_without_the_outcome_is_refused(fit, cohort, tmp_path):
    with pytest.raises(forerun.InputError, match="'score'"):
        fit.report(tmp_path / "page.html", against=cohort.drop(columns="score"))


def test_the_demo(cli, tmp_path, monkeypatch):
    short = functools.partial(forerun.fit_credit, draws=30, tune=50, chains=2)
    monkeypatch.setattr(forerun, "fit_credit", short)
    outcome = cli("demo", "credit", "-o", tmp_path)
    assert outcome.status == 0
    assert "200 simulated people" in outcome.stdout
    assert len(pd.read_csv(tmp_path / "simulated-training.csv")) == 800
    assert forerun.load(tmp_path / "fit.nc").family == "credit"
    assert "posterior and prior" in (tmp_path / "report.html").read_text()


def test_the_example(run_example, quick_pymc):
    with quick_pymc():
        lines = run_example("credit", 400)
    assert any("elpd_loo" in line for line in lines)
    assert [line.split()[0] for line in lines[-5:]] == ["simulated"] * 5
