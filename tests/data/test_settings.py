"""The command line's syntax for settings and durations."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun.data.errors import InputError
from forerun.data.quantities import parse_duration
from forerun.data.settings import check_names, parse_settings, settings_grid

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ("8", [8]),
        ("1, 2", [1, 2]),
        ("2..4,8", [2, 3, 4, 8]),
        ("3..3", [3]),
        ("2…3", [2, 3]),
        ("-1..1", [-1, 0, 1]),
        ("4,2..4,4.0", [4, 2, 3]),
        ("0.5,1e3,−2", [0.5, "1e3", -2]),
        ("3.1,3.10,3.0", [3.1, "3.10", 3.0]),
        ("m5.large,C5.xlarge", ["m5.large", "C5.xlarge"]),
        (
            "007,nan,inf,1e999,1_000,a=b,../in",
            ["007", "nan", "inf", "1e999", "1_000", "a=b", "../in"],
        ),
    ],
)
def test_values_keep_their_order_and_type(values, expected):
    found = parse_settings([f"Machine-Type={values}"])["machine_type"]
    assert found == expected
    assert list(map(type, found)) == list(map(type, expected))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["machines"], "found 'machines', expected NAME=VALUES"),
        (["=8"], "expected NAME=VALUES"),
        (["machines="], "a value is missing"),
        (["machines=1,,2"], "a value is missing"),
        (["machines=8..2"], "8..2 is empty; write 2..8"),
        (["machines=2.."], "expected a range"),
        (["machines=1.5..4"], "expected a range"),
        (["machines=2...4"], "expected a range"),
        (["machines=2", "Machines=4"], "'machines' is given twice"),
        (["machines=1..999999999999"], "limit of 10,000"),
        (["machines=" + "1..9000," * 10_000], "limit of 10,000"),
        (["kind=caf\udce9"], "expected text in UTF-8"),
        (["machines=1..9000,10001..19000"], "limit of 10,000"),
        (["machines=1.." + "9" * 5000], "at most 10,000"),
    ],
)
def test_bad_settings(words, message):
    with pytest.raises(InputError, match=message):
        parse_settings(words)


def test_grid_varies_the_first_name_slowest():
    grid = settings_grid({"machines": [4, 2], "kind": ["a", "b"]})
    assert grid.to_dict("list") == {"machines": [4, 4, 2, 2], "kind": ["a", "b", "a", "b"]}
    assert grid["machines"].dtype == "int64"


def test_grid_of_no_settings_has_one_row():
    assert settings_grid({}).shape == (1, 0)


def test_grid_of_more_settings_than_an_array_has_dimensions():
    assert settings_grid({f"q{n}": [n] for n in range(70)}).shape == (1, 70)


def test_huge_grid_is_refused():
    with pytest.raises(InputError, match=r"1,000,000,000,000 combinations .* limit of 1,000,000"):
        settings_grid(dict.fromkeys("abc", range(10_000)))


def test_unknown_name_gets_a_suggestion_and_the_list():
    check_names(["machine_type"], ["Machine Type"])
    with pytest.raises(InputError) as caught:
        check_names(["slots", "machnes"], ["machines", "slots"])
    assert str(caught.value) == (
        "unknown setting 'machnes' (did you mean 'machines'?); the settings are machines, slots"
    )


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 90,
        "1.5": 1.5,
        "90s": 90,
        "250ms": 0.25,
        "20m": 1200,
        " 20 Min ": 1200,
        "1m30s": 90,
        "1 hour 30 minutes": 5400,
        "2h": 7200,
        "1d": 86400,
        "0:01:30": 90,
        "1:30": 90,
        "90:00.5": 5400.5,
    }.items(),
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "soon", "-5", "5x", "1m30", "1:75", "nan", "1e999", "1,5h"])
def test_bad_durations(text):
    with pytest.raises(InputError, match="expected a duration: seconds"):
        parse_duration(text)


@quick
@given(st.text("0123456789.,:=-+e msh²٣", max_size=12))
def test_any_text_is_read_or_refused(text):
    for parse in (parse_duration, lambda values: parse_settings([f"x={values}"])):
        try:
            assert parse(text) is not None
        except InputError:
            continue
