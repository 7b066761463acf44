"""What a benchmark settles before any worker starts: its runs, its file and its refusals."""

import numpy as np
import pandas as pd
import pytest

import forerun
from forerun.data.collect.matmul.trace_log import HEADER, open_log
from forerun.data.tasks.reader import BLOCK, SETTINGS
from forerun.inference.benchmarking import budget, run_plan

RUN = dict(zip(SETTINGS, (2, 1, 2, 8, 8, 8, 8, 0.1, 1.0, 0.0), strict=True))
EVENTS = pd.DataFrame(
    {"task": [0, 0, 1, 1], "phase": ["read", "task"] * 2, "bytes": [512, None] * 2}
).assign(host=0, seconds=0.5, streamed=0, local=1, start=0.0)
# RUN and EVENTS as the first release wrote them. Every later one must resume this.
VERSION_1 = """\
run,machines,slots,replication,tile,rows,inner,cols,density,right_density,skew,\
task,host,phase,bytes,seconds,streamed,local,start,tasks,elapsed
1,2,1,2,8,8,8,8,0.1,1.0,0.0,0,0,read,512,0.5,0,1,0.0,2,1.5
1,2,1,2,8,8,8,8,0.1,1.0,0.0,0,0,task,,0.5,0,1,0.0,2,1.5
1,2,1,2,8,8,8,8,0.1,1.0,0.0,1,0,read,512,0.5,0,1,0.0,2,1.5
1,2,1,2,8,8,8,8,0.1,1.0,0.0,1,0,task,,0.5,0,1,0.0,2,1.5
"""


def test_the_design_covers_every_value_and_repeats_a_few_runs():
    space = run_plan.read_space({"machines": range(1, 9), "slots": [1, 2], "tile": 64})
    runs = run_plan.design(space)
    distinct = runs.drop_duplicates()
    assert (len(distinct), len(runs)) == (24, 28)
    assert distinct["machines"].value_counts().tolist() == [3] * 8
    assert len(distinct.drop_duplicates(["machines", "slots"])) >= 14
    assert all(set(runs[side]) == {64, 128, 192, 256, 384} for side in BLOCK)
    assert runs.equals(run_plan.design(space))


def test_each_open_side_is_varied_alone_on_the_smallest_cluster():
    runs, _ = run_plan.runs_to_make({"machines": [2, 4], "tile": 10, "cols": 70}, list, False, 1)
    assert set(runs["cols"]) == {70}
    smallest = runs.query("machines == 2")
    assert set(smallest.query("inner == 30")["rows"]) >= {10, 50, 80, 160}
    assert set(smallest.query("rows == 30")["inner"]) >= {10, 50, 80, 160}
    assert runs.query("machines == 4")[["rows", "inner"]].max(axis=None) == 60
    fixed, _ = run_plan.runs_to_make(dict.fromkeys(BLOCK, 70), lambda: [1, 2], False, 1)
    assert set(fixed[list(BLOCK)].stack()) == {70}


def test_two_machines_still_read_from_each_other():
    runs, _ = run_plan.runs_to_make({}, lambda: [1, 2], False, 1)
    assert (runs["machines"] > runs["replication"]).sum() >= 2
    assert runs["replication"].mode().tolist() == [2]


def test_the_next_runs_are_uncertain_unlike_each_other_and_affordable():
    first, second, third = np.random.default_rng(1).normal(size=(3, 500))
    logs = np.array([0.01 * third, 0.5 * first, 0.5 * first, 0.2 * second, 5 + third])
    assert budget.most_informative(np.exp(logs[:4]), 2.5, 9) == [1, 3]
    assert 4 not in budget.most_informative(np.exp(logs), 50, 9)


def test_contenders_are_cut_down_to_the_cluster_and_the_time():
    plans = pd.DataFrame({"fm": [1, 4, 8], "machines": [9, 2, 1], "p_best": [0.6, 0.4, 0]})
    fixed = {name: value for name, value in RUN.items() if name not in ("machines", *BLOCK)}
    plans = plans.assign(m=64, l=64, n=64, fl=2, fn=2, **fixed)
    largest = pd.DataFrame({"machines": [3], "slots": [1]})
    runs = budget.contenders(plans, largest, lambda runs: runs[["rows"]].to_numpy(float), 32)
    assert runs[["machines", *BLOCK]].to_numpy().tolist() == [[3, 32, 16, 16], [2, 16, 32, 32]]


@pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
def test_a_trace_cut_anywhere_keeps_exactly_its_whole_runs(tmp_path):
    path, ends = tmp_path / "trace.csv", []
    with open_log(path) as log:
        for elapsed in (1, 2):
            log.add(RUN, EVENTS, elapsed)
            ends.append(path.stat().st_size)
    content = path.read_bytes()
    line_ends = [place + 1 for place, byte in enumerate(content) if byte == ord("\n")]
    for size in {5, *line_ends, *(end - 1 for end in line_ends)}:
        path.write_bytes(content[:size])
        with open_log(path) as log:
            kept = sum(end <= size for end in ends)
            assert (len(log.read()), log.elapsed) == (4 * kept, kept)
            assert len(log.missing(pd.DataFrame([RUN] * 2))) == 2 - kept


def test_a_trace_of_the_first_release_resumes(tmp_path):
    (path := tmp_path / "trace.csv").write_text(VERSION_1)
    with open_log(path) as log:
        assert len(log.missing(pd.DataFrame([RUN] * 2))) == 1
        log.add(RUN, EVENTS, log.elapsed + 1)
    assert path.read_text().startswith(VERSION_1)
    runs = pd.read_csv(path).drop_duplicates("run")
    assert runs[["run", "elapsed"]].to_numpy().tolist() == [[1, 1.5], [2, 2.5]]


@pytest.mark.parametrize("content", [b"notes", b"run,task\n1,2\n", HEADER + b"my,runs\nwords\n"])
def test_another_file_is_left_alone(tmp_path, content):
    path = tmp_path / "trace.csv"
    path.write_bytes(content)
    with pytest.raises(forerun.InputError, match="another file"), open_log(path):
        pass
    assert path.read_bytes() == content


def test_two_benchmarks_cannot_share_a_trace(tmp_path):
    path = tmp_path / "trace.csv"
    with open_log(path), pytest.raises(forerun.InputError, match="Another"), open_log(path):
        pass


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("matmul machines=1", "either --local"),
        ("matmul --local machine=1", "did you mean"),
        ("matmul --local slots=0", "at least 1"),
        ("matmul --local density=2", "at most 1"),
        ("matmul --local skew=1", "density below 1"),
        ("matmul --local --time-budget soon", "budget"),
        ("matmul --local --job m=8", "Give a time budget"),
        ("matmul --local --time-budget 1m --job m=8", "'l' is missing"),
        ("matmul --local machines=1000000", "Ask for fewer"),
        ("jobs --local m=8", "missing settings"),
        ("jobs --local m=9000000 l=8 n=9000000 fm=9 fl=1 fn=9 machines=1 slots=1", "of memory"),
    ],
)
def test_bad_input_is_refused(cli, tmp_path, words, message):
    pytest.importorskip("distributed")
    outcome = cli("bench", *words.split(), "-o", tmp_path / "out.csv")
    assert outcome.status == 2
    assert message in outcome.stderr
    assert not list(tmp_path.iterdir())


def test_without_dask_the_command_says_how_to_install_it(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("forerun.data.collect.dask_cluster.find_spec", lambda name: None)
    outcome = cli("bench", "matmul", "--local", "-o", tmp_path / "trace.csv")
    assert outcome.status == 2
    assert "pip install 'dask[distributed]'" in outcome.stderr
