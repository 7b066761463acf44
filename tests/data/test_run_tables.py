"""Tables of runs, as people keep them."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import forerun
from forerun.data.collect.study_folder import StudyLog
from forerun.data.runs.reader import MAX_PROGRAMS, read_runs
from forerun.data.runs.roles import Roles
from forerun.data.runs.space import Space, find_collinearities
from forerun.inference.runs.stored import store_runs, stored_runs
from forerun.models.runs.observations import collapse


def table(**columns):
    return pd.DataFrame({"threads": [1, 2, 4, 8], "time": [80, 41, 22, 13]} | columns)


def read(source, *, time="time", unit=None, timeout=None, earlier=None, **roles):
    return read_runs(source, Roles(time, **roles), unit=unit, timeout=timeout, earlier=earlier)


def noted(runs, words):
    return any(words in note for note in runs.notes)


@pytest.mark.parametrize(
    "times",
    [["90", "1m30s", "0:01:30", "1.5 min"], pd.to_timedelta([90] * 4, unit="s"), [90.0] * 4],
)
def test_times_are_read_however_they_are_typed(times):
    assert list(read(table(time=times)).results["seconds"]) == [90] * 4


def test_the_unit_is_that_of_plain_numbers_only():
    runs = read(table(time=["500", "2s", ">1500", "250"]), unit="ms")
    assert list(runs.results["seconds"]) == [0.5, 2, 1.5, 0.25]


@pytest.mark.parametrize(
    ("name", "seconds"),
    [("runtime_ms", 0.08), ("Time (min)", 4800), ("time_min", 4800), ("items", 80)],
)
def test_a_unit_in_the_header_is_used_and_noted(name, seconds):
    source = table().rename(columns={"time": name})
    runs = read(source, time=name)
    assert runs.results["seconds"][0] == pytest.approx(seconds)
    assert noted(runs, "--unit")
    assert read(source, time=name, unit="s").results["seconds"][0] == 80


@pytest.mark.parametrize(
    ("columns", "timeout"),
    [
        ({"time": [">600", "41", "22", "13"]}, None),
        ({"time": ["≥ 10m", "41", "22", "13"]}, None),
        ({"time": [600, 41, 22, 13], "timed_out": ["yes", "no", "", "no"]}, None),
        ({"time": [600, 41, 22, 13], "timed_out": [1, 0, 0, 0], "failed": [1, 0, 0, 0]}, None),
        ({"time": [600, 41, 22, 13]}, 600),
        ({"time": ["Timed out", "41", "22", "13"]}, 600),
        ({"time": [None, 41, 22, 13], "timed_out": [1, 0, 0, 0]}, 600),
    ],
)
def test_a_timeout_is_a_lower_bound(columns, timeout):
    runs = read(table(**columns), timeout=timeout)
    assert list(runs.results["seconds"]) == [600, 41, 22, 13]
    assert list(runs.results["timed_out"]) == [True, False, False, False]
    assert list(runs.settings) == ["threads"]


def test_failed_runs_are_left_out_with_a_note():
    runs = read(table(time=[80, None, 22, 13], failed=[0, 1, 0, 0]))
    assert list(runs.settings["threads"]) == [1, 4, 8]
    assert noted(runs, "1 failed run")


BAD = {
    "row 1, column 'time': found a blank": (table(time=[80, None, 22, 13]), {}),
    "row 3, column 'time': found '-1'": (table(time=[8, 4, 2, -1]), {}),
    "found 'slow', expected a duration": (table(time=["8", "slow", "2", "1"]), {}),
    "give --timeout": (table(time=["timeout", "4", "2", "1"]), {}),
    "found 2 runs, expected at least 3": (table().head(2), {}),
    "every run timed out": (table(), {"timeout": 5}),
    "every run failed": (table(failed=1), {}),
    "Is 'time' meant to be 'times'": (table(), {"time": "times"}),
    "missing column 'cores'": (table(), {"ignore": ["cores"]}),
    "cannot also be a setting": (table(), {"settings": ["time"]}),
    "unit: found 'weeks'": (table(), {"unit": "weeks"}),
    "column 'nodes': found '0', expected a number above 0": (table(nodes=[0, 1, 2, 3]), {}),
    "column 'when': found 'soon'": (table(when=["soon"] * 4), {"date": "when"}),
    "must not overlap": (table(cpu=50), {"resources": ["cpu"]}),
    "column 'size': found 'n/k'": (pd.DataFrame({"size": [*"1234", "n/k"], "time": 1}), {}),
    "1,001 programs": (pd.DataFrame({"job": range(MAX_PROGRAMS + 1), "time": 1}), {"by": "job"}),
    "found 'lots', expected an amount of memory": (table(peak="lots"), {"memory": "peak"}),
    "no finished run has a peak above 0": (table(peak=0), {"memory": "peak"}),
    "found 'odd', expected a state": (table(state=["ok", "ok", "odd", "failed"]), {}),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_refused_with_its_cause(message):
    source, options = BAD[message]
    with pytest.raises(forerun.InputError, match=message):
        read(source, **options)


def test_each_column_that_is_not_a_setting_gets_a_note():
    days = [f"2025-03-{day}" for day in (14, 11, 12, 13)]
    runs = read(table(run_id=range(4), day=days, region="eu", spare=None, io_seconds=range(4)))
    assert Space.of(runs.settings).names == ["threads"]
    for name in ("run_id", "day", "region", "spare", "io_seconds"):
        assert noted(runs, f"'{name}'")
    assert list(runs.results["date"].diff()[1:] / 86_400) == [-3, 1, 1]


def test_settings_that_resemble_identifiers_are_kept():
    source = pd.DataFrame({"threads": range(1, 13), "job": ["sort", "grep"] * 6, "time": 5})
    runs = read(source.assign(index=["btree"] * 6 + ["hash"] * 6))
    assert list(runs.settings) == ["threads", "job", "index"]
    assert noted(runs, "'threads' is a setting")


def test_the_user_has_the_last_word_on_settings():
    source = table(seed=[1, 2, 1, 2], size=[1, 1, 2, 2])
    assert list(read(source, settings=["Seed", "size"]).settings) == ["seed", "size"]
    assert list(read(source, ignore=["threads"]).settings) == ["size"]


def test_amounts_with_units_become_categories_with_a_note():
    assert noted(read(table(heap=["4GB", "8GB"] * 2)), "'heap' is not all plain numbers")
    assert not read(table(kind=["c4", "m4"] * 2), unit="s").notes


def test_a_price_is_no_setting_and_may_be_unknown():
    runs = read(table(price_per_hour=["$0.50", "", "$2", "$4"]))
    assert list(runs.settings) == ["threads"]
    np.testing.assert_array_equal(runs.results["price"], [0.5, np.nan, 2, 4])


def test_later_runs_join_by_name_and_keep_their_dates():
    first = table(size=[10, 20] * 2, kind=["a", "b"] * 2, when=[1, 2, 3, 4])
    earlier = read(first, date="when")
    later = pd.DataFrame({"Kind": ["c"], "when": 5, "size": 30, "time": 9, "threads": 16, "gpu": 1})
    runs = read_runs(later, earlier.roles, earlier=earlier)
    assert runs.settings.iloc[-1].to_dict() == {"threads": 16, "size": 30, "kind": "c"}
    assert list(runs.results["date"]) == [1, 2, 3, 4, 5]
    assert noted(runs, "'gpu' is not a setting of the earlier fit")
    undated = read_runs(later.drop(columns="when"), earlier.roles, earlier=earlier)
    assert noted(undated, "no dates")


def test_stored_runs_come_back_the_same():
    source = table(kind=["a/b", "é"] * 2, io=[1, 2, 3, 4], time=[">80", "41", "22", "13"])
    runs = read(source, resources=["io"])
    space = Space.of(runs.settings)
    back, same_space, model = stored_runs(
        {"runs": store_runs(runs, collapse(runs, space, "io"), "io")}
    )
    for name in ("settings", "results", "resources"):
        assert_frame_equal(getattr(back, name), getattr(runs, name))
    assert (back.roles, same_space, model) == (runs.roles, space, "io")


def test_a_collinear_setting_is_implied_by_the_others():
    machines, kind = np.repeat([2.0, 4, 6, 8], 2), ["small", "large"] * 4
    settings = pd.DataFrame(
        {"machines": machines, "memory": machines * ([16, 64] * 4), "kind": kind}
    )
    settings = settings[["memory", "kind", "machines"]]
    space = Space.of(settings)
    (relation,) = find_collinearities(space, space.encode(settings), "machines")
    new = space.encode(pd.DataFrame({"memory": [1.0], "kind": "large", "machines": 5.0}))
    assert relation.implied(new) == pytest.approx([320])
    assert relation.violated(new).all()


def test_inspect_tells_runs_from_a_trace(small_trace):
    days = [f"2025-03-{day} 10:00" for day in (11, 12, 13, 14)]
    source = table(machines=[1, 1, 2, 2], kind=["a", "b"] * 2)
    source.insert(0, "start_time", days)
    facts = forerun.inspect(source)
    assert facts == forerun.inspect(source, kind="runs")
    assert (facts["kind"], facts["time"], facts["date"]) == ("runs", "time", "start_time")
    assert (facts["numbers"], facts["categories"]) == (["threads", "machines"], ["kind"])
    assert forerun.inspect(small_trace)["kind"] == "tasks"


def test_every_setting_of_a_learning_log_is_one_here_too(tmp_path):
    settings = pd.DataFrame({"seed": [1, 2, 3, 4], "threads": ["1", "2", "4", "auto"]})
    rows = settings.assign(seconds=5, timed_out=0, failed=0, chosen_by="accuracy")
    StudyLog(path := tmp_path / "runs.csv", list(settings), priced=False).add(
        rows.to_dict("records")
    )
    assert read(path, time="seconds").settings.to_dict("list") == settings.to_dict("list")
    assert list(read(path, time="seconds", ignore=["seed"]).settings) == ["threads"]


def test_categories_that_differ_only_in_case_get_a_note():
    assert noted(read(table(spill=["true", "false", "TRUE", "false"])), "both 'true' and 'TRUE'")


@pytest.mark.parametrize(
    "columns",
    [
        {"status": [0, 0, 0, 137]},
        {"status": [0, 0, 0, 1]},
        {"status": [True, True, True, False]},
        {"success": ["true", "true", "true", "false"]},
        {"ok": [1, 1, 1, 0]},
        {"error": ["no", "no", "no", "yes"]},
        {"state": ["CD", "CD", "CD", "F"]},
        {"state": ["CD", "CD", "CD", "OOM"]},
        {"state": "done", "exit_code": [0, 0, 0, 1]},
        {"status": "completed", "result": ["success"] * 3 + ["failure"]},
        {"failed": [0, 0, 0, None], "exit_code": [0, 1, 0, 1]},
    ],
    ids=str,
)
def test_a_failed_run_is_no_quick_success(columns):
    runs = read(table(**columns))
    assert runs.settings.to_dict("list") == {"threads": [1, 2, 4]}
    assert len(runs.failures) == 1


def test_slurms_short_states():
    runs = read(table(state=["CD", "TO", "CD", "CA"]))
    assert list(runs.results["timed_out"]) == [False, True, False]
    assert noted(runs, "1 CA")
    assert "state" in read(table(state=["CA", "CA", "OK", "TX"])).settings


def test_columns_that_only_look_like_endings():
    assert noted(read(table(status=[1, 1, 1, 0])), "rename it 'exit_code' or 'success'")
    assert len(read(table(error=[0.1, 0, 1, 0.2], passed=[0, 1, 5, 9]))) == 4
    source, ignore = table(state="done", exit_code=1, success=False), ["exit_code", "success"]
    assert len(read(source, ignore=ignore, earlier=read(source, ignore=ignore))) == 8


def test_a_limit_without_a_unit():
    source = table(peak_gb=[1, 2, 3, None], state=["ok"] * 3 + ["oom"], memory_limit=4)
    runs = read(source, memory="peak_gb")
    assert list(runs.failures.memory_bytes) == [4 * 2**30]
    assert noted(runs, "'memory_limit' are taken as GiB")
    assert np.isnan(read(source).failures.memory_bytes).all()
    for unclear, peak in (
        (source.assign(memory_limit=4096), "peak_gb"),
        (source.assign(peak="1G"), "peak"),
    ):
        with pytest.raises(forerun.InputError, match="a unit in the header"):
            read(unclear, memory=peak)


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("time_2d", 1), ("time3D", 1), ("time_24h", 1), ("time_ms_2d", 1e-3), ("p99ms", 1e-3)],
)
def test_a_number_in_a_header_does_not_bring_a_unit(header, seconds):
    runs = read(table().rename(columns={"time": header}), time=header)
    assert runs.results["seconds"][0] == pytest.approx(80 * seconds)
