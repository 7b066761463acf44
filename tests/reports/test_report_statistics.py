"""The numbers behind the figures, against a simulated cluster's truth and the plain routes."""

import numpy as np
import pytest
from scipy import stats

from forerun.data.job_graph import JobGraph
from forerun.data.tasks.parts import Part
from forerun.data.tasks.simulator import CONTENTION, RATE
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.tasks import summaries
from forerun.inference.tasks.events import FittedTrace
from forerun.inference.tasks.idle_slots import IdleSlotSpeedup
from forerun.inference.tasks.summaries import schedule, time_by_part
from forerun.models.tasks import terms
from forerun.reports.style import aligned, duration, number


@pytest.fixture(scope="module")
def fitted(task_fit):
    return FittedTrace(task_fit.trace, 1)


def test_the_write_curve_and_its_runs_follow_the_truth(fitted, cluster):
    def truth(machines):
        past_knot = np.log(machines / (cluster.replication + 1))
        slope = np.where(past_knot > 0, *cluster.write_slopes[::-1])
        slowdown = 1 + CONTENTION["write"] * np.minimum(machines - 1, 2) * (2 - 1 / machines)
        return RATE["write"] * np.exp(slope * past_knot) * slowdown

    curve = summaries.by_cluster_size(fitted, Part.write, smallest=2)
    assert curve.band[1] == pytest.approx(truth(curve.x), rel=0.1)
    assert len(curve.run_x) == (fitted.posterior.runs["machines"] > 1).sum()
    assert np.abs(np.log(curve.run_rate / truth(curve.run_x))).mean() < 0.06


def test_the_compute_curve_is_the_one_that_forecasts_use(fitted):
    posterior, curve = fitted.posterior, summaries.compute_curves(fitted)["inner"]
    settings = {name: np.full(len(curve.x), x) for name, x in summaries.typical(posterior).items()}
    settings = terms.with_volumes(settings | {"inner": curve.x})
    log_rate = posterior.log_rate(settings, summaries.DRAWS, np.arange(len(curve.x)))
    expected = np.median(np.exp(log_rate[:, Part.compute]), axis=0)
    assert curve.band[1] / expected == pytest.approx(1, abs=0.02)


def test_a_true_model_matches_its_histograms_and_its_prior_is_wider(fitted):
    for times in [summaries.phase_histogram(fitted, "write"), summaries.task_histogram(fitted)]:
        assert times.measured.sum() == pytest.approx(1)
        assert np.abs(times.posterior[1] - times.measured).sum() < 0.25
        assert times.prior.max() < times.posterior[1].max()
    mixture = summaries.read_histograms(fitted)
    assert np.abs(mixture.model - mixture.measured).sum() < 0.15


def test_left_out_events_are_calibrated_unless_the_forecasts_are_off(task_fit):
    pits = summaries.loo_pit(task_fit.trace)
    assert min(stats.kstest(pit, "uniform").pvalue for pit in pits.values()) > 0.001
    slower = task_fit.trace.copy(deep=True)
    slower["posterior_predictive"]["log_seconds"].values[:] += 0.4
    assert stats.kstest(summaries.loo_pit(slower)["write"], "uniform").pvalue < 1e-6


def test_small_clusters_spend_no_time_on_remote_reads(fitted):
    seconds = time_by_part(fitted.posterior)
    share = seconds["remote_read"] / seconds.sum(axis="columns")
    assert share.loc[:3].max() < 0.05 < share.loc[4] < share.loc[8]


def test_the_drawn_schedule_is_the_forecasts_own():
    seconds = np.random.default_rng(1).lognormal(size=14)
    speedup = IdleSlotSpeedup(np.array([[1.0]]), np.array([[0.1]]), np.array([[0.1]]))
    tasks = schedule(seconds, 4, speedup)
    found = simulate(JobGraph.single_stage(14), Machines.of_slots(4), Durations(seconds[None]))
    (finish,) = speedup.finish(slice(1), found.idle_from, 4)
    assert tasks["end"].max() == pytest.approx(finish)
    for _, of_slot in tasks.groupby("slot"):
        assert list(of_slot["start"]) == [0, *of_slot["end"][:-1]]


def test_numbers_read_well():
    assert list(map(number, [999.7, -0.5, 1.5e-7, np.nan])) == ["1,000", "−0.5", "1.5e−07", "–"]
    assert list(map(aligned, [12, 99.99, 1234])) == ["12.0", "100", "1,234"]
    assert list(map(duration, [2e-5, 0.25, 90, 600])) == ["20 µs", "250 ms", "90 s", "10 min"]
