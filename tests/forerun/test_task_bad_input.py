"""Bad input gets one message that names the cause and the place, and exit status 2."""

import json
import shutil
import signal
import threading

import h5py
import nutpie
import pandas as pd
import pytest
import xarray as xr

import forerun
from forerun.inference.fits import storage


def assert_refused(outcome, *phrases):
    assert (outcome.status, outcome.stdout) == (2, "")
    (message,) = outcome.stderr.splitlines()
    assert message.startswith("Error: ")
    for phrase in phrases:
        assert phrase in message


def words(settings):
    return [f"{name}={value}" for name, value in settings.items()]


def with_cell(column, value):
    """Change the first read, which is on line 2 of the file."""
    return lambda trace: trace.assign(**{column: [value, *trace[column][1:]]})


BAD_TRACES = {
    "missing column": (lambda trace: trace.drop(columns="seconds"), "missing column 'seconds'"),
    "negative time": (with_cell("seconds", -1.5), "line 2, column 'seconds': found '-1.5'"),
    "text for a time": (with_cell("seconds", "slow"), "line 2, column 'seconds': found 'slow'"),
    "blank time": (with_cell("seconds", None), "line 2, column 'seconds': found a blank"),
    "infinite time": (with_cell("seconds", "inf"), "line 2, column 'seconds': found 'inf'"),
    "unknown phase": (with_cell("phase", "sort"), "line 2, column 'phase': found 'sort'"),
    "empty read": (with_cell("bytes", 0), "line 2, column 'bytes': found '0"),
    "half a machine": (with_cell("machines", 2.5), "line 2, column 'machines': found '2.5'"),
    "vast block": (with_cell("rows", 1e30), "line 2, column 'rows'"),
    "unknown label": (with_cell("local", 2), "line 2, column 'local': found '2"),
    "no writes": (lambda trace: trace.query("phase != 'write'"), "no row has 'write'"),
    "no rows": (lambda trace: trace.head(0), "no rows"),
}


@pytest.mark.parametrize("name", BAD_TRACES)
def test_a_bad_trace_is_refused_and_the_old_fit_is_kept(cli, small_trace, tmp_path, name):
    spoil, message = BAD_TRACES[name]
    trace, output = tmp_path / "bad.csv", tmp_path / "fit.nc"
    spoil(small_trace).to_csv(trace, index=False)
    output.write_bytes(b"old")
    assert_refused(cli("fit", "tasks", trace, "-o", output), str(trace), message)
    assert_refused(cli("inspect", trace), str(trace), message)
    assert output.read_bytes() == b"old"


@pytest.mark.parametrize("flag", ["--draws=0", "--tune=-1", "--chains=100", "--seed=-1"])
def test_a_bad_sampler_flag_is_refused(cli, small_trace_file, tmp_path, flag):
    name, value = flag.removeprefix("--").split("=")
    outcome = cli("fit", "tasks", small_trace_file, "-o", tmp_path / "fit.nc", flag)
    assert_refused(outcome, f"{name}: found {value}")


def test_a_fit_does_not_overwrite_its_trace(cli, small_trace_file):
    assert_refused(cli("fit", "tasks", small_trace_file, "-o", small_trace_file), "also an input")


def test_ctrl_c_while_sampling_keeps_the_old_fit(cli, small_trace_file, tmp_path, monkeypatch):
    start = nutpie.sample

    def start_then_interrupt(*arguments, **options):
        running = start(*arguments, **options)
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        return running

    monkeypatch.setattr(nutpie, "sample", start_then_interrupt)
    output = tmp_path / "fit.nc"
    output.write_bytes(b"old")
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        outcome = cli("fit", "tasks", small_trace_file, "-o", output, "--tune=100000")
    finally:
        signal.signal(signal.SIGINT, handler)
    assert outcome.status == 130
    assert output.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [output]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fm": 5000}, "found '5000', expected a split no larger than the matrix (m = 4608)"),
        ({"machines": 0}, "setting 'machines': found '0'"),
        ({"slots": "two"}, "setting 'slots': found 'two'"),
        ({"fm": 4000, "fn": 4000}, "at most 10,000,000 tasks"),
        ({"m": 1e30}, "setting 'm'"),
        ({"machine": 4}, "unknown setting 'machine' (did you mean 'machines'?)"),
    ],
)
def test_bad_settings_are_refused(cli, task_fit_file, job, change, message):
    assert_refused(cli("predict", task_fit_file, *words(job | change)), message)


