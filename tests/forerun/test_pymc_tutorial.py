"""The tutorial for PyMC users runs as written."""

import re
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.data import example

PAGE = Path(__file__).parents[2] / "docs" / "pymc.md"


@pytest.fixture(scope="module")
def tutorial(quick_pymc):
    names = {}
    with warnings.catch_warnings(action="ignore"), quick_pymc():
        for block in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
            exec(block, names)
    return names


def test_the_graph_shows_the_variables_that_the_default_form_sums_out(tutorial):
    for name in ("local", "knot", "coefficient", "r", "seconds"):
        assert f"\t{name} [label=" in tutorial["graph"].source


def test_the_prior_is_wide_and_the_posterior_predictive_is_close(tutorial):
    low, high = tutorial["prior_range"]
    assert 1.5 * low < tutorial["measured"] < high / 2
    assert float(tutorial["totals"].mean()) == pytest.approx(tutorial["measured"], rel=0.01)


def test_plain_pymc_draws_forecast_the_measured_jobs(tutorial):
    forecast = tutorial["fit"].predict(pd.read_csv(example.JOBS), sum_stage=False)
    assert (forecast["median"] / forecast["seconds"] - 1).abs().mean() < 0.03
    assert forecast["seconds"].between(forecast["lower"], forecast["upper"]).mean() > 0.85


def test_a_changed_prior_moves_what_the_data_do_not_inform(tutorial, tmp_path):
    changed = tutorial["changed"]
    gamma, default = (np.log(f.trace["posterior"]["r"]).std() for f in (changed, tutorial["fit"]))
    assert float(gamma) == pytest.approx(0.8, abs=0.1)  # the sd of the log of a Gamma(2)
    assert float(default) == pytest.approx(1.0, abs=0.1)

    changed.save(tmp_path / "fit.nc")
    recorded = forerun.load(tmp_path / "fit.nc")._record.settings["priors"][""]
    assert recorded["r"] == {"distribution": "Gamma", "alpha": 2.0, "beta": 4.0}


@pytest.mark.filterwarnings("ignore")
def test_fits_with_different_numbers_of_draws_can_be_compared(tutorial):
    table = az.compare({name: tutorial[name].trace for name in ("fit", "changed")})
    assert np.ptp(table["elpd"]) < 3


def test_a_model_of_ones_own_gives_job_times(tutorial):
    expected = tutorial["fit"].predict(tutorial["job"], sum_stage=False)["median"].item()
    assert float(tutorial["job_seconds"].median()) == pytest.approx(expected, rel=0.25)
