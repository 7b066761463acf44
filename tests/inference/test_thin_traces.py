"""Thin or unusual traces still fit, and say what they could not learn."""

import arviz as az
import numpy as np
import pandas as pd
import pytest

import forerun
from forerun import SimulatedCluster

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")


def simulate(cluster=None, **fixed):
    cluster = cluster or SimulatedCluster(miss=0)
    return cluster.trace(cluster.design(7).assign(**fixed), seed=1)


def with_zeros(trace):
    return trace.assign(seconds=trace["seconds"].mask(trace.index % 500 == 0, 0))


ALL_LOCAL = [1, 2, 3, 1, 2, 3, 2]
THIN = {
    "one cluster size": (lambda: simulate(machines=4), "one cluster size (machines=4)"),
    "one machine": (lambda: simulate(machines=1), "one cluster size (machines=1)"),
    "one slot count": (lambda: simulate(slots=1), "one slot count (slots=1)"),
    "one block shape": (lambda: simulate(rows=512, inner=512, cols=512), "one block shape"),
    "one task": (lambda: simulate().query("run == 1 and task == 0"), "one block shape"),
    "local reads": (lambda: simulate(machines=ALL_LOCAL), "Every read in the trace is local"),
    "local reads without labels": (
        lambda: simulate(machines=ALL_LOCAL).drop(columns="local"),
        "Every read in the trace is local",
    ),
    "times of zero": (lambda: with_zeros(simulate()), "A time of exactly 0"),
    "no start": (lambda: simulate().drop(columns="start"), "all slots are taken as busy"),
    "start for tasks alone": (
        lambda: simulate().assign(start=lambda t: t["start"].where(t["phase"] == "task")),
        "Many reads or writes have no 'start'",
    ),
}


def assert_near(fit, jobs, seconds):
    """The times are within three predictive standard deviations, which are not vast."""
    draws = np.log(fit.predict_draws(jobs))
    assert (abs(draws.mean("sample") - np.log(seconds)) < 3 * draws.std("sample")).all()
    assert (draws.std("sample") < 0.3).all()


@pytest.mark.parametrize("name", THIN)
def test_a_thin_trace_fits_and_says_what_it_lacks(quick_fit, job, name):
    make, note = THIN[name]
    fit = quick_fit(make())
    assert note in " ".join(fit.notes)
    forecast = fit.predict(job | {"machines": [1, 4, 16], "slots": [1, 2]})
    times = forecast[["lower", "median", "upper"]].to_numpy()
    assert np.isfinite(forecast["mean"]).all()
    assert (np.diff(times, prepend=0) > 0).all()


def test_what_a_trace_lacks_is_also_a_warning():
    with pytest.warns(forerun.ForerunWarning, match="one slot count"):
        forerun.fit_tasks(simulate(slots=1), seed=1, chains=1, draws=10, tune=10)


@pytest.mark.parametrize("replication", [1, 5])
def test_any_replication_factor(quick_fit, job, replication):
    cluster = SimulatedCluster(replication=replication)
    fit, jobs = quick_fit(cluster.trace(cluster.design(14), seed=1)), pd.DataFrame([job])
    knots = fit.trace["posterior"]["knot"]
    assert replication < knots.min() <= knots.max() <= 2 * replication
    assert_near(fit, jobs, cluster.time_jobs(jobs, seed=1))


def test_hundreds_of_machines(quick_fit, cluster):
    block = {"rows": 256, "inner": 512, "cols": 256}
    design = pd.DataFrame({"machines": [100, 200, 400], "slots": 1, **block})
    sides = {"m": 8192, "l": 512, "n": 8192, "fm": 32, "fl": 1, "fn": 32}
    jobs = pd.DataFrame([sides | {"machines": 300, "slots": 1}])
    assert_near(quick_fit(cluster.trace(design, seed=1)), jobs, cluster.time_jobs(jobs, seed=1))


@pytest.mark.parametrize("factor", [1e-5, 1e5], ids=["microseconds", "hours"])
def test_forecasts_scale_with_the_times(quick_fit, simulated_trace, task_fit, job, factor):
    scaled = simulated_trace.copy()
    scaled[["seconds", "start"]] *= factor
    found = np.log(quick_fit(scaled).predict_draws(job) / factor)
    expected = np.log(task_fit.predict_draws(job))
    # Five Monte Carlo errors, if a quarter of the 400 draws are effective.
    assert abs(found.mean() - expected.mean()) < 0.5 * expected.std()
    assert found.std() == pytest.approx(float(expected.std()), rel=0.35)


class TestSeveralMachineTypes:
    @pytest.fixture(scope="class")
    @staticmethod
    def clusters():
        slow = {"remote_read": 9e-8, "write": 12e-8}
        return {"m5.large": SimulatedCluster(replication=2, rate=slow), "c5/x": SimulatedCluster()}

    @pytest.fixture(scope="class")
    @staticmethod
    def trace(clusters):
        return pd.concat(
            cluster.trace(cluster.design(runs), seed=1).assign(machine_type=name)
            for runs, (name, cluster) in zip([10, 14], clusters.items(), strict=True)
        )

    @pytest.fixture(scope="class")
    @staticmethod
    def fit(quick_fit, trace):
        return quick_fit(trace)

    def test_each_has_its_own_model(self, fit, clusters, job):
        jobs = pd.DataFrame([job | {"machine_type": name} for name in clusters])
        seconds = [cluster.time_jobs(jobs.head(1), seed=1)[0] for cluster in clusters.values()]
        assert_near(fit, jobs, seconds)

    def test_they_survive_saving_twice(self, fit, clusters, job, tmp_path):
        fit.save(tmp_path / "first.nc")
        forerun.load(tmp_path / "first.nc").save(tmp_path / "second.nc")
        jobs = job | {"machine_type": list(clusters)}
        loaded = forerun.load(tmp_path / "second.nc")
        pd.testing.assert_frame_equal(loaded.predict(jobs), fit.predict(jobs))

    def test_summaries_name_them(self, fit, clusters):
        assert set(fit.summary()["machine_type"]) == set(clusters)
        labels = az.summary(fit.trace, var_names=["miss"]).index
        assert set(labels) == {f"miss[{name}]" for name in clusters}

    @pytest.mark.parametrize(
        ("given", "message"),
        [
            ({}, "'machine_type' is missing"),
            ({"machine_type": "m6"}, "found 'm6', expected one of"),
        ],
    )
    def test_a_job_must_name_one(self, fit, job, given, message):
        with pytest.raises(forerun.InputError, match=f"{message}.*m5.large"):
            fit.predict(job | given)

    def test_the_model_builder_takes_one_at_a_time(self, trace):
        with pytest.raises(forerun.InputError, match="several machine types"):
            forerun.task_model(trace)
