"""Whatever they are given, the parsers answer or raise `InputError`, and do it quickly."""

import json
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from forerun.data.errors import InputError
from forerun.data.pipeline.dag import read_dag
from forerun.data.pipeline.trace import is_trace, read_trace
from forerun.data.price_history import PriceHistory
from forerun.data.prices import read_money
from forerun.data.quantities import (
    as_amount,
    as_bytes,
    parse_duration,
    read_durations,
    read_memory,
    read_timestamps,
)
from forerun.data.runs.reader import read_runs
from forerun.data.runs.roles import Roles
from forerun.data.settings import parse_settings, settings_grid
from forerun.data.tables import read_table, to_csv
from forerun.data.workflow import read_workflow

quick = settings(derandomize=True, max_examples=15, deadline=None, database=None)


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=5).map("".join)


AMOUNTS = joined(*"0159.,e-+: $€", "1e308", "9" * 400, "GiB", "kb", "h", "ms", "/h", "²", "\udcff")
DATES = joined(
    *("2025-03-31", "0001-01-01", "9999-12-31", "1677-09-22", "31/03/25", "1 Mar 2025", "now"),
    *(" 14:00", "T23:59:59.999999999", "+99:00", "-23:59", "Z", " PM", " EST", "9" * 30),
)
SCALARS = st.one_of(AMOUNTS, st.integers(-1, 3), st.sampled_from([10**400, True, 1e308, "a"]))
VALUES = st.recursive(
    SCALARS.map(json.dumps) | st.sampled_from(["nan", "2025-03-31", "0x" + "f" * 5000]),
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.builds("{{ {} = {} }}".format, st.sampled_from(["counts", "weights", "x"]), inner)
    ),
    max_leaves=3,
)
KEYS = ["cluster", "settings", "switch.time", "switch.cost", "steps.b"]
KEYS += [f"steps.a.{key}" for key in ("after", "settings.x", "among", "repeat", "memory")]


def column(*cells):
    return read_table(pd.DataFrame({"row": 1, "x": pd.Series(cells, dtype=object)}))


@pytest.fixture(scope="module")
def workflow(tmp_path_factory):
    path = tmp_path_factory.mktemp("workflows") / "flow.toml"

    def read(line):
        path.write_text(f"steps.a.fit = 'fit.nc'\n{line}\n", encoding="utf-8")
        return read_workflow(path)

    return read


@quick
@given(AMOUNTS)
def test_amounts(text):
    for read in (
        lambda: as_bytes("memory", text),
        lambda: read_money(column(text), "x"),
        lambda: read_durations(column(text), "x", unit=3600),
        lambda: np.nan_to_num(read_memory(column(text), "x"), posinf=np.inf),
    ):
        with suppress(InputError):
            assert np.isfinite(read()).all()
    with suppress(InputError):
        assert len(settings_grid(parse_settings([f"x={text}"])))


@quick
@given(st.lists(DATES, min_size=1, max_size=3))
@example(["0001-01-01"])
def test_dates(cells):
    with suppress(InputError):
        assert np.isfinite(read_timestamps(column(*cells), "x")).all()


@settings(quick, max_examples=60)
@given(key=st.sampled_from(KEYS), value=VALUES)
def test_workflows(workflow, key, value):
    with suppress(InputError):
        assert workflow(f"{key} = {value}").steps


RUN_FILES = {
    "sacct-parsable.txt": "MaxRSS",
    "sacct-fixed.txt": "MaxRSS",
    "hyperfine-1.csv": None,
    "hyperfine-1.json": "memory_usage_byte",
    "hyperfine-2.json": "memory_usage_byte",
    "snakemake-extended.tsv": "max_rss",
    "snakemake-extended.jsonl": "max_rss",
}
DAMAGE = joined(*'|+._-: ,"{}[]0K\t\n', "", "null", "1e999", "9" * 400, "NA", "é")


@pytest.mark.parametrize("name", RUN_FILES)
@settings(quick, max_examples=20)
@given(edits=st.lists(st.tuples(st.integers(0, 999), st.integers(0, 12), DAMAGE), max_size=2))
def test_files_of_runs(tmp_path_factory, name, edits):
    text = (Path(__file__).parents[1] / "samples" / "run-files" / name).read_text()
    for place, cut, piece in edits:
        start = len(text) * place // 1000
        text = text[:start] + piece + text[start + cut :]
    path = tmp_path_factory.getbasetemp() / name
    path.write_text(text, encoding="utf-8")
    with suppress(InputError):
        runs = read_runs(path, Roles("", memory=RUN_FILES[name]))
        assert runs.results["seconds"].between(0, np.inf, inclusive="neither").all()


