"""`check` of Nextflow traces, against the simulator's own runs."""

import warnings

import pytest

import forerun
from forerun.data.pipeline import simulator
from forerun.data.pipeline.simulator import simulated_trace

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
SAMPLES = 24


@pytest.fixture(scope="module")
def fit():
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        short = {"seed": 1, "chains": 1, "draws": 150, "tune": 150}
        return forerun.fit_pipeline(simulated_trace(3, SAMPLES), 3, **short)


def duration(trace):
    return (trace["complete"].max() - trace["submit"].min()) / 1000


def until(trace, share):
    return trace[trace["complete"] <= trace["submit"].min() + 1000 * share * duration(trace)]


@pytest.fixture
def slow_trace(monkeypatch):
    align = simulator.PROCESSES["ALIGN"]
    monkeypatch.setitem(simulator.PROCESSES, "ALIGN", align._replace(seconds=2 * align.seconds))
    return simulated_trace(3, SAMPLES, seed=2)


def test_a_run_is_compared_with_the_forecast_for_its_machines_and_samples(fit):
    trace = simulated_trace(2, 36, seed=2)
    found = fit.check(trace, machines=2)
    assert (found.status, found.seconds) == ("usual", pytest.approx(duration(trace)))
    expected = fit.predict({"machines": 2, "samples": 36})["median"][0]
    assert found.median == pytest.approx(expected, rel=0.02)


def test_a_slow_process_is_named_with_its_cause(fit, slow_trace):
    found = fit.check(slow_trace)
    top = found.stages.iloc[0]
    assert (found.status, top["stage"], top["cause"]) == ("slow", "SIMULATED:ALIGN", "slower tasks")
    assert top["excess"] == pytest.approx(found.seconds - found.median, rel=0.15)
    slow_trace.loc[slow_trace["process"] == "SIMULATED:ALIGN", ["rchar", "wchar"]] *= 2
    assert fit.check(slow_trace).stages["cause"][0] == "more data"


def test_fewer_machines_than_were_assumed_show_as_waiting(fit):
    with pytest.warns(forerun.ForerunWarning, match="give --machines"):
        found = fit.check(simulated_trace(1, SAMPLES, seed=2))
    assert (found.status, found.stages["cause"][0]) == ("slow", "waiting")


def test_a_running_pipeline_learns_that_it_is_slow(fit, slow_trace):
    early, late = (fit.check(until(slow_trace, share)) for share in (0.3, 0.8))
    assert early.status == late.status == "running"
    assert early.lower < duration(slow_trace) < early.upper
    assert late.median == pytest.approx(duration(slow_trace), rel=0.04)


def test_a_failed_run(fit):
    trace = until(simulated_trace(3, SAMPLES, seed=2), 0.5).copy()
    last = trace["complete"].idxmax()
    trace.loc[last, ["status", "exit"]] = "FAILED", 1
    found = fit.check(trace)
    assert (found.status, found.stages["stage"][0]) == ("failed", trace["process"][last])
    assert fit.check(trace.assign(error_action="RETRY")).status == "running"


def test_another_pipeline_is_refused(fit):
    trace = simulated_trace(3, 4)
    with pytest.raises(forerun.InputError, match="trace of another pipeline"):
        fit.check(trace.assign(process="OTHER" + trace["process"]))
