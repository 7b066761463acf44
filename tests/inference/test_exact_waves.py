"""The wave formulas, against the scheduler and closed forms."""

from itertools import product
from math import inf, pi, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from forerun import ForerunWarning, InputError, exact
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate import Durations, Machines, simulate

pytestmark = pytest.mark.filterwarnings("error")


def scheduled(seconds, slots):
    graph = JobGraph.single_stage(seconds.shape[1])
    return simulate(graph, Machines.of_slots(slots), Durations(seconds)).end


def normal_job(sd, tasks, slots):
    return scheduled(np.random.default_rng(0).normal(1, sd, (1_000, tasks)), slots).mean()


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.integers(1, 60), st.integers(1, 20))
def test_equal_tasks_take_as_long_as_their_waves(tasks, slots):
    layout = exact.waves(tasks, slots)
    assert layout.count == scheduled(np.ones((1, tasks)), slots)[0]
    assert layout.last == len(range(tasks)[(layout.count - 1) * slots :])
    assert exact.normal_job_mean(1, 0, tasks, slots) == layout.count


@pytest.mark.parametrize(("slots", "largest"), [(1, 0), (2, 1 / sqrt(pi)), (3, 1.5 / sqrt(pi))])
def test_both_means_match_the_known_maxima_of_normals(slots, largest):
    expected = 4 * 10 + 2 * 0.3 * largest
    assert exact.normal_job_mean(10, 0.3, 4 * slots, slots) == pytest.approx(expected)
    assert exact.job_time(exact.t_sum(0.3, inf, 10), 4 * slots, slots).mean == pytest.approx(
        expected
    )


def test_the_mean_allows_for_heavy_tails():
    # The larger of two t variables with 2 degrees of freedom has mean π / √8.
    job = exact.job_time(exact.t_sum(1, 2, 10), tasks=2, slots=2)
    assert job.mean == pytest.approx(10 + pi / sqrt(8), abs=1e-5)


def test_the_job_matches_the_scheduler_where_waves_stay_apart():
    rng, shape = np.random.default_rng(0), (10_000, 12)
    local = rng.random((*shape, 2)) < 0.4
    reads = np.where(local, 1, 2) + 0.1 * rng.standard_t(5, local.shape)
    finish = scheduled(reads.sum(axis=2) + 30 + 0.3 * rng.standard_t(7, shape), slots=4)

    fast, slow = exact.StudentT(1, 0.1, 5), exact.StudentT(2, 0.1, 5)
    compute = exact.StudentT(30, 0.3, 7)
    task = exact.task_time(fast, slow, slow, compute, reads=2, local_chance=0.4, writes=0)
    job, levels = exact.job_time(task, tasks=12, slots=4), np.linspace(0.05, 0.95, 7)
    assert job.doubt is None
    assert_allclose(job.cdf(np.quantile(finish, levels)), levels, atol=0.025)
    assert job.quantile(0.5) == pytest.approx(np.median(finish), abs=0.06)
    assert job.mean == pytest.approx(finish.mean(), abs=0.05)
    x = np.linspace(90, 125, 351)
    assert np.trapezoid(x * job.pdf(x), x) == pytest.approx(job.mean, abs=1e-3)


def test_the_shortcut_is_close_whenever_it_does_not_warn():
    trusted = 0
    for sd, count, last in product([0.01, 0.05, 0.12, 0.25], [1, 2, 8], [1, 6, 11, 12]):
        tasks = 12 * (count - 1) + last
        try:
            mean = exact.normal_job_mean(1, sd, tasks, 12)
        except ForerunWarning:
            continue
        trusted += count > 1
        assert mean == pytest.approx(normal_job(sd, tasks, 12), rel=0.03)
    assert trusted >= 10


def test_a_short_last_wave_is_flagged_though_waves_mix_slowly():
    layout = exact.waves(201, 40)
    assert layout.mix_slowly(1, 0.1)
    with pytest.warns(ForerunWarning, match="first 1 of 40 slots"):
        mean = exact.normal_job_mean(1, 0.1, 201, 40)
    assert mean / normal_job(0.1, 201, 40) - 1 == pytest.approx(layout.overshoot(1, 0.1), abs=0.01)


def test_slow_mixing_turns_on_the_normal_quantile():
    edge = 1 / (2 * 1.644854)
    assert exact.waves(31, 10).mix_slowly(1, 0.999 * edge)
    assert not exact.waves(31, 10).mix_slowly(1, 1.001 * edge)


@pytest.mark.parametrize(("df", "reason"), [(inf, "5 waves mix"), (1, "no finite variance")])
def test_fast_mixing_is_flagged(df, reason):
    with pytest.warns(ForerunWarning, match=reason):
        job = exact.job_time(exact.t_sum(0.3, df, 1), 200, 40)
    assert reason in job.doubt


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: exact.waves(0, 4), "tasks must be a whole number of at least 1, not 0"),
        (lambda: exact.waves(4, 1.5), "slots must be"),
        (lambda: exact.normal_job_mean(1, -1, 4, 4), "standard deviation must be zero or more"),
        (lambda: exact.normal_job_mean(0, 1, 4, 4), "mean time must be positive"),
        (lambda: exact.job_time(exact.t_sum(1, 1), 4, 4).mean, "no mean"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