EDITS = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 12), DAMAGE), max_size=2)
TRACES = {
    "readable": "task_id\tname\tstatus\texit\tsubmit\tduration\trealtime\t%cpu\tpeak_rss\n"
    "1\ta (x)\tFAILED\t137\t2025-03-31 10:00:00.000\t1m 2s\t1m\t-\t-\n"
    "2\ta (x)\tCOMPLETED\t0\t2025-03-31 10:01:03.000\t9.5s\t0ms\t98.5%\t1.5 GB\n",
    "raw": "task_id,tag,name,status,script,attempt,submit,start,complete,env,memory\n"
    "1,x,a (x),FAILED,\n cut -d,\n,1,1719302359716,1719302360000,1719302369000,A=1\n,1024\n"
    "2,x,a (x),COMPLETED,\n ls\n,2,1719302369716,1719302370000,1719302379000,A=1\n,2048\n",
}


def edited(path, text, edits):
    for place, cut, piece in edits:
        start = len(text) * place // 1000
        text = text[:start] + piece + text[start + cut :]
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("name", TRACES)
@quick
@given(edits=EDITS)
def test_nextflow_traces(tmp_path_factory, name, edits):
    path = edited(tmp_path_factory.getbasetemp() / "trace.txt", TRACES[name], edits)
    assert is_trace(path) or edits
    with suppress(InputError):
        attempts = read_trace(path).attempts
        assert not np.isinf(attempts.select_dtypes("number")).any(axis=None)
        assert attempts.query("start < submit or end < start or seconds <= 0").empty


@quick
@given(edits=EDITS)
def test_nextflow_graphs(tmp_path_factory, edits):
    text = 'digraph "dag" {\nv0 [label="a"];\nv1 [label="b"];\nv0 -> v1 [label="x"];\n}\n'
    with suppress(InputError):
        path = edited(tmp_path_factory.getbasetemp() / "dag.dot", text, edits)
        assert set(read_dag(path, ["a", "b"])) <= {"a", "b"}


@quick
@given(edits=EDITS)
@pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
def test_price_histories_in_json(tmp_path_factory, edits):
    text = (
        Path(__file__).parents[1] / "samples" / "price-faults" / "spot-history.json"
    ).read_text()
    with suppress(InputError):
        found = PriceHistory.read(edited(tmp_path_factory.getbasetemp() / "h.json", text, edits))
        assert all((np.diff(series.edges) > 0).all() for series in found.series.values())


@pytest.mark.parametrize("given", [10**400, True], ids=["huge", "flag"])
def test_what_is_not_an_amount(given):
    with pytest.raises(InputError, match="expected a number above 0"):
        as_amount("cost", given)


def test_a_date_is_never_taken_from_the_clock():
    with pytest.raises(InputError, match="found 'today'"):
        read_timestamps(column("2025-03-31", "today"), "x")


def test_a_time_that_overflows_in_its_unit_is_refused():
    with pytest.raises(InputError, match="expected a duration"):
        read_durations(column("1e308"), "x", unit=3600)


@pytest.mark.parametrize("piece", ["1", " ", "1h", "1:"])
def test_long_texts_take_no_time(piece):
    text, start = f"-2025{piece * 50_000}x", time.process_time()
    for read in (read_money, read_durations, read_memory, read_timestamps):
        with pytest.raises(InputError):
            read(column(text), "x")
    with pytest.raises(InputError):
        parse_duration(text[1:] + "!")
    to_csv(pd.DataFrame({"x": [text]}))
    assert time.process_time() - start < 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a." * 50_000 + "a = 1", "line 2: found a key of over 50 parts"),
        ("#" * 2**20, "limit of 1,000,000 characters"),
        ("cluster = 0x" + "f" * 5000, "not valid TOML"),
        ("steps.a.repeat = ['1..9000', '1..9000']", "limit of 10,000 counts"),
        ("".join(f"settings.x{n} = 1\n" for n in range(101)), "limit of 100"),
        ("cluster = “machines”", "line 2.* left double quotation mark"),
        ("cluster\u00a0= 'machines'", "line 2.* no-break space"),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_workflows_that_are_refused(workflow, line, message):
    with pytest.raises(InputError, match=message):
        workflow(line)
