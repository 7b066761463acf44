"""The files of sacct, hyperfine and Snakemake, as those tools write them, and pipes."""

import io
import json
import os
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import forerun
from forerun.data.runs.reader import read_runs, scorable_runs
from forerun.data.runs.roles import Roles

SAMPLES = Path(__file__).parents[1] / "samples" / "run-files"
PARSABLE = (SAMPLES / "sacct-parsable.txt").read_text()
MIB, GIB = 2**20, 2**30


@pytest.fixture
def read(tmp_path):
    def read(text, time="", earlier=None, **roles):
        (tmp_path / "runs").write_text(text)
        return read_runs(tmp_path / "runs", Roles(time, **roles), earlier=earlier)

    return read


def noted(runs, words):
    return any(words in note for note in runs.notes)


SACCT = {
    "-P": PARSABLE,
    "-p": PARSABLE.replace("\n", "|\n"),
    "fixed width": (SAMPLES / "sacct-fixed.txt").read_text(),
    "headers in words": PARSABLE.replace("JobID|JobName", "Job ID|Job Name").replace("|", ","),
    "joined": PARSABLE.replace("\n103|", "\n" + PARSABLE.split("\n")[0] + "\n103|"),
    **{name: PARSABLE.replace("|", name) for name in (",", ";", "\t", "^", "@@", "|~|")},
}


@pytest.mark.parametrize("form", SACCT)
def test_sacct_gives_a_run_for_each_job_that_ran(read, form):
    runs = read(SACCT[form], memory="MaxRSS")
    assert runs.settings.to_dict("list") == {
        "JobName": ["align"] * 5,
        "Partition": ["cpu"] * 5,
        "NNodes": [1, 1, 16, 1, 2],
        "NCPUS": [1, 4, 1024, 2, 32],
    }
    assert list(runs.results["seconds"]) == [93_600, 25_200, 570, 14_425, 3600]
    assert list(runs.results["timed_out"]) == [False, False, False, True, False]
    assert list(runs.results["memory_bytes"]) == [1.5 * GIB, 2200 * MIB, 3 * GIB, GIB, 2 * GIB]
    assert (runs.roles.machines, runs.roles.date) == ("NNodes", "Start")
    assert list(runs.failures.settings["NCPUS"]) == [8, 16]
    assert_allclose(runs.failures.memory_bytes, [8 * 256 * MIB, np.nan])
    assert noted(runs, "1 PENDING, 1 CANCELLED")


def test_requests_are_settings_only_when_named(read):
    runs = read(PARSABLE, settings=["NCPUS", "ReqMem"])
    assert list(runs.settings["ReqMem"] / MIB) == [4096, 4000, 4096, 4096, 2048]


JOBS = "JobID|NCPUS|Elapsed|State\n1|1|01:00:00|COMPLETED\n2|2|30:00.500|COMPLETED\n"
JOBS += "3|4|00:16:00|COMPLETED\n"


@pytest.mark.parametrize(
    "state",
    ["BOOT_FAIL", "DEADLINE", "NODE_FAIL", "PREEMPTED", "RUNNING", "REQUEUED", "REVOKED"],
)
def test_a_job_that_was_interrupted_is_no_failure(read, state):
    runs = read(f"{JOBS}4|8|00:01:00|{state}\n")
    assert (list(runs.results["seconds"]), len(runs.failures)) == ([3600, 1800.5, 960], 0)


def test_a_step_killed_for_memory_fails_its_job(read):
    runs = read(f"{JOBS}4|8|00:01:00|COMPLETED\n4.0|8|00:00:59|OUT_OF_MEMORY\n")
    assert noted(runs, "1 ran out of memory")


def test_steps_that_look_like_numbers_are_still_steps(read):
    text = f"{JOBS}3.0|4|00:15:00|COMPLETED\n3.10|4|00:00:10|COMPLETED\n"
    assert len(read(text)) == 3
    assert len(read_runs(pd.read_csv(io.StringIO(text), sep="|"), Roles(""))) == 3


def test_raw_seconds_gpus_and_a_delimiter_in_a_command(read):
    rows = [f"{n}|{n}0|cpu=8,gres/gpu={n}|sbatch --wrap 'a | b'|COMPLETED\n" for n in (1, 2, 4)]
    runs = read("JobID|ElapsedRaw|AllocTRES|SubmitLine|State\n" + "".join(rows))
    assert runs.settings.to_dict("list") == {"gpus": [1, 2, 4]}
    assert list(runs.results["seconds"]) == [10, 20, 40]


