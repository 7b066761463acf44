"""Tables that are easily misread: units, labels, zeros, failures, memory, sheets and folders."""

import logging
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import forerun
from forerun.data.quantities import read_durations
from forerun.data.runs.reader import read_runs, read_setting, scorable_runs
from forerun.data.runs.roles import Roles
from forerun.data.settings import as_table, parse_settings
from forerun.data.tables import read_table

FAULTS = Path(__file__).parents[1] / "samples" / "table-faults"


def read(source, time="seconds", *, unit=None, earlier=None, **roles):
    source = FAULTS / source if isinstance(source, str) else source
    return read_runs(source, Roles(time, **roles), unit=unit, earlier=earlier)


def table(**columns):
    return pd.DataFrame({"threads": [1, 2, 4, 8], "seconds": [80, 41, 22, 13]} | columns)


def noted(runs, words):
    return any(words in note for note in runs.notes)


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "runs.csv").write_text(text, encoding="utf-8")
        return tmp_path / "runs.csv"

    return saved


@pytest.mark.parametrize("column", ["runtime_ms", ""])
def test_a_later_table_is_read_in_its_own_unit(column):
    earlier = read("in-seconds.csv")
    runs = read("in-ms.csv", column, earlier=earlier)
    assert list(runs.results["seconds"]) == [100, 52, 27, 15]
    assert noted(runs, "'runtime_ms' are taken as milliseconds")
    with pytest.warns(forerun.ForerunWarning, match="milliseconds"):
        assert list(scorable_runs(FAULTS / "in-ms.csv", earlier, column, None, None)[1]) == [15]


def test_a_later_table_without_a_unit_has_the_fits():
    earlier = read("units-row.csv", "time")
    runs = read(pd.DataFrame({"machines": [8], "time": 15}), "", earlier=earlier)
    assert list(runs.results["seconds"]) == [6000, 3120, 1620, 900]
    assert noted(runs, "minutes, as in the fit")


def test_a_unit_that_contradicts_the_header_is_told_and_kept():
    earlier = read("hours.csv", "runtime_h", unit="m")
    assert noted(earlier, "as minutes, as --unit says, although its header says hours")
    assert read("hours.csv", "", earlier=earlier).results["seconds"][4] == 600
    assert read("hours.csv", "runtime_h").results["seconds"][0] == 36_000


HEADERS = {
    3600: ["Time (hr)", "time [h]", "wall-hours", "Hours taken", "time_in_hrs"],
    60: ["runtime_min", "Duration, mins", "elapsed_m", "minutes", "min"],
    1e-3: ["time/ms", "elapsedMillis", "ms_elapsed", "time_ms_mean", "ms/op", "TIME(MS)"],
    1e-6: ["time_us", "time (µs)", "usec"],
    1e-9: ["duration_ns"],
    86_400: ["days", "time (d)"],
    1: ["time", "min_time", "time_s", "items", "us_east_time", "params"],
}


@pytest.mark.parametrize(("name", "unit"), [(n, u) for u, names in HEADERS.items() for n in names])
def test_units_in_headers(name, unit):
    runs = read(table().rename(columns={"seconds": name}), name)
    assert runs.results["seconds"][0] == pytest.approx(80 * unit)


def test_min_beside_max_is_no_unit():
    runs = read(table(time_min=1, time_max=2), "time_min", settings=["threads"])
    assert runs.results["seconds"][0] == 1


@pytest.mark.parametrize(
    ("row", "unit"), [("nodes,hours", 3600), ("-,[ms]", 1e-3), ("\n,(hr)", 3600), (",µs", 1e-6)]
)
def test_units_rows(saved, row, unit):
    runs = read(saved(f"machines,time\n{row}\n1,9\n2,5\n4,3\n"), "time")
    assert runs.results["seconds"][0] == pytest.approx(9 * unit)


def test_a_units_row_that_contradicts_the_header_is_refused(saved):
    with pytest.raises(forerun.InputError, match="header says seconds and its units row minutes"):
        read(saved("machines,seconds\n,min\n1,9\n2,5\n4,3\n"))


