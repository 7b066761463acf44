"""Nextflow's traces and DOT graphs, written here as Nextflow writes them."""

import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest

from forerun.data.errors import InputError
from forerun.data.pipeline.dag import read_dag
from forerun.data.pipeline.trace import COLUMNS, is_trace, overview, read_trace

EPOCH = 1_719_302_359_716
NAN = np.nan
DEFAULT = """\
task_id|hash|native_id|name|status|exit|submit|duration|realtime|%cpu|peak_rss|peak_vmem|rchar|wchar
2|a/01|71|A:trim (s (1))|COMPLETED|0|2025-03-31 10:00:05.500|1h 2s|59m|250.5%|1.5 GB|2 GB|1 KB|512 B
1|a/02|70|index|COMPLETED|0|2025-03-31 10:00:00.000|4.5s|250ms|9.0%|0|0|0|0
3|a/03|72|align (1)|COMPLETED|0|2025-03-31 11:00:08.000|1d 1m|1d|99.0%|3 MB|4 MB|1 MB|1 MB
4|a/04|73|align (2)|ABORTED|-|2025-03-31 11:00:09.000|-|-|-|-|-|-|-
""".replace("|", "\t")
SCRIPT = '\n    cut -f 1,2\t"/secret/in; a|b\n\n    # 7,8\n    '


def task(number, name="align (a)", submit=0, end=None, **fields):
    end = submit + 10 if end is None else end
    process, _, tag = name.partition(" (")
    return {
        "task_id": number,
        "process": process,
        "tag": tag[:-1] or "-",
        "name": name,
        "status": "COMPLETED",
        "exit": 0,
        "attempt": 1,
        "submit": EPOCH + round(1000 * submit),
        "start": EPOCH + round(1000 * submit) + 1000,
        "complete": EPOCH + round(1000 * end),
        "duration": round(1000 * (end - submit)),
        "realtime": round(1000 * (end - submit)) - 1500,
        "cpus": 2,
        "memory": 2**31,
        "time": 3_600_000,
        "%cpu": 150.0,
        "error_action": "-",
        "hostname": "node1",
        "peak_rss": 2**30,
    } | fields


def failure(*arguments, **fields):
    return task(*arguments, **{"status": "FAILED", "exit": 1, "error_action": "RETRY"} | fields)


def as_text(tasks, sep="\t", without=(), fields=None):
    fields = [field for field in fields or tasks[0] if field not in without]
    rows = [fields, *([str(row[field]) for field in fields] for row in tasks)]
    return "".join(sep.join(row) + "\n" for row in rows)


@pytest.fixture
def write(tmp_path):
    def write(content):
        path = tmp_path / "trace.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def read(write):
    return lambda *tasks, **options: read_trace(write(as_text(tasks, **options)))


def check(trace, **columns):
    for name, expected in columns.items():
        assert trace.attempts[name].tolist() == pytest.approx(expected, nan_ok=True), name


def test_the_default_format(write):
    trace = read_trace(write(DEFAULT))
    assert tuple(trace.attempts) == COLUMNS
    check(
        trace,
        process=["index", "A:trim", "align", "align"],
        tag=["", "s (1)", "", ""],
        status=["completed"] * 3 + ["aborted"],
        submit=[0, 5.5, 3608, 3609],
        start=[4.25, 67.5, 3668, NAN],
        end=[4.5, 3607.5, 90068, NAN],
        seconds=[0.25, 3540, 86400, NAN],
        peak=[NAN, 1.5 * 2**30, 3 * 2**20, NAN],
        cpu_use=[0.09, 2.505, 0.99, NAN],
        io_bytes=[0, 1536, 2**21, NAN],
        cpus=[NAN] * 4,
    )
    counts = {"tasks": 4, "processes": 3, "retries": 0, "aborted": 1, "seconds": 90068, "hosts": 0}
    assert counts.items() <= overview(write(DEFAULT)).items()


@pytest.mark.parametrize("sep", ["\t", ",", ";", "|", " ", "::", " | "])
def test_raw_values_between_any_separator(read, sep):
    trace = read(task(1, "align (a, b;c|d)"), task(2, "merge", 12), sep=sep)
    check(trace, tag=["a, b;c|d", ""], start=[1, 13], end=[10, 22], seconds=[8.5, 8.5])
    check(trace, cpus=[2, 2], memory=[2**31] * 2, time_limit=[3600] * 2, host=["node1"] * 2)
    assert not trace.notes


