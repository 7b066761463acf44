"""`forerun.aggregate`, as a PyMC user would call it."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import forerun


def tasks(*seconds, **coords):
    return xr.DataArray(list(seconds), dims="task", coords=coords)


@pytest.fixture
def predictive():
    values = np.random.default_rng(1).exponential(2.0, (4, 1_000, 12))
    coords = {"chain": range(4), "draw": range(5, 1_005), "task": list("abcdefghijkl")}
    return xr.DataArray(values, coords, name="time")


def test_exponential_tasks_match_the_closed_form(predictive):
    """With all slots busy a task ends every 2/3 s, and the last three end as a maximum does."""
    seconds = forerun.aggregate(predictive, slots=3).to_numpy().ravel()
    expected = 9 * 2 / 3 + 2 * (1 + 1 / 2 + 1 / 3)
    assert seconds.mean() == pytest.approx(expected, abs=4.5 * stats.sem(seconds))


def test_other_dimensions_and_coordinates_are_kept(predictive):
    given = predictive.assign_coords(size=("task", range(12)), model="mine")
    given = given.transpose("chain", "task", "draw")
    xr.testing.assert_allclose(forerun.aggregate(given, 1), given.sum("task"))
    xr.testing.assert_identical(
        forerun.aggregate(given, 10**30), given.max("task").rename("seconds")
    )
    stacked = given.stack(sample=["chain", "draw"])
    xr.testing.assert_equal(forerun.aggregate(stacked, 12), stacked.max("task"))
    assert forerun.aggregate(given.isel(draw=[]), 2).shape == (4, 0)


def test_what_pymc_returns_is_accepted(predictive):
    group = xr.Dataset({"time": predictive, "total": predictive.sum("task")})
    tree = xr.DataTree.from_dict({"posterior_predictive": group, "observed_data": group})
    expected = forerun.aggregate(predictive, 5)
    for given in (group, tree, tree["posterior_predictive"]):
        xr.testing.assert_identical(forerun.aggregate(given, np.int32(5)), expected)
    assert forerun.aggregate(tasks(*np.array([1, 2], "timedelta64[m]")), 1) == 180


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (None, 4 + 1 + 2),
        ({}, 4),
        ({"join": "left"}, 4 + 2),
        ({"join": ("right",)}, 3 + 1),
        ({"left": ["join"], "join": {"right"}}, 1 + 2 + 4),
    ],
)
def test_stages_wait_for_those_named_in_after(after, expected):
    labels = ["left", "right", "left", "join"]
    given = tasks(4, 1, 1, 2, step=("task", labels))
    for stage in (labels, "step", given["step"], pd.Series(labels, dtype="category")):
        assert forerun.aggregate(given, 2, stage=stage, after=after) == expected


def test_the_stage_that_comes_first_has_priority_once_it_is_ready():
    given = tasks(5, 1, 2, 2, 2)
    assert forerun.aggregate(given, 2, stage=[7, 0, 1, 1, 1], after={7: 0}) == 6


def test_stages_in_sequence_add_up(predictive):
    parts = [forerun.aggregate(predictive[..., start::3], 3) for start in range(3)]
    found = forerun.aggregate(predictive, 3, stage=np.arange(12) % 3)
    xr.testing.assert_allclose(found, sum(parts), rtol=1e-14)


TWO = tasks(1.0, 2.0, task=["x", "y"])


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (np.ones((3, 2)), {}, "found ndarray, expected an xarray DataArray"),
        (TWO.rename(task="obs"), {}, "no 'task' dimension. Its dimensions are 'obs'"),
        (xr.Dataset({"a": TWO.rename(task="obs")}), {}, "no 'task' dimension"),
        (xr.Dataset({"a": TWO, "b": TWO}), {}, "2 of the variables 'a'.*'b'"),
        (xr.DataTree.from_dict({"posterior": xr.Dataset({"a": TWO})}), {}, "0 predictive groups"),
        (TWO[:0], {}, "no tasks"),
        (TWO.where(TWO < 2), {}, "found nan at task=y.*1 of 2 values"),
        (TWO * np.inf, {}, "found inf at task=x"),
        (-TWO, {}, "found -1 at task=x.*LogNormal"),
        (TWO > 1, {}, "type bool"),
        *((TWO, {"slots": bad}, "slots: found") for bad in (0, -1, 2.5, True, "4", None, [1, 2])),
        (TWO, {"stage": "step"}, "no coordinate 'step'"),
        (TWO, {"stage": [1, 2, 3]}, "one label for each of 2 tasks"),
        (TWO, {"stage": ["a", None]}, "None at position 1"),
        (TWO, {"stage": [np.nan, 1]}, "nan at position 0"),
        (TWO, {"stage": TWO["task"][::-1]}, "another order"),
        (TWO, {"stage": pd.Series({"y": 1, "x": 2})}, "another order"),
        (TWO, {"after": {"y": "x"}}, "needs `stage`"),
        (TWO, {"stage": "task", "after": [("x", "y")]}, "expected a dict"),
        (TWO, {"stage": "task", "after": {"y": [["x"]]}}, "a stage or a list of stages"),
        (TWO, {"stage": "task", "after": {"y": "xx"}}, "no task is in a stage 'xx'"),
        (TWO, {"stage": "task", "after": {"z": []}}, "no task is in a stage 'z'"),
        (TWO, {"stage": "task", "after": {"x": "x"}}, "cycle.*'x' waits for 'x'"),
        (
            tasks(1, 1, 1),
            {"stage": list("abc"), "after": {"a": "b", "b": "c", "c": "a"}},
            "'a' waits for 'b', which waits for 'c', which waits for 'a'",
        ),
    ],
)
def test_bad_input_is_refused(given, options, message):
    with pytest.raises(forerun.InputError, match=message):
        forerun.aggregate(given, **{"slots": 2} | options)


def test_the_manuals_examples_run_without_pymc_and_a_small_job_without_numba():
    page = (Path(__file__).parents[2] / "docs" / "aggregation.md").read_text("utf-8")
    first, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    script = [
        "import sys",
        first,
        "assert 'numba' not in sys.modules",
        *others,
        "assert not {'pymc', 'pytensor', 'arviz'} & set(sys.modules)",
        "assert (overlapping <= in_sequence).all()",
        "assert (by_size.sel(slots=16) == job_seconds).all()",
    ]
    subprocess.run([sys.executable, "-c", "\n".join(script)], check=True)
