"""From the tasks of a task fit to its job: what idle slots save, and the use of threads."""

import heapq

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.data.job_graph import JobGraph
from forerun.inference import parallel
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.tasks.idle_slots import IdleSlotSpeedup

quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)
durations = st.lists(st.floats(0, 1e4) | st.sampled_from([0.0, 1.0, 2.0]), min_size=1, max_size=80)
slot_counts = st.integers(1, 40)


def finish(seconds, slots, *, phase, event, share):
    speedup = IdleSlotSpeedup(*(np.array([values], float) for values in (phase, event, share)))
    job = JobGraph.single_stage(len(seconds)), Machines.of_slots(slots)
    idle_from = simulate(*job, Durations(np.array([seconds], float))).idle_from
    return speedup.finish(slice(1), idle_from, slots)[0]


def stepwise_finish(seconds, slots, share):
    """From one task's end to the next, at the speed that the idle slots then allow."""
    waiting, left, now = list(seconds), [], 0.0
    while waiting or left:
        while waiting and len(left) < slots:
            heapq.heappush(left, waiting.pop(0))
        idle = slots - len(left)
        done = heapq.heappop(left)
        now += done * (1 - share * idle)
        left = [work - done for work in left]
    return now


@quick
@given(durations, slot_counts, st.floats(0, 1))
def test_with_brief_events_the_tail_speeds_up_as_in_a_stepwise_simulation(seconds, slots, share):
    found = finish(seconds, slots, phase=[1], event=[0], share=[share / slots])
    assert found == pytest.approx(stepwise_finish(seconds, slots, share / slots), rel=1e-9)


def test_only_events_that_begin_after_a_slot_falls_idle_are_sped_up():
    """The last task computes for 6 s and writes for 4 s. The other slot is idle for its last 5."""
    found = finish([5, 10], 2, phase=[4, 6], event=[0, 6], share=[0.25, 0.5])
    assert found == pytest.approx(10 - 4 * 0.25)


def test_the_first_slots_to_fall_idle_help_least():
    """Either of two other slots would save 0.2 of the time on average, and does if never used."""
    speedup = IdleSlotSpeedup(np.ones((1, 1)), np.zeros((1, 1)), np.full((1, 1), 0.2), power=0.5)
    cases = [0.0, 10, 10], [10.0, 10], [10.0]
    found = [speedup.finish(slice(1), np.array([ends]), 3)[0] for ends in cases]
    assert found == pytest.approx([10 * (0.6 + 0.4 * 0.5**0.5), 8, 6])


def test_forecasts_do_not_depend_on_the_number_of_cores(task_fit, job, monkeypatch):
    many_tasks = job | {"fm": 9, "fl": 6, "fn": 9}
    draws = []
    for cores in (1, 3):
        monkeypatch.setattr(parallel, "cores", lambda cores=cores: cores)
        draws.append(task_fit.predict_draws(many_tasks))
    np.testing.assert_array_equal(*draws)
