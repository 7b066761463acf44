"""Reading a trace, and sorting its events into parts."""

import io

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.data.tasks.parts import UNLABELLED, Part, split_into_parts
from forerun.data.tasks.reader import read_trace

TWO_TASKS = """\
task,phase,bytes,seconds,local,start
a,read,800,1,1,0
a,read,800,2,,1
a,compute,,0.5,,
a,write,400,1,,3.5
a,task,,5,,0
b,read,800,4,0,2
b,compute,,0,,
b,write,400,1,,6
b,task,,5.25,,2
"""


@pytest.fixture
def two_tasks():
    settings = {"machines": 2, "slots": 1, "replication": 1, "tile": 10}
    block = {"rows": 10, "inner": 20, "cols": 30}
    return pd.read_csv(io.StringIO(TWO_TASKS)).assign(run=1, **settings, **block)


def test_events_are_sorted_into_parts(two_tasks):
    events = split_into_parts(read_trace(two_tasks))
    rest = [Part.compute, Part.write, Part.init]
    assert list(events["part"]) == [Part.local_read, UNLABELLED, *rest, Part.remote_read, *rest]
    assert list(events["volume"][:5]) == [800, 800, 6000, 400, 1]


def test_initialisation_is_what_the_other_events_leave(two_tasks):
    events = split_into_parts(read_trace(two_tasks))
    assert list(events.query("phase == 'task'")["seconds"]) == [0.5, 0.25]


def test_a_time_of_zero_becomes_half_the_shortest_time(two_tasks):
    events = split_into_parts(read_trace(two_tasks))
    assert list(events.query("phase == 'compute'")["seconds"]) == [0.5, 0.25]


def test_busy_slots_are_counted_as_each_event_begins(two_tasks):
    events = split_into_parts(read_trace(two_tasks))
    assert list(events["busy"]) == [1, 1, 2, 2, 2, 2, 1, 1, 1]


def test_the_order_of_rows_does_not_matter(small_trace):
    shuffled = small_trace.sample(frac=1, random_state=1)
    columns = ["part", "volume", "seconds", "busy"]
    expected = split_into_parts(read_trace(small_trace))[columns].to_numpy()
    found = split_into_parts(read_trace(shuffled))[columns].to_numpy()
    np.testing.assert_allclose(found, expected[shuffled.index])


def test_runs_in_different_traces_are_different_runs(two_tasks):
    events = read_trace([two_tasks, two_tasks]).events
    assert (events["run"].nunique(), events["task"].nunique()) == (2, 4)


def test_two_traces_pasted_together_are_refused(two_tasks):
    with pytest.raises(forerun.InputError, match=r"row 11.*run's number used twice"):
        read_trace(pd.concat([two_tasks, two_tasks], ignore_index=True))


def test_a_trace_saved_by_a_european_spreadsheet_is_the_same_trace(small_trace, tmp_path):
    path = tmp_path / "trace.csv"
    saved = small_trace.assign(phase=small_trace["phase"].str.title()).rename(columns=str.upper)
    saved.to_csv(path, sep=";", decimal=",", encoding="utf-16", lineterminator="\r\n")
    pd.testing.assert_frame_equal(read_trace(path).events, read_trace(small_trace).events)


def test_the_simulator_repeats_itself_for_a_seed(cluster):
    first, again, other = (cluster.trace(cluster.design(2), seed=seed) for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_the_simulator_refuses_a_part_that_it_does_not_have():
    with pytest.raises(forerun.InputError, match=r"rate: found 'remote', expected .*remote_read"):
        forerun.SimulatedCluster(rate={"remote": 1e-9})
