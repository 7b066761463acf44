"""Checked access to a table's columns."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from forerun.data.errors import InputError
from forerun.data.tables import column_key, read_table


def table_of(values, dtype=None):
    return read_table(pd.DataFrame({"X": pd.Series(values, dtype=dtype), "other": 1}), name="t")


@pytest.mark.parametrize("name", ["Machine Type ", "machine-type", "\ufeffMACHINE\u00a0 type"])
def test_column_key(name):
    assert column_key(name) == "machine_type"


def test_dataframe_is_kept_as_it_is_but_for_empty_rows():
    frame = pd.DataFrame({" Size": ["1,5", " ", "x"], 7: [1, None, 3]}, index=["a", "b", "c"])
    before = frame.copy()
    table = read_table(frame)
    table.numbers("7")[:] = 0
    assert_frame_equal(table.frame, before.loc[["a", "c"]])
    assert_frame_equal(frame, before)
    assert (table.find("size"), table.find("7"), table.find("absent")) == (" Size", 7, None)
    assert table.place(1) == "the DataFrame, row c"


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame(), "no rows"),
        (pd.DataFrame({"a": [None]}), "no rows"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "the same name"),
    ],
)
def test_bad_dataframe(frame, message):
    with pytest.raises(InputError, match=message):
        read_table(frame)


def test_require_names_everything_missing():
    table = read_table(pd.DataFrame({"Secnds": [1], "run": [1]}), name="t")
    table.require("RUN")
    with pytest.raises(InputError) as caught:
        table.require("run", "seconds", "phase")
    assert str(caught.value) == (
        "t: missing columns 'seconds', 'phase'; found 'Secnds', 'run'. "
        "Is 'Secnds' meant to be 'seconds'?"
    )


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([1, None], "Int8", [1, np.nan]),
        ([1.5, None], "float64[pyarrow]", [1.5, np.nan]),
        ([12.546, None], "category", [12.546, np.nan]),
        (["1,5", "2,250", " NA "], "string[python]", [1.5, 2.25, np.nan]),
        ([12.546, "−1,5", Decimal("1.125"), 3, pd.NA], object, [12.546, -1.5, 1.125, 3, np.nan]),
        (["007", "1 000", ".5", "5.", "1E+3"], None, [7, 1000, 0.5, 5, 1000]),
        ([None, None], object, [np.nan, np.nan]),
    ],
)
def test_numbers(values, dtype, expected):
    assert_array_equal(table_of(values, dtype).numbers("x", blank=True), expected)


@pytest.mark.parametrize(
    ("bad", "options", "message"),
    [
        ("abc", {}, "found 'abc', expected a number"),
        (None, {}, "found a blank, expected a number"),
        (np.inf, {"blank": True}, "found 'inf', expected a number, or a blank"),
        (True, {}, "found 'True', expected a number"),
        ([1], {}, "found '[1]', expected a number"),
        (0, {"minimum": 1.0}, "found '0', expected a number of at least 1"),
        (2.5, {"whole": True}, "found '2.5', expected a whole number"),
        ("1,234", {}, "found '1,234', expected a number that can be read in one way only"),
    ],
)
def test_the_bad_cell_is_named(bad, options, message):
    with pytest.raises(InputError) as caught:
        table_of([1, 2, bad, 4]).numbers("x", **options)
    assert str(caught.value).startswith(f"t, row 2, column 'X': {message}")


def test_only_chosen_rows_are_checked():
    values = table_of(["2", "abc", "-1"]).numbers("x", minimum=0, rows=np.array([1, 0, 0], bool))
    assert_array_equal(values, [2, np.nan, -1])


def test_mixed_column_in_a_file_uses_the_evidence_of_the_others(tmp_path):
    (tmp_path / "t").write_text("x;y\n12,546;17,8\nfailed;1\n")
    values = read_table(tmp_path / "t").numbers("x", rows=np.array([True, False]))
    assert_array_equal(values, [12.546, np.nan])


def test_flags():
    values = [1, 0.0, "1.0", True, "FALSE", " Yes", "no", None, "NA"]
    assert_array_equal(table_of(values).flags("x"), [1, 0, 1, 1, 0, 1, 0, np.nan, np.nan])
    assert_array_equal(table_of([True, False]).flags("x"), [1, 0])
    assert_array_equal(table_of([True, None], "boolean").flags("x"), [1, np.nan])
    for bad in (2, "maybe"):
        with pytest.raises(InputError, match=f"row 1, column 'X': found '{bad}', expected 1 or 0"):
            table_of([1, bad]).flags("x")


def test_text():
    table = table_of([3, 3.0, "3.0", 2.5, " a ", "007", None])
    assert table.text("x", blank=True).tolist() == ["3", "3", "3", "2.5", "a", "007", ""]
    assert table_of([3.0, np.nan]).text("x", blank=True).tolist() == ["3", ""]
    assert table_of([2**60 + 1, None], "Int64").text("x", blank=True)[0] == str(2**60 + 1)
    with pytest.raises(InputError, match="row 6, column 'X': found a blank, expected a value"):
        table.text("x")