def test_every_kind_of_source(write, monkeypatch):
    expected = read_trace(write(DEFAULT)).attempts
    frame = pd.read_csv(io.StringIO(DEFAULT), sep="\t", na_values="-")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(DEFAULT.encode())))
    pd.testing.assert_frame_equal(read_trace("-").attempts, expected)
    pd.testing.assert_frame_equal(read_trace(frame).attempts, expected)
    for content in (gzip.compress(DEFAULT.encode()), frame.to_csv(quoting=1), frame.to_parquet()):
        assert is_trace(write(content))
        pd.testing.assert_frame_equal(read_trace(write(content)).attempts, expected)


@pytest.mark.parametrize("sep", ["\t", ","])
@pytest.mark.parametrize("places", [(0, 0), (3, 9), (5, 99), (99, 99)])
def test_scripts_and_environments_are_passed_over(read, write, sep, places):
    tasks = [task(n, submit=n, script=SCRIPT, env="A=/secret\nB=1,2\n") for n in (1, 2, 3)]
    fields = list(task(1))
    fields.insert(places[1], "script")
    fields.insert(places[0], "env")
    expected = read(*tasks, without=("script", "env")).attempts
    pd.testing.assert_frame_equal(read(*tasks, sep=sep, fields=fields).attempts, expected)

    text = as_text(tasks, sep, fields=fields)
    cut = read_trace(write(text[: text.rindex("COMPLETED") + 14]))
    pd.testing.assert_frame_equal(cut.attempts, expected[:2])
    assert "cut short" in cut.notes[0]
    with pytest.raises(InputError, match=r"line \d+: found values that do not fit") as error:
        read_trace(write(text.replace(str(EPOCH + 2000) + sep + str(EPOCH + 3000), "x")))
    assert "secret" not in str(error.value)


@pytest.mark.parametrize(
    ("tag", "kept"),
    [
        ("/home/Ann Lee/run/a.fq", "a.fq"),
        ("s3://bucket/folder/", "folder"),
        ("s1 /data/a.fq /data/b.fq", "s1 a.fq b.fq"),
        ("[/data/a.fq, /data/b.fq]", "[a.fq, b.fq]"),
        ("NA", "NA"),
        ("007", "007"),
        ("20240131", "20240131"),
    ],
)
def test_tags(read, tag, kept):
    check(read(task(1, f"align ({tag})"), without=["tag", "process"]), tag=[kept])


@pytest.mark.parametrize("cut", [2, 4, 30])
def test_a_last_line_that_is_cut_short(write, cut):
    trace = read_trace(write(DEFAULT[: DEFAULT.index("\n4\t") - cut]))
    assert len(trace.attempts) == 2
    assert "cut short" in trace.notes[0]


def test_a_whole_last_line_needs_no_end(write):
    assert len(read_trace(write(DEFAULT[: DEFAULT.index("\n4\t")])).attempts) == 3


@pytest.mark.parametrize(
    "without", [[], ["attempt"], ["error_action"], ["attempt", "error_action"]]
)
def test_retries_among_tasks_of_one_name(read, without):
    trace = read(
        failure(1, end=10),
        task(2, submit=1, end=30),
        failure(3, submit=2, end=20),
        failure(4, submit=10.1, end=25, attempt=2),
        task(5, submit=20.1, attempt=2),
        task(6, submit=25.1, attempt=3),
        task(7, submit=40),
        without=without,
    )
    check(trace, task=[0, 1, 2, 0, 2, 0, 3])


def test_ignored_failures_and_lost_nodes(read):
    check(read(failure(1, error_action="IGNORE"), task(2, submit=11)), task=[0, 1])
    lost = failure(1), failure(2, submit=11), task(3, submit=22, attempt=3)
    check(read(*lost), task=[0, 0, 0])


def test_kills(read):
    causes = [(137, 60), (137, 3630), (140, 3540), (143, 3590), (143, 60), (1, 60)]
    failures = [failure(n, end=end, exit=code) for n, (code, end) in enumerate(causes)]
    trace = read(*failures, task(9, peak_rss=2**31))
    check(trace, killed_for=["memory", "time", "time", "time", "", "", ""])


def test_cached_and_unfinished_tasks(read):
    running = task(3, submit=5, status="RUNNING", complete=0, duration="-", realtime="-")
    trace = read(task(1, submit=-100, status="CACHED"), task(2), running)
    check(trace, status=["cached", "completed", "aborted"], submit=[-100, 0, 5], end=[-90, 10, NAN])
    assert "1 task still" in trace.notes[0]
    check(read(task(1, status="CACHED")), submit=[-10], end=[0])


