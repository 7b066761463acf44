"""A study's files: what goes in comes out, whenever the writer is killed."""

import json

import pandas as pd
import pytest

from forerun import ForerunWarning, InputError
from forerun.data.collect.candidates import CandidateRuns
from forerun.data.collect.study_folder import (
    FIXED,
    StudyFolder,
    StudyLog,
    add_production_runs,
    read_production,
)

AWKWARD = ["=1+1", "007", "'=1+1", "it's", '"a", b', " padded ", "-x", "3.10", "é"]
# As the first release wrote it. Every later one must read it.
VERSION_1 = """\
x,seconds,processor_seconds,io_seconds,waiting_seconds,peak_memory_mb,exit_status,timed_fraction,\
chosen_by,date,timed_out,failed
'=1+1,0.414669,0.001613,0.0,0.413056,3.4,0,1,accuracy,2026-01-05T15:35:02.464+00:00,0,0
é,2.5,2.0,0.25,0.25,3.5,-15,0.5,accuracy,2026-01-05T15:35:04.004+00:00,1,0
"""
SAME = dict.fromkeys(FIXED) | {"command": ["job", "{x}"], "settings": ["x"], "priced": False}


def opened(folder, priced=False):
    return StudyLog(folder / "runs.csv", ["x"], priced=priced)


def test_awkward_values_come_back_as_their_own_candidates(tmp_path):
    opened(tmp_path).add([{"x": x, "seconds": 1, "timed_out": 0, "failed": 0} for x in AWKWARD])
    runs = opened(tmp_path).runs
    assert list(runs["x"]) == AWKWARD
    assert list(CandidateRuns.read({"x": AWKWARD[::-1]}).align(runs)[2]) == list(range(9))[::-1]
    assert "\n=" not in (tmp_path / "runs.csv").read_text()


@pytest.mark.parametrize(
    ("values", "kind"), [(["0.10", "1e3"], "f"), (["007", "8"], "O"), (["3.1", "3.10"], "O")]
)
def test_which_settings_are_numbers(values, kind):
    candidates = CandidateRuns.read({"x": values})
    assert candidates.align(candidates.logged)[0]["x"].dtype.kind == kind


@pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
def test_a_line_cut_anywhere_costs_only_its_own_run(tmp_path):
    whole, path = VERSION_1.encode(), tmp_path / "runs.csv"
    start = whole.index("é".encode())
    for end in range(start, len(whole) + 1):
        path.write_bytes(whole[:end])
        complete = end >= len(whole) - 1
        assert list(opened(tmp_path).runs["x"]) == ["=1+1", "é"][: 1 + complete]
        assert path.read_bytes() == (whole if complete else whole[:start])


def test_zeros_after_a_power_cut_are_dropped(tmp_path):
    (tmp_path / "runs.csv").write_bytes(VERSION_1.encode() + bytes(40))
    with pytest.warns(ForerunWarning, match="cut short"):
        assert list(opened(tmp_path).runs["timed_out"]) == [False, True]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.414669", "soon", "line 2, column 'seconds': found 'soon'"),
        ("3.4,0,1,", "", "line 2: found 9 cells, expected 12"),
        ("x,", "y,", "line 1: found the columns y,"),
    ],
)
def test_other_damage_is_named_and_left_alone(tmp_path, old, new, message):
    (path := tmp_path / "runs.csv").write_text(damaged := VERSION_1.replace(old, new) + "torn")
    with pytest.raises(InputError, match=message):
        opened(tmp_path)
    assert path.read_text() == damaged


def test_production_runs_are_taken_in_once(tmp_path):
    candidates = CandidateRuns.read(pd.DataFrame({"x": [1, 2], "price_per_hour": [0.4, 0.8]}))
    table = pd.DataFrame({"X": [2, 2, 1], "seconds": ["1m30s", "90", "0.1"], "note": "slow"})
    for rows in (1, 3, 3):
        add_production_runs(
            read_production(table[:rows], candidates, None), opened(tmp_path, priced=True)
        )
    log = opened(tmp_path, priced=True)
    assert log.runs[["seconds", "price_per_hour"]].to_numpy().tolist() == [
        [90, 0.8],
        [90, 0.8],
        [0.1, 0.4],
    ]
    assert log.local_runs.empty
    with pytest.raises(InputError, match="missing column 'price_per_hour'"):
        read_production(table.assign(X=3), candidates, None)


@pytest.fixture
def study(tmp_path):
    (tmp_path / "study.json").write_text(json.dumps(SAME | {"format_version": 1, "seed": 5}))
    (tmp_path / "runs.csv").write_text(VERSION_1)
    return StudyFolder(tmp_path)


def test_one_learner_at_a_time(study):
    with study.locked(SAME), pytest.raises(InputError, match="Another forerun learn"):
        StudyFolder(study.path).locked(SAME).__enter__()
    with study.locked(SAME):
        assert study.description["seed"] == 5


@pytest.mark.parametrize(
    "change", [{"command": ["job", "-O", "{x}"]}, {"cores": "x"}, {"fixed_fraction": 0.1}]
)
def test_runs_of_another_kind_are_kept_out(study, change):
    with pytest.raises(InputError, match=f"differs in {FIXED[next(iter(change))]}"):
        study.locked(SAME | change).__enter__()
    assert (study.path / "runs.csv").read_text() == VERSION_1


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "not from forerun learn"), ('{"format_version": 2}', "Upgrade"), ("[", "not the")],
)
def test_a_folder_that_is_not_ours_is_refused(study, text, message):
    path = study.path / "study.json"
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(InputError, match=message):
        study.locked(SAME).__enter__()
    assert not (study.path / ".lock").exists()


def test_a_production_run_of_version_3_10_is_not_taken_for_3_1():
    candidates = CandidateRuns.read({"x": ["3.1", "3.10"]})
    runs = read_production(pd.DataFrame({"x": ["3.10", "3.1"], "seconds": 5}), candidates, None)
    assert candidates.align(runs)[2].tolist() == [1, 0]
