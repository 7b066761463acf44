"""Files that a release wrote open in every later one. Never make them again."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forerun
from forerun.family import NAMES
from forerun.inference.fits.migrations import FORMAT_VERSION
from forerun.inference.runs.stored import stored_runs
from forerun.models.priors import recorded

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
FOLDER = Path(__file__).parents[1] / "released" / "format-1"
# For each fit, some rows and what they were forecast to be.
FORECASTS = json.loads((FOLDER / "forecasts.json").read_text())
FITS = {
    path.parent / name: then
    for path in sorted(FOLDER.parent.glob("format-*/forecasts.json"))
    for name, then in json.loads(path.read_text()).items()
}


def test_every_family_has_a_fit_in_the_current_format():
    current = (path for path in FITS if path.parent.name == f"format-{FORMAT_VERSION}")
    assert {forerun.load(path).family for path in current} == set(NAMES)


def test_every_family_of_the_first_release_has_a_fit():
    families = {forerun.load(FOLDER / name).family for name in FORECASTS}
    assert families == {"tasks", "thesis", "spark", "runs", "credit"}


@pytest.mark.parametrize("path", FITS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_released_fit_opens_whole_and_forecasts_as_it_did(path, tmp_path):
    fit, then = forerun.load(path), FITS[path]
    now = fit.predict(pd.DataFrame(then["rows"]))
    # The draws are few, and a later release may draw its noise in another order.
    np.testing.assert_allclose(now[then["column"]], then["values"], rtol=0.1)

    fit.save(tmp_path / "again.nc")
    before, after = (xr.load_datatree(p, engine="h5netcdf") for p in (path, tmp_path / "again.nc"))
    for node in before.subtree:
        for variable in node.data_vars:
            xr.testing.assert_equal(after[node.path][variable], node[variable])


def test_a_released_task_fit_keeps_its_own_model():
    """It had no stalls, and every busy slot slowed every part."""
    fit = forerun.load(FOLDER / "tasks.nc")
    now = fit.predict(pd.DataFrame(FORECASTS["tasks.nc"]["rows"]))
    np.testing.assert_allclose(now["median"], FORECASTS["tasks.nc"]["values"], rtol=0.02)
    assert np.isfinite(fit.log_likelihood()["log_seconds"]).all()
    assert "hidden labels" in [check.name for check in fit.diagnose().checks]


def test_a_released_trace_is_read_whole():
    facts = forerun.inspect(FOLDER / "trace.csv")
    assert (facts["kind"], facts["rows"]) == ("tasks", len(pd.read_csv(FOLDER / "trace.csv")))


def test_a_released_run_fit_is_extended_under_the_default_priors(quick_run_fit):
    then = FORECASTS["runs.nc"]
    time = stored_runs(forerun.load(FOLDER / "runs.nc").trace)[0].roles.time
    later = pd.DataFrame(then["rows"]).assign(**{time: then["values"]})
    fit = quick_run_fit(later, None, extend=FOLDER / "runs.nc")
    assert fit._record.settings["priors"] == recorded(forerun.RunPriors())
    np.testing.assert_allclose(fit.predict(later)["median"], then["values"], rtol=0.15)
