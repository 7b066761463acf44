"""Files that are written whole or not at all, and CSV that is safe to open."""

import errno
import os

import pandas as pd
import pytest

from forerun.data.csv_text import to_csv
from forerun.data.errors import InputError
from forerun.data.files import check_writable, write_atomically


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
    task_fit, existing, monkeypatch, failure, raised
):
    def fail(_):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        task_fit.save(existing)
    assert existing.read_bytes() == b"old"
    assert list(existing.parent.iterdir()) == [existing]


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
