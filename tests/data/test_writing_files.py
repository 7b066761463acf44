"""Files that are written whole or not at all, and CSV that is safe to open."""

import csv
import errno
import io
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from forerun.data.collect.matmul.trace_log import COLUMNS, open_log
from forerun.data.collect.study_folder import StudyLog
from forerun.data.errors import InputError
from forerun.data.files import check_writable, write_atomically
from forerun.data.tables import read_table, to_csv


@pytest.fixture
def existing(tmp_path):
    path = tmp_path / "fit.nc"
    path.write_bytes(b"old")
    return path


@pytest.mark.parametrize(
    ("failure", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), InputError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_failed_save_leaves_the_old_file_and_no_other(
    run_fit, existing, monkeypatch, failure, raised
):
    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        run_fit.save(existing)
    assert existing.read_bytes() == b"old"
    assert list(existing.parent.iterdir()) == [existing]


@contextmanager
def disk_full_at(size):
    resource = pytest.importorskip("resource")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="could not be written: File too large"):  # noqa: PT012
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_full_disk_leaves_the_old_file_and_no_other(existing):
    with disk_full_at(100):
        write_atomically(existing, bytes(200))
    assert existing.read_bytes() == b"old"
    assert list(existing.parent.iterdir()) == [existing]


def test_a_full_disk_leaves_the_runs_of_a_trace(tmp_path):
    events = pd.DataFrame(1, index=[0], columns=COLUMNS).assign(phase="task")
    with open_log(path := tmp_path / "trace.csv") as log:
        log.add({}, events, 1)
        before = path.read_bytes()
        with disk_full_at(len(before) + 10):
            log.add({}, events, 2)
    assert path.read_bytes() == before


def test_a_full_disk_leaves_the_runs_of_a_study(tmp_path):
    run = {"x": "a", "seconds": 1, "timed_out": 0, "failed": 0}
    log = StudyLog(path := tmp_path / "runs.csv", ["x"], priced=False)
    log.add([run])
    before = path.read_bytes()
    with disk_full_at(len(before) + 5):
        log.add([run])
    assert path.read_bytes() == before


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_kill_during_a_save_leaves_the_old_file(existing):
    code = (
        "import os, signal, sys; from forerun.data.files import write_atomically\n"
        "os.fsync = lambda _: signal.raise_signal(signal.SIGKILL)\n"
        "write_atomically(sys.argv[1], b'new')"
    )
    assert subprocess.call([sys.executable, "-c", code, existing]) == -signal.SIGKILL
    assert existing.read_bytes() == b"old"


def test_a_link_to_itself_is_no_crash(tmp_path):
    (link := tmp_path / "loop").symlink_to(link)
    write_atomically(link, b"new")
    assert link.read_bytes() == b"new"


def test_a_replaced_file_keeps_its_permissions_and_its_links(existing):
    existing.chmod(0o600)
    link = existing.with_name("latest.nc")
    link.symlink_to(existing)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert existing.read_bytes() == b"new"
    assert existing.stat().st_mode & 0o777 == 0o600


def test_missing_folders_are_made(tmp_path):
    write_atomically(tmp_path / "a" / "b" / "fit.nc", b"new")
    assert (tmp_path / "a" / "b" / "fit.nc").read_bytes() == b"new"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "is a folder"),
        ("/", "is a folder"),
        ("fit.nc/inside.nc", "is not a folder"),
        ("fit.nc", "is also an input"),
        pytest.param("x" * 300, "cannot be written: File name too long", id="long name"),
    ],
)
def test_a_path_that_cannot_be_written_is_refused_in_advance(existing, name, message):
    with pytest.raises(InputError, match=message):
        check_writable(existing.parent / name, inputs=[existing])


def test_text_cannot_become_a_formula_and_numbers_stay_numbers():
    frame = pd.DataFrame({"=name": ["=1+1", "@x", "-2.5", "plain"], "number": [-1, 2, 3, 4]})
    lines = ["'=name,number", "'=1+1,-1", "'@x,2", "-2.5,3", "plain,4"]
    assert to_csv(frame).splitlines() == lines
    assert frame.iloc[0, 0] == "=1+1"


@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(st.text("=-@＝#a", min_size=1, max_size=1), st.text("=a' \",;\t\r\n", max_size=4))
@example("#", " ")
@example("-", "'")
@example("a", "\r=")
def test_text_is_no_formula_in_any_cell_and_reads_back(tmp_path_factory, start, middle):
    text = f"{start}{middle}z"
    written = to_csv(pd.DataFrame({"name": [text, "b"], "=n": [1, 2]}))
    cells = [cell for row in csv.reader(io.StringIO(written, newline="")) for cell in row]
    assert len(cells) == 6
    assert not any(cell.startswith(tuple("=-@＝")) for cell in cells)

    (path := tmp_path_factory.getbasetemp() / "written.csv").write_bytes(written.encode())
    lines = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    assert read_table(path).frame.to_dict("list") == {"name": [lines, "b"], "=n": [1, 2]}