def test_hours_and_minutes_under_a_header_that_says_so():
    source = table().assign(**{"time (h:mm)": "1:30"})
    assert read(source, "time (h:mm)").results["seconds"][0] == 5400


def test_an_evident_unit_is_said_without_a_warning(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("forerun"), "propagate", True)
    with caplog.at_level(logging.INFO, "forerun"):
        assert not read("in-seconds.csv").notes
    assert "taken as seconds, as its header says" in caplog.text


@pytest.mark.parametrize(
    ("file", "name", "labels"),
    [
        ("versions.csv", "python", ["3.9", "3.10", "3.11", "3.12"]),
        ("ids.csv", "queue", ["007", "010", "100"]),
        ("category-1e3.csv", "codec", ["1e3", "abc", "xyz"]),
        ("region-na.csv", "region", ["NA", "EU"]),
    ],
)
def test_labels_stay_labels(saved, file, name, labels):
    frame = pd.read_csv(FAULTS / file, dtype=str, keep_default_na=False)
    for source in (file, frame):
        settings = read(source).settings
        assert list(settings[name].unique()) == labels
    for label in labels:
        typed = parse_settings([f"{name}={label}"])
        for asked in (typed, {name: label}, saved(f"{name}\n{label}\n")):
            wanted = as_table(asked, [name])
            assert list(read_setting(wanted, name, numeric=False)) == [label]
            assert str(wanted.labelled(settings).frame[name][0]) == label


@pytest.mark.parametrize(
    ("name", "cells", "are_numbers"),
    [
        ("lib", "3.9 3.10 3.11", False),
        ("lib", "1.1 1.10 1.2", False),
        ("lib", "0.9 0.10 0.11", False),
        ("lib", "1.2 1.3 1.4 1.4.1", False),
        ("gcc_version", "9.4 11.2 12.1", False),
        ("share", "0.10 0.25 0.50", True),
        ("share", "0.10 0.5 0.9", True),
        ("scale", "2.50 3.10 3.11", True),
        ("scale", "1 2.5 2.50", True),
        ("size", "1e3 1e4 1e5", True),
    ],
)
def test_versions_and_decimals(saved, name, cells, are_numbers):
    rows = "".join(f"{cell},5\n" for cell in cells.split())
    values = read(saved(f"{name},seconds\n{rows}")).settings[name]
    assert list(values) == list(map(float if are_numbers else str, cells.split()))


def test_a_decimal_on_the_command_line_is_still_a_number():
    wanted = as_table(parse_settings(["share=0.10,1e-3,2"]), ["share"])
    assert list(wanted.frame["share"]) == [0.1, 0.001, 2]


def test_programs_are_categories_whatever_they_look_like():
    runs = read(table(id=[1, 2, 3, 4]), by="ID", settings=["threads"])
    assert (runs.roles.by, list(runs.settings["id"])) == ("id", ["1", "2", "3", "4"])


@pytest.mark.parametrize(
    ("times", "unit", "half"),
    [
        ([0, 10, 20, 40], None, 0.5),
        ([0, 0.25, 1, 2], None, 0.005),
        ([0, 1, 2, 3], "m", 30),
        (["0:00:00", "0:01:00", "0:00:07", "1:00:00"], None, 0.5),
    ],
)
def test_a_time_of_zero_is_half_the_resolution(times, unit, half):
    runs = read(table(seconds=times), unit=unit)
    assert runs.results["seconds"][0] == pytest.approx(half)
    assert noted(runs, "recorded as 0")


def test_sacct_days_and_states():
    assert read("sacct-days.txt", "Elapsed").results["seconds"][0] == 93_600
    for ignore in ([], ["State"]):
        runs = read("sacct-states.txt", "", ignore=ignore)
        assert runs.settings.to_dict("list") == {"NCPUS": [1, 1, 2, 4, 8, 16]}
        assert list(runs.results["timed_out"]) == [True] * 3 + [False] * 3
        assert list(runs.failures.settings["NCPUS"]) == [16, 4]


