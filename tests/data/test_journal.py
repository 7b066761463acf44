"""The append-only file under traces and learning logs: interrupts, failures and locks."""

import errno
import os

import pytest

from forerun import ForerunWarning, InputError
from forerun.data.collect.journal import Journal, open_journal


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "journal.csv").write_bytes(b"first\n")
    return path


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def test_ctrl_c_during_the_sync_keeps_the_record(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", raising(KeyboardInterrupt))
    with open_journal(path) as journal, pytest.raises(KeyboardInterrupt):
        journal.append(b"second\n")
    assert path.read_bytes() == b"first\nsecond\n"


def test_ctrl_c_during_the_write_leaves_no_partial_record(path):
    with path.open("a+b", buffering=0) as file:
        write = file.write

        def interrupted(content):
            write(content[:3])
            raise KeyboardInterrupt

        file.write = interrupted
        with pytest.raises(KeyboardInterrupt):
            Journal(path, file).append(b"second\n")
    assert path.read_bytes() == b"first\n"


def test_a_failed_sync_is_rolled_back(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", raising(OSError(errno.EIO, "Input/output error")))
    with open_journal(path) as journal, pytest.raises(InputError, match="Input/output error"):
        journal.append(b"second\n")
    assert path.read_bytes() == b"first\n"


def test_the_lock_holds_through_a_link_until_the_file_is_closed(path):
    (link := path.with_name("link.csv")).symlink_to(path)
    with open_journal(link) as second:
        with open_journal(path) as first:
            first.lock("busy")
            with pytest.raises(InputError, match="busy"):
                second.lock("busy")
        second.lock("busy")


def test_a_file_system_without_locks_gives_a_warning(path, monkeypatch):
    no_locks = raising(OSError(errno.ENOLCK, "No locks available"))
    monkeypatch.setattr("forerun.data.collect.journal.lock_descriptor", no_locks)
    with open_journal(path) as journal, pytest.warns(ForerunWarning, match="cannot be locked"):
        journal.lock("busy")