def test_rounded_and_late_times(read):
    trace = read(
        task(1, "a", start=EPOCH - 716, complete=EPOCH - 163, duration=-163, realtime=0),
        task(2, "b", 1, realtime=0),
        task(3, "b", 2, start=EPOCH + 11_900),
    )
    check(trace, start=[0, 2, 3.5], end=[0, 11, 12], seconds=[0.5, 0.0005, 8.5])
    assert not trace.notes
    assert "clocks changed" in read(task(1, complete=EPOCH + 3_610_000)).notes[0]


@pytest.mark.parametrize(
    ("without", "note", "columns"),
    [
        (["peak_rss"], "memory requests cannot", {"peak": [NAN]}),
        (["cpus"], "one core", {"cpus": [NAN]}),
        (["memory"], "cores alone", {"memory": [NAN]}),
        (["status"], "'exit' is 0", {"status": ["completed"]}),
        (["submit", "duration"], "only requests", {"submit": [NAN], "seconds": [8.5]}),
        (["start", "realtime"], "starts when submitted", {"start": [0], "seconds": [10]}),
        (["complete", "duration", "realtime"], "only requests", {"end": [NAN], "seconds": [NAN]}),
    ],
)
def test_a_missing_field_turns_off_what_needs_it(read, without, note, columns):
    trace = read(task(1), without=without)
    check(trace, **columns)
    assert len(trace.notes) == 1
    assert note in trace.notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (DEFAULT.split("\n")[0], "header but no finished task"),
        (DEFAULT.replace("COMPLETED", "FAILED"), "no task has finished.* 3 failed and 1 were"),
        (DEFAULT.replace("ABORTED", "DONE"), "line 5, column 'status': found 'DONE'"),
        (DEFAULT.replace("59m", "59x"), "line 2, column 'realtime'"),
        (DEFAULT.replace("3 MB", "3 XB"), "line 4, column 'peak_rss'"),
        (DEFAULT.replace("250.5%", "high"), "line 2, column '%cpu'"),
        (DEFAULT.replace("\t59m", "\t1\t59m"), "line 2: found values that do not fit"),
        (DEFAULT * 2, "line 7, column 'task_id'.* separate file"),
        (as_text([task(1) | {"submit": "1.7193E+12"}]), "all the digits"),
        ("machines,seconds\n1,2\n", "missing column 'name'"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_traces(write, content, message):
    with pytest.raises(InputError, match=message):
        read_trace(write(content))


def test_other_files_are_not_traces(write, tmp_path):
    others = ["", "name,status,duration,exit\na,ok,1,0\n", "task_id,submit,seconds\n1,0,2\n"]
    for content in (*others, '{"Event": "x"}', b"\x1f\x8b\0", b"PK\x03\x04", b"\0\1"):
        assert not is_trace(write(content))
    assert not is_trace(tmp_path)
    assert not is_trace(tmp_path / "absent")


DOT = """digraph "dag" {
rankdir=TB;
v0 [shape=point,label="",fixedsize=true,width=0.1,xlabel="Channel.of"];
v1 [label="W:trim"];
v0 -> v1 [label="a "b] -> v5"];

v2 [shape=circle,label="",fixedsize=true,width=0.1,xlabel="merge"];
v1 -> v2 [label="reads"];
v3 [label="W:skipped"];
v2 -> v3;
v4 [label="W:A:align"];
v3 -> v4;
v5 [label="W:B:align"];
v4 -> v5;
v6 [label="merge"];
v5 -> v6;
v6 -> v6;
v7 [shape=point];
v6 -> v7;
}
"""


@pytest.mark.parametrize("text", [DOT, DOT.replace('"dag"', "flow").replace("v", "p")])
def test_the_graph_leads_through_operators_and_processes_that_never_ran(write, text):
    assert read_dag(write(text), ["trim", "A:align", "W:B:align", "W:merge", "other"]) == {
        "trim": set(),
        "A:align": {"trim"},
        "W:B:align": {"A:align"},
        "W:merge": {"W:B:align"},
    }


def test_an_ambiguous_name_is_not_matched(write):
    assert read_dag(write(DOT), ["trim", "align"]) == {"trim": set()}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<html>flowchart TB</html>", "-with-dag dag.dot"),
        (b"\x89PNG\r\n\x1a\n\0\0", "-with-dag dag.dot"),
        (DOT[:-9], "cut short"),
        (DOT, "shares no process"),
    ],
    ids=["html", "image", "cut", "other"],
)
def test_bad_graphs(write, content, message):
    with pytest.raises(InputError, match=message):
        read_dag(write(content), ["sort"])