def test_hyperfine():
    facts = forerun.inspect(FAULTS / "hyperfine.csv")
    assert (facts["time"], facts["numbers"], facts["categories"]) == ("mean", ["parameter_j"], [])


def test_failed_runs_keep_their_settings():
    assert list(read("failed-settings.csv").failures.settings["machines"]) == [1, 1, 1, 2, 2]


def test_a_failed_run_may_be_unreadable():
    source = table(threads=[1, 2, 4, "?"], seconds=[9, 5, 3, None], status=["ok"] * 3 + ["error"])
    runs = read(source)
    assert (len(runs), len(runs.failures)) == (3, 0)
    assert noted(runs, "The settings of 1 cannot be read")


def test_a_state_may_be_a_setting():
    assert list(read(table(state=["OK", "TX", "CA", "TX"])).settings) == ["threads", "state"]


@pytest.mark.parametrize(
    ("name", "cell", "size"),
    [
        ("peak", 5000, 5000),
        ("peak", "3.5 MB", 3.5 * 2**20),
        ("peak", "3,5 MB", 3.5 * 2**20),
        ("peak", "2252800K", 2252800 * 2**10),
        ("peak", "1.5G", 1.5 * 2**30),
        ("peak_mb", "512Mi", 2**29),
        ("peak_mb", 512, 2**29),
        ("RSS (kbytes)", 4, 4096),
    ],
)
def test_memory(name, cell, size):
    runs = read(table(**{name: [cell, 0, None, cell]}), memory=name)
    assert_allclose(runs.results["memory_bytes"], [size, np.nan, np.nan, size])
    assert list(runs.settings) == ["threads"]


@pytest.mark.parametrize(
    "columns",
    [
        {"peak": ["1G"] * 3 + [">4GB"]},
        {"peak": ["1G"] * 3 + ["4G"], "out_of_memory": [0, 0, 0, 1]},
        {"peak": "1G", "memory_limit_gb": 4, "status": ["done"] * 3 + ["OOMKilled"]},
    ],
)
def test_a_run_killed_for_memory_is_a_lower_bound(columns):
    runs = read(table(**columns), memory="peak")
    assert (len(runs), list(runs.failures.memory_bytes)) == (3, [2**32])


def test_a_misspelt_setting_is_named():
    with pytest.warns(forerun.ForerunWarning, match="'densty' is not a setting.* 'density'"):
        as_table(FAULTS / "misspelt-setting.csv", ["machines", "density", "right_density"])


def test_a_hidden_sheet_is_not_read():
    assert list(read_table(FAULTS / "hidden-sheet.xlsx").frame["seconds"]) == [10]


def test_durations_of_over_a_day(tmp_path):
    frame = pd.DataFrame({"seconds": pd.to_timedelta([93_600, 4000], unit="s")})
    frame.to_parquet(tmp_path / "runs")
    written = pd.DataFrame({"seconds": ["P1DT2H", "PT1H6M40S"]})
    for source in (FAULTS / "over-a-day.xlsx", frame, tmp_path / "runs", written):
        assert list(read_durations(read_table(source), "seconds")) == [93_600, 4000]


def test_folders_of_parquet_parts(tmp_path):
    assert list(read("runs.parquet").results["seconds"]) == [9, 5, 3, 2]
    assert forerun.inspect(FAULTS / "runs.parquet")["runs"] == 4
    table(queue=["007", "007", "010", "010"]).to_parquet(tmp_path, partition_cols=["queue"])
    assert list(read(tmp_path).settings["queue"]) == ["007", "007", "010", "010"]


def test_a_long_history_is_read_quickly(tmp_path):
    rng, count = np.random.default_rng(1), 100_000
    columns = {"size": rng.random(count), "job": rng.choice(["a", "b"], count)}
    pd.DataFrame(columns | {"seconds": rng.random(count) + 1}).to_csv(tmp_path / "runs.csv")
    start = time.process_time()
    assert len(read(tmp_path / "runs.csv", by="job")) == count
    assert time.process_time() - start < 5
