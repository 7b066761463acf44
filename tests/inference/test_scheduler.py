"""The compiled scheduler against plain twins."""

import heapq

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.inference import parallel
from forerun.inference.forecasts import plain_scheduler
from forerun.inference.forecasts.scheduler import finish_times

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
durations = st.lists(st.floats(0, 1e4) | st.sampled_from([0.0, 1.0, 2.0]), min_size=1, max_size=80)
slot_counts = st.integers(1, 40)


def compiled_finish(seconds, slots, relief=0.0):
    return finish_times(np.array([seconds], float), slots, np.array([relief]))[0]


def heapq_finish(seconds, slots):
    free_at = [0.0] * slots
    for duration in seconds:
        heapq.heapreplace(free_at, free_at[0] + duration)
    return max(free_at)


def stepwise_finish(seconds, slots, relief):
    """From one task's end to the next, at the speed that the idle slots then allow."""
    waiting, left, now = list(seconds), [], 0.0
    while waiting or left:
        while waiting and len(left) < slots:
            heapq.heappush(left, waiting.pop(0))
        idle = slots - len(left)
        done = heapq.heappop(left)
        now += done * (1 - relief * idle)
        left = [work - done for work in left]
    return now


@quick
@given(durations, slot_counts)
def test_it_matches_heapq(seconds, slots):
    assert compiled_finish(seconds, slots) == pytest.approx(heapq_finish(seconds, slots), rel=1e-12)


@quick
@given(durations, slot_counts, st.floats(0, 1))
def test_the_tail_speeds_up_as_in_a_stepwise_simulation(seconds, slots, share):
    relief = share / slots
    expected = stepwise_finish(seconds, slots, relief)
    assert compiled_finish(seconds, slots, relief) == pytest.approx(expected, rel=1e-9)


@quick
@given(durations, slot_counts, st.floats(0, 1))
def test_the_numpy_scheduler_for_small_jobs_agrees_to_the_last_bit(seconds, slots, share):
    arguments = np.array([seconds], float), slots, np.array([share / slots])
    assert plain_scheduler.finish_times(*arguments) == finish_times(*arguments)


def test_a_task_alone_in_the_last_wave_is_faster():
    assert compiled_finish([10] * 5, slots=4, relief=0.2) == pytest.approx(10 + 10 * (1 - 3 * 0.2))


def test_each_draw_has_its_own_times_and_relief():
    rng = np.random.default_rng(1)
    seconds, relief = rng.exponential(size=(20, 30)), rng.uniform(0, 0.1, 20)
    expected = [stepwise_finish(row, 7, own) for row, own in zip(seconds, relief, strict=True)]
    np.testing.assert_allclose(finish_times(seconds, 7, relief), expected)


def test_forecasts_do_not_depend_on_the_number_of_cores(task_fit, job, monkeypatch):
    many_tasks = job | {"fm": 9, "fl": 6, "fn": 9}
    draws = []
    for cores in (1, 3):
        monkeypatch.setattr(parallel, "cores", lambda cores=cores: cores)
        draws.append(task_fit.predict_draws(many_tasks))
    np.testing.assert_array_equal(*draws)
