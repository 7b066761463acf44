"""An argument of the wrong type raises `InputError`."""

import inspect
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forerun
import forerun.data.example
from forerun.data.pipeline.simulator import simulated_trace
from forerun.data.quantities import as_seconds
from forerun.data.settings import as_table
from forerun.family import family

RELEASED = Path(__file__).parents[1] / "released" / "format-1"
EXAMPLE = Path(forerun.data.example.__file__).parent
WRONG = [None, 1.5, "?", Path("missing"), object(), [None], {"a": None}, np.timedelta64(1, "M")]
RUN = {"machines": 2, "disk": "ssd"}


class Accepted(Exception):
    """The arguments were read, and the long work would begin."""


@pytest.fixture
def calls(monkeypatch, tmp_path):
    def stop(*_, **__):
        raise Accepted

    for name in ("runs", "spark", "tasks", "credit", "pipeline"):
        monkeypatch.setattr(type(family(name)), "build", stop)
    for step in ("planning.rank", "reporting.fits_page", "histories.Survey", "workflows.rank"):
        monkeypatch.setattr(f"forerun.{step}", stop)
    monkeypatch.setattr("forerun.profiling.measure_machine", stop)
    monkeypatch.chdir(tmp_path)
    fit = forerun.load(RELEASED / "runs.nc")
    runs = pd.DataFrame(
        {"machines": [1, 2, 4], "disk": ["ssd", "hdd", "ssd"], "seconds": [9, 8, 3]}
    )
    survey = pd.DataFrame({"x": range(9), "band": [0, 1, 2] * 3})
    Path("flow.toml").write_text(
        f"[steps.a]\nfit = '{RELEASED / 'runs.nc'}'\nsettings = {{machines = 2, disk = 'ssd'}}"
    )
    return {
        forerun.aggregate: (xr.DataArray([1.0, 2.0], dims="task"), 2),
        partial(forerun.fit_credit, band="band"): (survey,),
        forerun.fit_pipeline: (simulated_trace(2)[:30], 2),
        forerun.fit_tasks: (RELEASED / "trace.csv",),
        forerun.fit_runs: (runs, "seconds"),
        forerun.run_model: (runs, "seconds"),
        forerun.fit_spark: (EXAMPLE / "spark-2-cores.zstd",),
        forerun.history: (EXAMPLE,),
        forerun.inspect: (runs,),
        forerun.load: (RELEASED / "runs.nc",),
        forerun.plan: (fit, RUN),
        forerun.plan_workflow: ("flow.toml",),
        forerun.profile: (),
        forerun.report: (fit, "page.html"),
        fit.predict: (RUN,),
        fit.suggest: (RUN,),
        fit.recommend: (RUN,),
        fit.check: (runs,),
        fit.save: ("fit.nc",),
    }


@pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
def test_no_wrong_type_gives_a_raw_error(calls):
    raw = []
    for function, valid in calls.items():
        with suppress(Accepted):
            function(*valid)
        signature = inspect.signature(function)
        for name in signature.parameters.keys() - {"options"}:
            for value in WRONG:
                arguments = signature.bind(*valid).arguments | {name: value}
                try:
                    with suppress(forerun.InputError, Accepted):
                        function(**arguments)
                except Exception as error:
                    raw.append(f"{function}({name}={value!r}): {error!r}")
    assert not raw, "\n".join(raw)


def test_every_public_function_checks_its_arguments():
    functions = filter(inspect.isfunction, (getattr(forerun, name) for name in forerun.__all__))
    assert [f.__name__ for f in functions if not hasattr(f, "__wrapped__")] == []


def test_the_error_names_the_argument_and_what_it_takes():
    with pytest.raises(forerun.InputError, match=r"path: found 3\.5, expected text or a path\."):
        forerun.load(3.5)


def test_text_is_not_taken_for_a_flag(job):
    with pytest.raises(forerun.InputError, match="sum_stage: found 'False', expected True or"):
        forerun.load(RELEASED / "tasks.nc").predict(job, sum_stage="False")
    with pytest.raises(forerun.InputError, match="allow_mismatch: found 'no'"):
        forerun.fit_spark("log", allow_mismatch="no")


@pytest.mark.parametrize("unit", ["ns", "ms", "s", "m"])
def test_numpys_durations_keep_their_unit(unit):
    given = np.timedelta64(timedelta(minutes=2)).astype(f"timedelta64[{unit}]")
    assert as_seconds("deadline", given) == 120


@pytest.mark.parametrize("given", [np.timedelta64(5, "M"), np.timedelta64("NaT", "s"), pd.NaT])
def test_a_duration_without_a_length_is_refused(given):
    with pytest.raises(forerun.InputError, match="deadline: found"):
        as_seconds("deadline", given)


def test_a_path_is_a_setting_like_its_text():
    for given in (Path("a.txt"), [Path("a.txt")]):
        assert list(as_table({"input": given}, ["input"]).text("input")) == ["a.txt"]