def test_a_bad_job_in_a_table_is_found_by_its_line(cli, task_fit_file, job, tmp_path):
    path = tmp_path / "jobs.csv"
    pd.DataFrame([job, job | {"fl": 9999}]).to_csv(path, index=False)
    assert_refused(cli("predict", task_fit_file, "--at", path), f"{path}, line 3, column 'fl'")


def test_incomplete_requests_for_a_forecast_are_refused(cli, task_fit_file, job):
    assert_refused(cli("predict", task_fit_file), "Give either settings")
    assert_refused(cli("predict", task_fit_file, "machines=4"), "missing", "'slots'")
    assert_refused(cli("predict", task_fit_file, *words(job), "--level=90"), "level: found 90")


def truncate(path):
    path.write_bytes(path.read_bytes()[:100_000])


def flip_a_bit_in_the_draws(path):
    with h5py.File(path) as file:
        offset = file["posterior/shape"].id.get_chunk_info(0).byte_offset
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def without(name):
    def remove(path):
        with h5py.File(path, "r+") as file:
            del file[name]

    return remove


def described_as(**changes):
    def describe(path):
        with h5py.File(path, "r+") as file:
            file.attrs["forerun"] = json.dumps(json.loads(file.attrs["forerun"]) | changes)

    return describe


BAD_FITS = {
    "absent": (lambda path: path.unlink(), "cannot be opened"),
    "empty": (lambda path: path.write_bytes(b""), "not a fit file"),
    "a table": (lambda path: path.write_text("run,task\n1,1\n"), "not a fit file"),
    "foreign": (lambda path: xr.Dataset({"x": 1}).to_netcdf(path), "not a fit that forerun saved"),
    "truncated": (truncate, "damaged"),
    "one bit flipped": (flip_a_bit_in_the_draws, "damaged"),
    "a group missing": (without("effects"), "damaged"),
    "a variable missing": (without("posterior/knot"), "damaged"),
    "newer": (described_as(format_version=storage.FORMAT_VERSION + 1), "Upgrade forerun"),
    "no models": (described_as(models=[]), "damaged"),
}


@pytest.mark.parametrize("name", BAD_FITS)
def test_a_bad_fit_file_is_refused(cli, task_fit_file, job, tmp_path, name):
    spoil, message = BAD_FITS[name]
    path = shutil.copyfile(task_fit_file, tmp_path / "bad.nc")
    spoil(path)
    assert_refused(cli("predict", path, *words(job)), str(path), message)


def test_damage_is_reported_even_when_its_cause_has_no_words():
    assert "fit.nc is a damaged fit file" in str(storage.damaged("fit.nc", AssertionError()))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ("wide", "priors: found 'wide'"),
        ({"shapes": (8, 1)}, "did you mean 'shape'"),
        ({"Shape": (8, -1)}, "priors, shape"),
        ({"shape": 8}, "priors, shape: found 8"),
        ({"miss": (1, float("nan"))}, "priors, miss"),
        ({"rate": {"disk": 1e-9}}, "priors, rate: found 'disk'"),
        ({"coefficient_sd": {"write: level": 0}}, "priors, coefficient_sd"),
    ],
)
def test_bad_priors_are_refused(small_trace, priors, message):
    with pytest.raises(forerun.InputError, match=message):
        forerun.fit_tasks(small_trace, priors=priors)


def test_a_task_fit_cannot_check(task_fit):
    with pytest.raises(forerun.InputError, match="This is a tasks fit"):
        task_fit.check(pd.DataFrame())
