"""The loads, the noise and the localities of single events, each against a plain route."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import forerun
from forerun.data.tasks.load import has_timeline, loads
from forerun.data.tasks.noise import EventNoise
from forerun.data.tasks.parts import PARTS, UNLABELLED, Part, split_into_parts
from forerun.data.tasks.reader import read_trace
from forerun.models.tasks import locality
from forerun.models.tasks.observations import observe

quick = settings(derandomize=True, max_examples=30, deadline=None, database=None)


def test_loads_count_the_other_tasks_that_use_the_same_resource():
    rows = [
        (0, "task", 0, 10),
        (0, "read", 1, 2),
        (0, "compute", None, 3),
        (0, "write", 6, 4),
        (1, "task", 0, 8),
        (1, "read", 2, 2),
        (1, "compute", None, 3),
        (1, "write", 7, 1),
    ]
    trace = pd.DataFrame(rows, columns=["task", "phase", "start", "seconds"]).assign(
        run=1, machines=4, slots=1, replication=3, tile=1, rows=1, inner=1, cols=1, bytes=8
    )
    others = [1, 1 / 2, 2 / 3, 2 * 1 / 4, 1, 1 / 2, 2 / 3, 2 * 1]  # a write sends two copies
    found = loads(split_into_parts(read_trace(trace)))
    np.testing.assert_allclose(4 * found, others, atol=1e-5)


def test_loads_depend_on_neither_the_labels_nor_the_order_of_rows_nor_the_clock(small_trace):
    changed = small_trace.sample(frac=1, random_state=1).drop(columns="local")
    changed["start"] += 1e5
    before, after = (loads(split_into_parts(read_trace(t))) for t in (small_trace, changed))
    np.testing.assert_allclose(after, before[changed.index], atol=1e-4)


def test_the_simulator_slows_each_event_by_its_measured_load():
    steady = {"shape": dict.fromkeys(PARTS, 1e9), "run_sd": 0, "streamed": 0, "amplitude": 0}
    rate = {"remote_read": 3e-8, "compute": 2e-10, "init": 0.02}
    cluster = forerun.SimulatedCluster(rate=rate, contention=dict.fromkeys(PARTS, 0.2), **steady)
    events = split_into_parts(read_trace(cluster.trace(cluster.design(2), seed=1)))
    slowdown = events["seconds"] / events["volume"] / (1 + 0.2 * loads(events))
    for name, truth in rate.items():
        np.testing.assert_allclose(slowdown[events["part"] == Part[name]], truth, rtol=0.015)


@quick
@given(st.floats(2, 50), st.floats(0, 0.3), st.floats(0.1, 10), st.floats(0.5, 4))
def test_event_noise_has_a_mean_of_one_and_its_stated_variance(shape, stall, delay, stall_shape):
    noise, log_ratio = EventNoise(shape, stall, delay, stall_shape), np.linspace(-40, 8, 20_000)
    ratio = np.exp(log_ratio)
    density = np.exp(noise.log_density(ratio))
    moments = [integrate.trapezoid(density * ratio**power, log_ratio) for power in range(3)]
    assert moments == pytest.approx([1, 1, 1 + noise.variance()], rel=1e-4)
    below = integrate.cumulative_trapezoid(density, log_ratio, initial=0)
    np.testing.assert_allclose(noise.cdf(ratio), below, atol=1e-3)
    assert stats.kstest(noise.draw((2_000,), np.random.default_rng(1)), noise.cdf).pvalue > 1e-5


def chains(length, p, colocation):
    """Every sequence of localities, and its probability."""
    states = np.array(list(product([0, 1], repeat=length)))
    fresh = np.where(states, p, 1 - p)
    steps = (1 - colocation) * fresh[:, 1:] + colocation * (np.diff(states) == 0)
    return states, fresh[:, 0] * steps.prod(axis=1)


@quick
@given(st.integers(1, 8), st.floats(0.05, 0.95), st.floats(0, 1))
def test_the_variance_of_the_count_of_local_reads(length, p, colocation):
    states, chance = chains(length, p, colocation)
    variance = chance @ (states.sum(axis=1) - length * p) ** 2
    inflation = locality.variance_inflation(length, colocation)
    assert length * p * (1 - p) * inflation == pytest.approx(variance, rel=1e-3)


def test_smoothing_matches_enumeration():
    log_ratio, rng = np.array([1.0, -2, 0.3, np.inf, -0.5]), np.random.default_rng(1)
    states, chance = chains(5, 0.4, 0.7)
    chance *= np.exp(states @ np.nan_to_num(log_ratio, posinf=0)) * states[:, 3]
    chance /= chance.sum()
    # Two tasks with those same reads, and their rows shuffled.
    reads = pd.DataFrame({"task": np.repeat([0, 1], 5), "position": np.tile(range(5), 2)})
    reads, ones = reads.sample(frac=1, random_state=1), np.ones((20_000, 10))
    smoothed, drawn = locality.smooth(
        reads, ones * log_ratio[reads["position"]], 0.4 * ones, 0.7 * ones[:, :1], rng
    )
    np.testing.assert_allclose(smoothed[0], (chance @ states)[reads["position"]])
    codes = drawn[:, np.argsort(reads.index)[:5]] @ 2 ** np.arange(5)[::-1]
    np.testing.assert_allclose(np.bincount(codes, minlength=32) / len(codes), chance, atol=0.015)


@pytest.mark.parametrize("passes_over", [False, True])
def test_reads_stay_local_where_every_tile_is_unless_a_label_says_otherwise(
    small_trace, passes_over
):
    trace = small_trace.assign(local=np.nan)
    if passes_over:
        trace.loc[trace.query("phase == 'read' and machines == 2").index[0], "local"] = 0
    reads = observe(read_trace(trace), forerun.TaskPriors()).events.query("phase == 'read'")
    assert reads.query(f"part == {UNLABELLED}")["machines"].min() == (2 if passes_over else 4)


def test_rounded_or_blank_starts_never_count_a_task_against_itself(small_trace):
    rounded = small_trace.assign(start=small_trace["start"].round(1))
    rounded.loc[rounded.index[rounded["phase"] == "read"][5], "start"] = np.nan
    events = split_into_parts(read_trace(rounded))
    assert has_timeline(events)
    reads = events.assign(load=loads(events)).query("phase == 'read'")
    tasks = reads.groupby("run")["task"].transform("nunique")
    assert (reads["load"] * reads["machines"] <= tasks - 1 + 1e-6).all()
