"""The program with closed or full streams, an early Ctrl-C, or no room for its caches."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numba
import pytest
from numba.core.caching import IndexDataCacheFile

from forerun.models import caches

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
RUNS = Path(__file__).parents[1] / "samples" / "table-faults" / "hours.csv"
WARNS = Path(__file__).parents[1] / "released" / "format-1" / "runs.nc"


def shell(words, redirection=""):
    line = f'"$0" -m forerun "$@" {redirection}'
    return subprocess.run(
        ["bash", "-c", line, sys.executable, *words], capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("words", [["--help"], ["inspect", RUNS, "--format", "csv"]])
@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_a_result_that_cannot_be_written_is_an_error(words, redirection):
    done = shell(words, redirection)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: standard output cannot be written")
    assert done.stderr.count("\n") == 1


def test_a_reader_that_has_gone_ends_the_program_quietly():
    read, write = os.pipe()
    os.close(read)
    line = [sys.executable, "-m", "forerun", "--version"]
    done = subprocess.run(line, stdout=write, stderr=subprocess.PIPE, check=False)
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_messages_that_cannot_be_written_never_reach_the_result(cli, redirection):
    words = ["predict", WARNS, "machines=2", "disk=ssd", "--format", "csv"]
    usual, done = cli(*words), shell(words, redirection)
    assert "Warning" in usual.stderr
    assert (done.returncode, done.stdout) == (0, usual.stdout)


@pytest.mark.parametrize("module", ["typer", "pandas"])
def test_ctrl_c_during_an_import_ends_the_program_quietly(module):
    script = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupt(event, arguments):
    if event == "import" and arguments[0] == {module!r}:
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError("as compiled modules do") from None
sys.addaudithook(interrupt)
runpy.run_module("forerun", run_name="__main__")
"""
    line = [sys.executable, "-c", script, "inspect", RUNS]
    done = subprocess.run(line, capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.fixture
def homeless(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"HOME": "/nonexistent", "PYTENSOR_FLAGS": "floatX=float64"})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return tmp_path / f"forerun-cache-{os.getuid()}"


def test_without_a_home_the_caches_go_to_a_private_temporary_folder(homeless):
    caches.redirect_if_home_is_read_only()
    assert os.environ["NUMBA_CACHE_DIR"] == str(homeless / "numba")
    assert os.environ["PYTENSOR_FLAGS"] == f"base_compiledir={homeless}/pytensor,floatX=float64"
    assert homeless.stat().st_mode & 0o777 == 0o700


def test_a_cache_folder_that_others_can_write_in_is_not_used(homeless):
    homeless.mkdir()
    homeless.chmod(0o777)
    caches.redirect_if_home_is_read_only()
    assert Path(os.environ["NUMBA_CACHE_DIR"]).parent.parent == homeless.parent
    assert Path(os.environ["NUMBA_CACHE_DIR"]).parent != homeless


def test_code_runs_when_its_cache_is_full_and_leaves_no_index(monkeypatch, tmp_path):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    def double(x):
        return 2 * x

    caches.tolerate_full_disk()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(IndexDataCacheFile, "_save_data", full)
    assert numba.njit(cache=True)(double)(2) == 4
    assert [path.is_dir() for path in tmp_path.rglob("*")] == [True]