def test_fixed_widths_count_bytes(read):
    text = SACCT["fixed width"].replace(" align", "größ")
    assert set(read(text).settings["JobName"]) == {"größ"}


def test_a_number_too_wide_for_its_column(read):
    text = "JobID NCPUS  Elapsed\n----- ----- --------\n"
    text += "1         1 01:00:00\n2         2 12-01:00:00\n3         4 00:10:00\n"
    assert list(read(text).results["seconds"]) == [3600, 12 * 86_400 + 3600, 600]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("JobID|JobName|AllocCPUS|State\n1|a|1|COMPLETED\n", "without the jobs' times"),
        (JOBS + "4|8|00:01:00\n", "line 5: found 3 cells, expected 4"),
        (JOBS + "4|many|00:01:00|COMPLETED\n", "line 5, column 'NCPUS': found 'many'"),
        (JOBS + "12345678_10+|8|00:01:00|COMPLETED\n", "line 5.* a whole identifier"),
        (JOBS.replace("COMPLETED", "RUNNING"), "every run failed or was interrupted"),
        ('{"jobs": []}', "use sacct -P"),
        ('{"results": [{"command": "a", "times": [1', "line 1: not valid JSON"),
        ('{"results": [{"command": "a"}]}', "what hyperfine --export-json writes"),
        ('{"s": 1, "h:m:s": "0:00:01"}\n{"s": 2,', "line 2: .* a whole line"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files(read, text, message):
    with pytest.raises(forerun.InputError, match=message):
        read(text)


def test_inspect_shows_a_file_that_has_nothing_to_fit():
    jobs = pd.read_csv(io.StringIO(JOBS.replace("COMPLETED", "RUNNING")), sep="|")
    facts = forerun.inspect(jobs)
    assert (facts["format"], facts["runs"]) == ("sacct", 0)
    assert any("3 RUNNING" in note for note in facts["notes"])


def test_later_accounting_extends_and_tests_a_fit(read):
    earlier = read(PARSABLE, memory="MaxRSS")
    header, *rows = PARSABLE.splitlines(keepends=True)
    runs = read(header + "".join(rows[6:8]), earlier=earlier)
    assert (len(runs), len(runs.failures)) == (5, 3)
    assert_frame_equal(runs.settings, earlier.settings)
    assert_frame_equal(runs.results, earlier.results)
    assert runs.failures.settings.dtypes.equals(runs.settings.dtypes)
    with pytest.warns(forerun.ForerunWarning):
        _, seconds = scorable_runs(SAMPLES / "sacct-fixed.txt", earlier, None, None, None)
    assert list(seconds) == [93_600, 25_200, 570, 3600]


def steps(fields, step, job=""):
    rows = (
        f"{n}|16|00:0{n}:00|COMPLETED||{job}\n{n}.batch|16|00:0{n}:00|COMPLETED|3G|{job}\n"
        f"{n}.0|16|00:0{n}:00|COMPLETED|2G|{step}\n"
        for n in (1, 2, 3)
    )
    return f"JobID|NCPUS|Elapsed|State|MaxRSS|{fields}\n" + "".join(rows)


@pytest.mark.parametrize(
    ("text", "gib", "note"),
    [
        (steps("NTasks|NNodes", "16|1", "|1"), 32, "peak for a node"),
        (steps("NTasks|NNodes", "16|3", "|4"), 12, "peak for a node"),
        (steps("NTasks|AllocTRES", "16|cpu=16,node=2", "|"), 16, "peak for a node"),
        (steps("NTasks|NodeList", "16|n01", "|n01"), 32, "peak for a node"),
        (steps("NTasks|NodeList", "16|n[01-02]", "|n01"), 3, "Add NTasks and NNodes"),
        (steps("NNodes", "1", "1"), 3, "Add NTasks and NNodes"),
        (steps("NNodes", "1", "1").replace("|16|", "|1|"), 3, None),
        (steps("NTasks", "1"), 3, None),
    ],
    ids=range(8),
)
def test_peak_memory_is_for_a_node(read, text, gib, note):
    runs = read(text, memory="MaxRSS")
    assert list(runs.results["memory_bytes"]) == [gib * GIB] * 3
    assert noted(runs, note) if note else not noted(runs, "one task")


def test_the_limit_of_a_killed_job_is_for_a_node(read):
    text = steps("NTasks|NNodes|ReqMem", "16|1|", "|1|40G")
    runs = read(text + "4|16|00:01:00|OUT_OF_MEMORY||16|2|80G\n", memory="MaxRSS")
    assert list(runs.failures.memory_bytes) == [40 * GIB]


def test_a_job_in_two_dumps_counts_once(read):
    once, twice = read(PARSABLE, memory="MaxRSS"), read(PARSABLE * 2, memory="MaxRSS")
    assert_frame_equal(twice.results, once.results)
    assert_frame_equal(twice.settings, once.settings)
    assert len(twice.failures) == 2
    assert noted(twice, "listed more than once")
    assert len(read(PARSABLE + PARSABLE.replace("2025-", "2026-"))) == 10
    cut = "JobID|Partition|NCPUS|Elapsed|State\n" + "12345678_10+|a|1|00:01:00|COMPLETED\n" * 3
    assert len(read(cut)) == 3


def test_extending_skips_the_jobs_that_the_fit_has(read):
    earlier = read(PARSABLE)
    again = read(PARSABLE, earlier=earlier, memory="MaxRSS")
    assert (len(again), len(again.failures)) == (5, 2)
    assert again.results["memory_bytes"].notna().all()
    assert noted(again, "skipped 7 runs that the earlier fit already has")
    overlapping = read(PARSABLE.replace("03-05", "04-05").replace("03-06", "04-06"), "", earlier)
    assert (len(overlapping), len(overlapping.failures)) == (6, 3)


def test_extending_without_dates_warns_of_repeats(read):
    runs = read(JOBS, earlier=read(JOBS))
    assert len(runs) == 6
    assert noted(runs, "counted twice")
    assert not noted(read(JOBS.replace(":00|", ":01|"), earlier=read(JOBS)), "counted twice")


def test_roles_may_be_repeated_to_extend_a_fit(read):
    roles = {"by": "jobname", "settings": ["NCPUS"], "ignore": ["ExitCode"], "date": "Start"}
    earlier = read(PARSABLE, **roles)
    assert read(PARSABLE, earlier=earlier, **roles).roles == earlier.roles
    for role, other in {
        "by": "Partition",
        "settings": ["NNodes"],
        "ignore": ["NCPUS"],
        "volume": "NCPUS",
        "resources": ["TotalCPU"],
    }.items():
        with pytest.raises(forerun.InputError, match=f"--{role} disagrees"):
            read(PARSABLE, earlier=earlier, **{role: other})


def test_a_job_without_a_valid_time_is_skipped(read):
    runs = read(f"{JOBS}4|8|INVALID|COMPLETED\n5|8|INVALID|FAILED\n")
    assert (len(runs), len(runs.failures)) == (3, 1)
    assert noted(runs, "1 job whose Elapsed is INVALID")


def test_an_unreadable_peak_matters_only_for_memory(read):
    text = PARSABLE.replace("1.50G", "16?")
    assert len(read(text)) == 5
    with pytest.raises(forerun.InputError, match="line 5, column 'MaxRSS'"):
        read(text, memory="maxrss")


def test_a_job_name_is_never_a_number(read):
    runs = read(PARSABLE.replace("align", "7").replace("100|7", "100|8"))
    assert set(runs.settings["JobName"]) == {"7", "8"}
    assert not noted(runs, "plain numbers")


@pytest.mark.parametrize(("form", "lines"), [("-P", 1), ("-p", 1), (",", 1), ("fixed width", 2)])
def test_sacct_without_its_header(read, form, lines):
    with pytest.raises(forerun.InputError, match="the header is missing"):
        read(SACCT[form].split("\n", lines)[-1])
    with pytest.raises(forerun.InputError, match="the header is missing"):
        read(JOBS.split("\n", 1)[1])


def test_hyperfine_csv_has_a_program_for_each_command():
    runs = read_runs(SAMPLES / "hyperfine-1.csv", Roles(""))
    assert runs.settings.to_dict("list") == {
        "command": ["sleep 0.1{j}", "test {j} -lt 4"] * 3,
        "parameter_j": [1, 1, 2, 2, 4, 4],
    }
    assert_allclose(runs.results["seconds"], pd.read_csv(SAMPLES / "hyperfine-1.csv")["mean"])


def test_hyperfine_2_csv_states_its_unit(read):
    header = "command,time_wall_clock_unit,time_wall_clock_mean,time_wall_clock_stddev,parameter_n"
    runs = read(header + "".join(f"\njob {n},ms,{n}00,1,{n}" for n in (1, 2, 3)))
    assert_allclose(runs.results["seconds"], [0.1, 0.2, 0.3])


def test_hyperfine_json_has_every_run_and_its_exit_code():
    path = SAMPLES / "hyperfine-1.json"
    runs = read_runs(path, Roles("", memory="memory_usage_byte"))
    results = json.loads(path.read_text())["results"]
    assert_allclose(runs.results["seconds"], [t for one in results[:5] for t in one["times"]])
    assert runs.failures.settings.to_numpy().tolist() == [["test {j} -lt 4", 4]] * 2
    assert runs.results["memory_bytes"][4:].isna().all()
    assert len(read_runs(path, Roles("mean", ignore=["exit_code"]))) == 12


def test_hyperfine_2_json():
    runs = read_runs(SAMPLES / "hyperfine-2.json", Roles("", memory="memory_usage_byte"))
    assert list(runs.results["seconds"]) == [8, 8.5, 4, 4.5, 2]
    assert list(runs.results["memory_bytes"] / 4096) == [1, 1, 2, 2, 4]
    assert len(runs.failures) == 1


@pytest.mark.parametrize("form", ["joined", "folder", "list"])
@pytest.mark.parametrize("suffix", ["tsv", "jsonl"])
def test_extended_snakemake_benchmarks(tmp_path, suffix, form):
    source = SAMPLES / f"snakemake-extended.{suffix}"
    if form != "joined":
        lines = source.read_text().splitlines(keepends=True)
        size = len(lines) // 4
        for n in range(4):
            (tmp_path / f"{n}.{suffix}").write_text("".join(lines[n * size :][:size]))
        source = tmp_path if form == "folder" else sorted(tmp_path.iterdir())
    runs = read_runs(source, Roles("", memory="max_rss"))
    assert runs.settings.to_dict("list") == {
        "rule_name": ["sort"] * 4,
        "threads": [1, 2, 4, 8],
        "wildcards_k": [21, 31, 21, 31],
        "input_size_mb": [100, 100, 200, 400],
    }
    assert list(runs.results["seconds"]) == [95.5, 50.25, 52, 61.75]
    assert list(runs.results["memory_bytes"] / MIB) == [128, 128, 228, 428]


def test_a_folder_of_plain_snakemake_benchmarks(tmp_path):
    for rule, peak in (("map", "10.00"), ("sort", "NA")):
        (tmp_path / rule).mkdir()
        rows = f"s\th:m:s\tmax_rss\n1.50\t0:00:01\t{peak}\n2.50\t0:00:02\t-\n"
        (tmp_path / rule / "a.txt").write_text(rows)
    (tmp_path / "README").write_text("Timed in March")
    runs = read_runs(tmp_path, Roles("", memory="max_rss"))
    assert runs.settings.to_dict("list") == {"folder": ["map", "map", "sort", "sort"]}
    assert_allclose(runs.results["memory_bytes"], [10 * MIB, np.nan, np.nan, np.nan])
    assert forerun.inspect(tmp_path)["format"] == "Snakemake benchmark"
    with pytest.raises(forerun.InputError, match=r"README, line 1: .* several at a time"):
        read_runs([tmp_path / "map" / "a.txt", tmp_path / "README"], Roles(""))


@pytest.mark.parametrize(
    ("name", "format_name"),
    [
        ("sacct-fixed.txt", "sacct"),
        ("hyperfine-1.json", "hyperfine JSON"),
        ("snakemake-extended.jsonl", "Snakemake benchmark"),
    ],
)
def test_inspect_names_the_format_of_a_file_or_of_standard_input(monkeypatch, name, format_name):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO((SAMPLES / name).read_bytes())))
    piped, facts = forerun.inspect("-"), forerun.inspect(SAMPLES / name)
    assert facts["format"] == format_name
    assert piped | {"notes": []} == facts | {"notes": []}


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_whose_writer_comes_late(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def write():
        time.sleep(0.2)
        pipe.write_text(PARSABLE)

    threading.Thread(target=write, daemon=True).start()
    assert forerun.inspect(pipe)["runs"] == 5
