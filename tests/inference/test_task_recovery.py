"""Fits of simulated traces against the truth behind them."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import forerun
from forerun.data import example
from forerun.data.tasks.jobs import Job
from forerun.data.tasks.load import loads
from forerun.data.tasks.parts import PARTS, split_into_parts
from forerun.data.tasks.reader import BLOCK, read_trace
from forerun.data.tasks.simulator import CONTENTION, RATE, SHAPE
from forerun.inference.tasks.events import stored_events
from forerun.inference.tasks.task_times import FittedTasks

SAMPLES = ("chain", "draw")


def assert_recovered(draws, truth, *, sd_below):
    """The truth is within four standard deviations, and the prior alone is not that narrow."""
    mean, sd = float(draws.mean()), float(draws.std())
    assert abs(mean - truth) < 4 * sd
    assert sd < sd_below


def test_the_default_fit_converges(task_fit):
    summary = task_fit.summary()
    assert task_fit.trace["posterior"].sizes["chain"] == 4
    assert summary["r_hat"].max() < 1.02
    assert summary["ess_bulk"].min() > 400
    assert summary["divergences"].max() == 0
    assert task_fit.notes == ()


@pytest.mark.parametrize("part", PARTS)
def test_shapes_are_recovered(task_fit, part):
    shape = task_fit.trace["posterior"]["shape"].sel(part=part)
    assert_recovered(np.log(shape), np.log(SHAPE[part]), sd_below=0.25)


@pytest.mark.parametrize("part", [part for part in PARTS if part != "init"])
def test_contention_is_recovered(task_fit, part):
    """Tasks initialise as they begin, when every slot is busy, so that part's stays uncertain."""
    contention = task_fit.trace["posterior"]["contention"].sel(part=part)
    assert_recovered(contention, CONTENTION[part], sd_below=0.3)


@pytest.fixture(scope="module")
def awkward():
    """A cluster with stalls, cores that its machines share, and tiles that are stored together."""
    cluster = forerun.SimulatedCluster(
        stall={"local_read": 0.06, "write": 0.03},
        stall_delay={"local_read": 8, "write": 6},
        contention={"compute": 0.3},
        core_sharing=1,
        colocation=0.8,
        miss=0,
    )
    return cluster, cluster.trace(cluster.design(21), seed=1)


@pytest.fixture(scope="module", params=["labelled", "unlabelled"])
def awkward_fit(request, awkward, quick_fit):
    _, trace = awkward
    return quick_fit(trace if request.param == "labelled" else trace.drop(columns="local"))


def test_stalls_shared_cores_and_colocation_are_recovered(awkward, awkward_fit):
    cluster, posterior = awkward[0], awkward_fit.trace["posterior"]
    for part in cluster.stall:
        assert_recovered(posterior["stall"].sel(part=part), cluster.stall[part], sd_below=0.01)
        delay = np.log(posterior["stall_delay"].sel(part=part))
        assert_recovered(delay, np.log(cluster.stall_delay[part]), sd_below=0.25)
    assert_recovered(posterior["colocation"], cluster.colocation, sd_below=0.02)
    assert (posterior["core_sharing"] > 0.4).mean() > 0.9
    assert posterior["task_spread"].mean() == pytest.approx(1, abs=0.2)


def test_stalled_reads_are_mislabelled_about_as_often_as_the_fit_expects(awkward, awkward_fit):
    reads = awkward[1].query("phase == 'read'")
    p_local = awkward_fit.trace["locality"]["p_local"].to_numpy()
    wrong = ((p_local > 0.5) != reads["local"]).sum()
    assert wrong <= min(0.005 * len(reads), 3 * np.minimum(p_local, 1 - p_local).sum() + 3)
    assert (p_local[reads["machines"] <= reads["replication"]] == 1).all()


def test_colocation_reaches_the_times_of_tasks(awkward, awkward_fit):
    """With tiles placed one by one, these tasks would vary less than half as much."""
    cluster, _ = awkward
    design = pd.DataFrame(
        [{"machines": 6, "slots": 1, "rows": 256, "inner": 4096, "cols": 256}] * 8
    )
    measured = cluster.trace(design, seed=2).query("phase == 'task'")["seconds"]
    job = Job(256 * 18, 4096, 256, 18, 1, 1, 6, 1, cluster.replication, cluster.tile)
    source = FittedTasks(awkward_fit.trace, 1)
    (times,) = source.task_times([(job, job.products())], source.size)
    assert np.median(times.log_sd) == pytest.approx(measured.std() / measured.mean(), rel=0.25)


@pytest.mark.parametrize("part", ["local_read", "remote_read"])
def test_the_cost_of_streaming_is_recovered(task_fit, cluster, part):
    slope = task_fit.trace["posterior"]["coefficient"].sel(term=f"{part}: streamed")
    assert_recovered(slope, cluster.streamed, sd_below=0.03)


@pytest.mark.parametrize("part", ["local_read", "remote_read", "init"])
def test_rates_at_the_usual_load_are_recovered(task_fit, part):
    """Few events are far from their run's usual load, so the rate is best known there."""
    events = stored_events(task_fit.trace).query(f"part == {PARTS.index(part)} and machines > 3")
    load = events.groupby("run")["load"].mean().to_xarray()
    contention = task_fit.trace["posterior"]["contention"].sel(part=part)
    rate = task_fit.trace["effects"]["run_rate"].sel(part=part) + np.log1p(contention * load)
    truth = np.log(RATE[part] * (1 + CONTENTION[part] * load))
    assert_recovered((rate - truth).mean("run"), 0, sd_below=0.03)


