"""Running real, brief commands. Bounds on time are only those that load cannot break."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from forerun import InputError
from forerun.data.collect import supervisor
from forerun.data.collect.candidates import CandidateRuns
from forerun.data.collect.command import Command, CommandRunner, stderr_tail
from forerun.data.runs.roles import RESOURCES

PYTHON = [sys.executable, "-S", "-c"]
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
SPIN = "import time\nwhile time.process_time() < 0.3: pass"


@pytest.fixture
def run(tmp_path):
    def run(command, settings=None, timeout=60, memory=None, **options):
        candidates = CandidateRuns.read(settings or {"x": 1}, memory)
        runner = CommandRunner(Command.of(command), candidates, **options)
        row = runner.run(0, tmp_path / "run", timeout)
        assert sum(row[name] for name in RESOURCES) == pytest.approx(row["seconds"], abs=1e-5)
        return row | {
            "out": (tmp_path / "run.out").read_text(),
            "err": stderr_tail(tmp_path / "run"),
        }

    return run


def alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def test_a_value_is_one_argument_and_no_shell_sees_it(run, capfd):
    value = "a b; $(echo c) * {x}"
    row = run(["printf", "[%s]", "{x}", "--x={X}", "{{x}}", "{{{x}}}"], {"x": value})
    assert row["out"] == f"[{value}][--x={value}][{{x}}][{{{value}}}]"
    assert capfd.readouterr() == ("", "")


@linux
@pytest.mark.parametrize(
    "script",
    ["open('/dev/full', 'wb', 0).write(b'x')", "import sys; sys.exit('Disk quota exceeded')"],
)
def test_a_run_that_says_the_disk_is_full_is_not_blamed_on_its_settings(run, script):
    with pytest.raises(InputError, match=r"a disk is full.*not logged"):
        run([*PYTHON, script])


@linux
def test_a_run_whose_output_has_no_room_is_not_blamed_on_its_settings(run, tmp_path):
    assert run(["sh", "-c", "echo out; exit 1"])["out"] == "out\n"
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        with pytest.raises(InputError, match=r"a disk is full.*run\.out"):
            run(["yes"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_failed_run_may_have_removed_its_output(run, tmp_path):
    assert run(["sh", "-c", f"rm {tmp_path}/run.err; exit 1"])["failed"]


def test_sleep_is_waiting_and_a_fraction_is_scaled_up(run):
    row = run(["sleep", "{fraction}"], fraction=0.5)
    assert row["seconds"] >= 1
    assert row["waiting_seconds"] >= 0.5
    assert row["timed_fraction"] == 0.5


def test_the_work_of_parallel_children_is_counted_once(run):
    row = run(["sh", "-c", '"$@" & "$@" & "$@"; wait', "sh", *PYTHON, SPIN])
    assert max(0.25, row["waiting_seconds"]) < row["processor_seconds"] <= row["seconds"]


@linux
def test_a_busy_thread_counts_while_the_first_one_waits(run):
    row = run(
        [*PYTHON, f"import threading; threading.Thread(target=exec, args=[{SPIN!r}]).start()"]
    )
    assert row["processor_seconds"] > 2 * row["waiting_seconds"]


def test_each_moment_goes_to_one_resource(monkeypatch):
    """A disk may be too quick to be caught at work, so these states are given."""
    monkeypatch.setattr(supervisor, "THREAD_STATES", True)
    monkeypatch.setattr(supervisor, "_states", lambda state: {state})
    occupancy = supervisor.Occupancy()
    occupancy.sample([psutil.STATUS_RUNNING, psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP], 1)
    occupancy.sample([psutil.STATUS_SLEEPING, psutil.STATUS_DISK_SLEEP], 3)
    occupancy.sample([psutil.STATUS_SLEEPING], 6)
    assert occupancy.split(wall=10, used=2, cores=2) == pytest.approx((1, 3))
    assert occupancy.split(wall=10, used=16, cores=2) == pytest.approx((8, 2))


def test_without_thread_states_the_processor_time_is_used(monkeypatch):
    monkeypatch.setattr(supervisor, "THREAD_STATES", False)
    occupancy, me = supervisor.Occupancy(), psutil.Process()
    occupancy.sample([me], 0.01)  # it has used far more than that so far
    occupancy.sample([me], 100)
    assert 0.01 <= occupancy.processor < 10
    assert occupancy.io == 0


def test_a_failure_is_a_result(run, tmp_path):
    row = run(["sh", "-c", "echo no such input >&2; exit 7"])
    assert (row["failed"], row["timed_out"], row["exit_status"]) == (1, 0, 7)
    assert row["err"] == "no such input"
    (program := tmp_path / "broken").write_bytes(b"\0\1")
    program.chmod(0o755)
    assert "could not be started" in run([program])["err"]


@linux
def test_a_timeout_ends_all_the_runs_processes_and_no_others(run):
    stubborn = "trap '' TERM; sleep 99 & echo $!; (setsid sleep 99 & echo $!); echo $$; wait"
    with subprocess.Popen(["sleep", "99"]) as bystander:
        try:
            row = run(["sh", "-c", stubborn], timeout=1)
            assert bystander.poll() is None
        finally:
            bystander.kill()
    assert (row["timed_out"], row["failed"]) == (1, 0)
    assert 1 <= row["seconds"] < 99
    assert [alive(int(pid)) for pid in row["out"].split()] == [False] * 3


def test_what_a_run_leaves_behind_is_ended(run):
    row = run(["sh", "-c", "sleep 99 & echo $!"])
    assert not row["failed"]
    assert not alive(int(row["out"]))


@linux
def test_cores_are_limited(run):
    before = os.sched_getaffinity(0)
    row = run([*PYTHON, "import os; print(len(os.sched_getaffinity(0)))"], {"n": 1}, cores="n")
    assert json.loads(row["out"]) == 1
    assert os.sched_getaffinity(0) == before


def test_memory_is_limited(run):
    job = [*PYTHON, "held = b'x' * 100_000_000"]
    over, within = (run(job, {"m": limit}, memory="m") for limit in ("50", "1GB"))
    assert (over["failed"], within["failed"]) == (1, 0)
    assert "over the memory limit of 50 MB" in over["err"]
    assert within["m"] == "1000"
    assert 100 <= within["peak_memory_mb"] < 200


def test_a_system_without_pinning_says_so(monkeypatch):
    monkeypatch.delattr(psutil.Process, "cpu_affinity", raising=False)
    with pytest.raises(InputError, match="cannot hold a command to some of its cores"):
        CommandRunner(Command.of(["true"]), CandidateRuns.read({"n": 1}), cores="n").check()


def test_a_script_that_cannot_run_gets_a_hint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job").write_text("#!/bin/sh\n")
    runner = CommandRunner(Command.of(["job", "{x}"]), CandidateRuns.read({"x": 1}))
    with pytest.raises(InputError, match="not executable"):
        runner.check()
    Path("job").chmod(0o755)
    with pytest.raises(InputError, match=r"Write \./job"):
        runner.check()


def test_versions_in_a_file_of_candidates_keep_their_zeros(tmp_path):
    (tmp_path / "among.csv").write_text("python,size\n3.10,1.0\n\n3.1,2.5\n")
    written = CandidateRuns.read(tmp_path / "among.csv").written
    assert written.to_numpy().tolist() == [["3.10", "1"], ["3.1", "2.5"]]
