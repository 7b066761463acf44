"""Reading event logs in every form that they come in."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from spark_logs import (
    Stage,
    application,
    as_bytes,
    event,
    executor_added,
    moment,
    opening,
    task_end,
)

import forerun
from forerun import InputError
from forerun.data.spark import archives
from forerun.data.spark.events import MAX_BROKEN
from forerun.data.spark.reader import read_application

SAMPLES = Path(__file__).parents[1] / "samples"
EVENTS = application([[Stage([1.0] * 8), Stage([2.0] * 4, (0,))], [Stage([0.5])]], 2, 2, gap=1)
TEXT = as_bytes(EVENTS)
FACTS = {
    "tasks": 13,
    "successful_tasks": 13,
    "stages": 3,
    "seconds": 7.5,
    "executors": 2,
    "cores": 2,
}


def zipped(**members):
    held = io.BytesIO()
    with zipfile.ZipFile(held, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return held.getvalue()


def tarred(content):
    held, member = io.BytesIO(), tarfile.TarInfo("../log")
    member.size = len(content)
    with tarfile.open(fileobj=held, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return held.getvalue()


def thirds():
    return [as_bytes(EVENTS[a:b]) for a, b in [(0, 11), (11, 24), (24, None)]]


def rollover(number):
    about = {"Event": "DBCEventLoggingListenerMetadata", "SparkContext Id": 7}
    return as_bytes([about | {"Rollover Number": number}])


LAYOUTS = {
    "spark": {f"events_{n}_app.zstd": zstandard.compress(p) for n, p in enumerate(thirds(), 1)},
    "databricks": {f"z{9 - n}": gzip.compress(rollover(n) + p) for n, p in enumerate(thirds())},
    "unnumbered": dict(zip(["eventlog-a", "eventlog-b", "eventlog"], thirds(), strict=True)),
}
FORMS = {
    "plain": TEXT,
    "gzip": gzip.compress(TEXT),
    "bzip2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "zstd frames": b"".join(map(zstandard.compress, thirds())),
    "zip": zipped(log=TEXT),
    "nested": gzip.compress(zipped(inner=zipped(log=gzip.compress(TEXT)))),
    "a copy beside it": zipped(log=TEXT, packed=gzip.compress(TEXT)),
    "an earlier copy": zipped(log=TEXT, inprogress=thirds()[0]),
    "tar": tarred(TEXT),
    "windows": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n") + b"\r\n",
    "powershell": TEXT.decode().encode("utf-16"),
    "big-endian": ("\ufeff" + TEXT.decode()).encode("utf-16-be"),
    "powershell, zipped": zipped(log=TEXT.decode().encode("utf-16")),
    "spaced": "\n".join(json.dumps(dict(reversed(one.items()))) for one in EVENTS).encode(),
    "another listener": TEXT + b'{"Event":"com.example.Tick","time":"noon"}\n',
    **{name: zipped(**parts) for name, parts in LAYOUTS.items()},
}


@pytest.fixture
def inspect(tmp_path):
    def read(content, **options):
        (tmp_path / "log.csv").write_bytes(content)  # the name must not matter
        return forerun.inspect(tmp_path / "log.csv", **options)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_facts(inspect, form):
    facts = inspect(FORMS[form])
    assert facts | FACTS | {"kind": "spark", "notes": []} == facts


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_folder_of_parts_is_one_log_until_a_part_is_missing(tmp_path, layout):
    for name, content in {**LAYOUTS[layout], "appstatus": b"", "prices.json": b"{}"}.items():
        (tmp_path / name).write_bytes(content)
    facts = forerun.inspect(tmp_path)
    assert facts | FACTS == facts
    assert facts["notes"] == ["Skipped 1 other file: prices.json."]
    for name in list(LAYOUTS[layout])[:2]:
        (tmp_path / name).unlink()
        with pytest.raises(InputError, match="a rolled part of the log is missing"):
            forerun.inspect(tmp_path)
        (tmp_path / name).write_bytes(LAYOUTS[layout][name])


@pytest.mark.parametrize("codec", ["lz4", "snappy"])
def test_sparks_own_framing_of_a_real_log(inspect, codec):
    content = (SAMPLES / f"speculation.{codec}").read_bytes()
    facts = inspect(content)
    assert (facts["successful_tasks"], facts["executors"], facts["cores"]) == (12, 2, 2)
    assert facts["speculative_tasks"] > 0
    assert facts["notes"] == []
    cut = inspect(content[:-30])
    assert 0 < cut["tasks"] < facts["tasks"]
    assert "Cut off or damaged" in cut["notes"][0]


def test_lzf_copies_may_overlap_what_they_write(inspect):
    def block(packed, size):
        return b"ZV\x01" + len(packed).to_bytes(2) + size.to_bytes(2) + packed

    # One literal space, and then 109 bytes from one byte back.
    spaces = block(b"\x00 " + bytes([7 << 5, 100, 0]), 110)
    content = spaces + b"ZV\x00" + len(TEXT).to_bytes(2) + TEXT
    assert next(iter(archives._lzf(io.BufferedReader(io.BytesIO(content))))) == b" " * 110
    facts = inspect(content)
    assert facts | FACTS | {"notes": []} == facts


def test_lzf_as_spark_writes_it():
    facts = forerun.inspect(SAMPLES / "branches-2-cores.lzf")
    assert (facts["successful_tasks"], facts["notes"]) == (36 + 5 + 16 + 12, [])


@pytest.mark.parametrize(
    "line",
    [
        "25/01/01 10:00:00 INFO SparkContext: Running Spark version 3.5.1",
        "2025-01-01 10:00:00,123 INFO spark.SparkContext: Running Spark version 2.4.0",
        "[2025-01-01 10:00:00] [main] WARN  org.apache.hadoop.util.NativeCodeLoader - Unable",
        '{"ts":"2025-01-01T10:00:00Z","level":"INFO","msg":"Running","logger":"SparkContext"}',
    ],
)
def test_the_drivers_text_output_is_called_by_its_name(inspect, line):
    with pytest.raises(InputError, match="text output of Spark's driver"):
        inspect(gzip.compress(f"Setting default log level\n{line}\n".encode()))


def test_a_table_that_quotes_the_driver_is_still_a_table(inspect):
    rows = [f"2025-01-0{n} 10:00:00,{n},{9 - n},see INFO SparkContext" for n in range(1, 6)]
    assert inspect("\n".join(["date,machines,seconds,note", *rows]).encode())["kind"] == "runs"


def test_a_real_straggler_counts_once_and_a_real_failure_is_lost_work():
    app = read_application(SAMPLES / "speculation.lz4")
    assert (len(app.tasks), app.cells["failures"].sum()) == (12, 1)
    rescued = app.tasks.set_index("key")["seconds"]
    assert rescued[5] > 2 * rescued.median()  # although the hung attempt has no end in the log
    assert rescued[5] < 40


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_off_log_counts_to_its_last_event(inspect, pack):
    end = TEXT.index(b'"SparkListenerStageCompleted"')
    whole = pack(TEXT[:end])
    facts = inspect(whole if pack is bytes else whole[:-6])
    assert (facts["tasks"], facts["seconds"], facts["broken_lines"]) == (12, 5, 1)
    assert [note[:7] for note in facts["notes"]] == ["Cut off", "The log"]


def test_broken_lines_are_counted_whatever_their_kind(inspect, monkeypatch):
    monkeypatch.setattr("forerun.data.spark.events.MAX_LINE", 2_000)
    broken = [b'{"Event":"SparkListenerEnvironmentUpdate",_"a":1}', b"\xff\x00", b"[" * 1_500]
    broken += [b'{"Event":"SparkListenerTaskEnd"}', b"x" * 5_000]
    facts = inspect(b"\n".join([*broken, TEXT]))
    assert facts | FACTS | {"broken_lines": 5} == facts
    assert facts["notes"][0].startswith("Skipped 5 broken lines: log.csv line 1, ")


def test_executors_are_the_most_at_once_and_cores_the_commonest(inspect):
    gone = event("ExecutorRemoved", Timestamp=moment(1), Executor_ID="0")
    later = [executor_added("a", 8, 1), executor_added("b", 4, 2)]
    facts = inspect(as_bytes([*opening(2, 4), gone, *later]))
    assert (facts["executors"], facts["cores"]) == (3, 4)
    unannounced = [task_end(0, index, index // 3, index // 3 + 1) for index in range(6)]
    assert inspect(as_bytes([*opening(0, 0), *unannounced]))["cores"] == 3


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "holds no Spark events"),
        (b"a,b\n1,2\n", "holds no Spark events"),
        (zipped(log=TEXT)[:-40], "damaged or cut off"),
        (
            zipped(a=TEXT, b=as_bytes([event("ApplicationStart", Timestamp=1)])),
            "the logs of 2 applications",
        ),
        (b"ZV\x01\x00\x04\x00\x09\xff\xff\xff\xff", "damaged or cut off"),
    ],
    ids=range(5),
)
def test_what_is_no_log_is_refused_by_its_cause(inspect, content, words):
    with pytest.raises(InputError, match=words):
        inspect(content, kind="spark")


def test_archives_past_the_limits_are_refused(inspect, monkeypatch):
    deep = TEXT
    for _ in range(archives.MAX_NESTING + 1):
        deep = gzip.compress(deep)
    with pytest.raises(InputError, match="layers of archives"):
        inspect(deep, kind="spark")
    with pytest.raises(InputError, match="lines that are not Spark events"):
        inspect(gzip.compress(TEXT + b"\n" * 2 * MAX_BROKEN))
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 0)
    with pytest.raises(InputError, match="times its size on disk"):
        inspect(zstandard.compress(TEXT + b" " * 10**7), kind="spark")


def read_or_refuse(folder, content):
    (folder / "log").write_bytes(content)
    try:
        app = read_application(folder / "log")
    except InputError:
        return
    assert (app.tasks["seconds"] > 0).all()
    assert app.cells[["delay", "slots", "size"]].abs().lt(float("inf")).all(axis=None)
    assert (app.edges["before"] < app.edges["stage"]).all()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.sampled_from(list(FORMS)), st.floats(0, 1), st.binary(max_size=4), st.integers(0, 50))
def test_damaged_bytes_are_read_or_refused(tmp_path_factory, form, place, noise, lost):
    content = FORMS[form]
    at = int(place * len(content))
    read_or_refuse(tmp_path_factory.getbasetemp(), content[:at] + noise + content[at + lost :])


ODD = st.sampled_from([None, -1, 0, 1, 2**53, 10**30, 1.5, "", "x", [], [0], {}, True])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.data())
def test_odd_fields_and_lost_events_are_read_or_refused(tmp_path_factory, data):
    events = json.loads(json.dumps(EVENTS))
    for _ in range(3):
        one = data.draw(st.sampled_from(events))
        fields = data.draw(
            st.sampled_from([one, *(v for v in one.values() if isinstance(v, dict))])
        )
        if fields:
            fields[data.draw(st.sampled_from(list(fields)))] = data.draw(ODD)
    lost = data.draw(st.sampled_from([one["Event"] for one in EVENTS]))
    read_or_refuse(
        tmp_path_factory.getbasetemp(), as_bytes(e for e in events if e["Event"] != lost)
    )


def test_a_zstd_frame_that_is_still_open_loses_nothing(inspect):
    tasks = [task_end(0, n, n, n + 1, Host="h" * 1_000) for n in range(1_000)]
    writer = zstandard.ZstdCompressor().compressobj()
    content = writer.compress(as_bytes([*opening(1, 1), *tasks]))
    assert inspect(content + writer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))["tasks"] == 1_000


def test_a_log_with_too_much_in_it_is_refused(tmp_path, monkeypatch):
    (log := tmp_path / "log").write_bytes(TEXT)
    monkeypatch.setattr("forerun.data.spark.run.MAX_STAGES", 2)
    with pytest.raises(InputError, match="has 3 stages, over the limit of 2"):
        read_application(log)
    for module in ("events", "log"):
        monkeypatch.setattr(f"forerun.data.spark.{module}.MAX_EVENTS", 12)
    with pytest.raises(InputError, match="past the limit of 12 tasks, stages and jobs"):
        read_application(log)