def test_the_chance_of_passing_over_a_local_copy_is_recovered(task_fit, cluster):
    assert_recovered(task_fit.trace["posterior"]["miss"], cluster.miss, sd_below=0.004)


@pytest.fixture(scope="module", params=[(4, "rows", "inner"), (6, "inner", "rows")], ids=str)
def contrast(request, quick_fit):
    """A sharp knot, and compute speed that is rough along one side and smooth along another."""
    knot, rough, smooth = request.param
    r = {"rows": 0.1, "inner": 0.1, "cols": 0.1, "slots": 0.1} | {rough: 2.0, smooth: 0.05}
    cluster = forerun.SimulatedCluster(
        knot=knot, write_slopes=(1.2, 0.0), r=tuple(r.values()), amplitude=0.5
    )
    sides = stats.qmc.Halton(2, rng=1).integers(1, u_bounds=9, n=32) * cluster.tile
    design = pd.DataFrame(sides, columns=BLOCK[:2]).assign(
        cols=512, machines=np.resize([2, 3, 4, 5, 6, 7, 9, 12], 32), slots=1
    )
    posterior = quick_fit(cluster.trace(design, seed=1), draws=500).trace["posterior"]
    return cluster, posterior, r, rough, smooth


def test_the_knot_is_recovered(contrast):
    cluster, posterior, *_ = contrast
    assert (posterior["knot"] == cluster.knot).mean() > 0.5


def test_r_is_recovered(contrast):
    _, posterior, truth, rough, smooth = contrast
    log_r = {name: np.log(posterior["r"].sel(compute_input=name)) for name in (rough, smooth)}
    for name, draws in log_r.items():
        assert_recovered(draws, np.log(truth[name]), sd_below=0.8)
    assert (log_r[rough] > log_r[smooth]).mean() > 0.95


JOBS = {
    "even": (4608, 4608, 4608, 6, 2, 6, 4, 2),
    "uneven": (4608, 4608, 4608, 5, 4, 7, 6, 1),
    "sides that are not whole tiles": (4000, 3000, 5000, 5, 3, 6, 5, 2),
    "a short last wave": (2304, 1536, 2304, 3, 2, 3, 8, 2),
    "fewer tasks than slots": (1536, 1536, 1536, 2, 2, 2, 8, 2),
    "every read local": (3072, 3072, 3072, 4, 4, 4, 2, 1),
}


@pytest.mark.parametrize("sum_stage", [False, True])
@pytest.mark.parametrize("name", JOBS)
def test_forecasts_match_jobs_run_event_by_event(task_fit, cluster, job, name, sum_stage):
    """The mean of several runs has less noise than one, so it lies well inside the forecast."""
    runs = pd.DataFrame([JOBS[name]] * 8, columns=list(job))
    measured = cluster.time_jobs(runs, sum_stage=sum_stage, seed=1)
    draws = np.log(task_fit.predict_draws(runs.head(1), sum_stage=sum_stage))
    assert abs(draws.mean() - np.log(measured).mean()) < 2 * draws.std()
    assert draws.std() < 0.12


def test_there_is_nothing_to_sum_without_an_inner_split(task_fit, job):
    whole = job | {"l": 2304, "fl": 1}
    pd.testing.assert_frame_equal(task_fit.predict(whole), task_fit.predict(whole, sum_stage=False))


def test_overlapping_reads_are_labelled_nearly_as_well_as_the_truth_allows(quick_fit):
    rates = {"local_read": 1e-9, "remote_read": 1.5e-9}
    cluster = forerun.SimulatedCluster(rate=rates, run_sd=0)
    trace = cluster.trace(cluster.design(14), seed=1)
    reads = split_into_parts(read_trace(trace)).assign(load=loads).query("phase == 'read'")

    def density(part):
        mean = reads["bytes"] * rates[part] * np.exp(cluster.streamed * reads["streamed"])
        mean *= 1 + CONTENTION[part] * reads["load"]
        return stats.gamma.pdf(reads["seconds"], SHAPE[part], scale=mean / SHAPE[part])

    prior = np.minimum(1, cluster.replication / reads["machines"]) * (1 - cluster.miss)
    by_truth = prior * density("local_read") > (1 - prior) * density("remote_read")
    best = (by_truth == reads["local"]).mean()
    assert best < 0.95

    locality = quick_fit(trace.drop(columns="local")).trace["locality"]
    p_local = locality["p_local"].to_numpy()
    assert ((p_local > 0.5) == reads["local"]).mean() > best - 0.02
    assert locality["local"].dims == (*SAMPLES, "read")
    assert np.abs(locality["local"].mean(SAMPLES) - p_local).mean() < 0.05  # the sd of 100 tosses


def test_real_stalled_reads_are_not_taken_for_remote_ones(quick_fit):
    trace = pd.read_csv(example.TRACE)
    labelled, unlabelled = quick_fit(trace).trace, quick_fit(trace.drop(columns="local")).trace
    slopes = [
        float(fit["posterior"]["coefficient"].sel(term="remote_read: machines").mean())
        for fit in (labelled, unlabelled)
    ]
    assert slopes[1] == pytest.approx(slopes[0], abs=0.25)
    reads, p_local = trace.query("phase == 'read'"), unlabelled["locality"]["p_local"].to_numpy()
    assert (p_local[reads["machines"] <= reads["replication"]] == 1).all()
    wrong = ((p_local > 0.5) != reads["local"]).sum()
    assert wrong <= min(0.005 * len(reads), 3 * np.minimum(p_local, 1 - p_local).sum())


def test_labelled_reads_keep_their_labels(task_fit, simulated_trace):
    labels = simulated_trace.query("phase == 'read'")["local"].to_numpy()
    assert (task_fit.trace["locality"]["local"] == labels).all()
