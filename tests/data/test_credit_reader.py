import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from forerun import InputError
from forerun.data.credit.classes import Naming
from forerun.data.credit.reader import Survey, read_survey
from forerun.inference.credit.forecast import label
from forerun.inference.credit.posterior import store_survey, stored_encoder
from forerun.inference.fits.migrations import _credit_encoder_of_1
from forerun.models.credit.observations import Encoder


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "thrift": [1, 2, 3, 4, 5, None],
            "Home": ["rent", "Own", "own ", "rent", None, "rent"],
            "wave": 1,
            "score": [500, 620, 621, 800, 801, 700],
        }
    )


def test_a_score_at_a_cut_is_in_the_band_below(table):
    assert read_survey(table, score="score", cuts=(620, 800)).band.tolist() == [0, 0, 1, 1, 2, 1]


def test_bands_may_be_numbers_or_words_and_blank_ones_are_skipped(table):
    table["band"] = ["Low", "0", "MEDIUM", "2.0", "high", None]
    survey = read_survey(table, band="band", ignore=["score"])
    assert survey.band.tolist() == [0, 0, 1, 2, 2]
    assert list(survey.answers) == ["thrift", "Home", "wave"]
    assert survey.answers["Home"].tolist() == ["rent", "own", "own", "rent", ""]
    assert any("Skipped 1 row" in note for note in survey.notes)


def test_a_spreadsheet_export_reads_as_the_clean_table(table, tmp_path):
    table["thrift"] /= 2
    text = "Survey, wave 1\r\n\r\n" + table.to_csv(sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "survey.csv").write_bytes(text.encode("utf-16"))
    clean, saved = (
        read_survey(t, score="SCORE", cuts=(620, 800)) for t in (table, tmp_path / "survey.csv")
    )
    pd.testing.assert_frame_equal(saved.answers, clean.answers)


def test_notes_count_what_is_missing_and_name_suspect_columns(table):
    many = pd.concat([table] * 5, ignore_index=True).assign(
        ticket=range(30), income=np.arange(30) / 7
    )
    many["thrift"] = many["thrift"].astype(object).mask(many.index == 0, "refused")
    notes = "\n".join(read_survey(many, score="score", cuts=(620, 800)).notes)
    for expected in (
        "11 answers missing",
        "'refused'",
        "same answer: 'wave'",
        "'ticket' looks like an identifier",
    ):
        assert expected in notes
    assert "income" not in notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "score", "cuts": (800, 620)}, "800 and 620 are out of order"),
        ({"score": "score", "cuts": ()}, "expected 1 to 9 numbers"),
        ({"score": "score", "cuts": range(10)}, "expected 1 to 9 numbers"),
        ({"score": "score", "cuts": (620,)}, "low band has 2 rows and the high band has 4"),
        ({"score": "score", "cuts": (100, 620)}, "low band is empty with cuts 100 and 620"),
        ({"band": "score"}, "the class “500” has 1 row and the class “620”"),
        ({"band": "bnad"}, "missing column 'bnad'"),
        ({"score": "score", "ignore": ["thrift", "home"]}, "nothing can be learned"),
        ({}, "either a band column, or a score"),
    ],
)
def test_bad_input_names_its_cause(table, options, message):
    with pytest.raises(InputError, match=message):
        read_survey(table, **options)


def outcome(labels, classes=None, ordered=None, adverse=None):
    """Six people for each entry of `labels`."""
    table = pd.DataFrame({"a": range(6 * len(labels)), "y": list(labels) * 6})
    return read_survey(table, band="y", naming=Naming.checked(classes, ordered, adverse))


@pytest.mark.parametrize(
    ("given", "options", "labels", "ordered", "adverse"),
    [
        ([1, 0, 1], {}, "0 1", True, "1"),
        ([True, False, True], {}, "False True", False, "True"),
        (["Good", "Bad", "Bad"], {}, "Bad Good", False, "Bad"),
        ([1, 2, 1], {}, "1 2", True, "2"),
        ("CAGB", {}, "A B C G", True, "G"),
        ([10, 9, 2.5], {}, "2.5 9 10", True, "2.5"),
        (["paid", "sold", "paid", "late", "late"], {}, "late paid sold", False, "sold"),
        ([2, 0, 1], {}, "low medium high", True, "low"),
        ([2, 0, 1], {"adverse": 2, "ordered": False}, "low medium high", False, "high"),
        ([2, 0, 1], {"classes": [2, 1, 0]}, "2 1 0", True, "0"),
        (["b", "AA", "A"], {"classes": ["AA", "A", "B"], "adverse": "b"}, "AA A B", True, "B"),
    ],
)
def test_classes_keep_their_labels(given, options, labels, ordered, adverse):
    survey = outcome(given, **options)
    classes = survey.classes
    assert (" ".join(classes.labels), classes.ordered) == (labels, ordered)
    assert classes.adverse_label == adverse
    if "low" not in labels:
        read = [classes.labels[code].casefold() for code in survey.band[: len(given)]]
        assert read == [str(label).casefold() for label in given]
    was_guessed = "adverse" not in options and "low" not in labels
    assert any(f"taken to be '{adverse}'" in note for note in survey.notes) == was_guessed


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (["bad"], {}, "column 'y': found only one class, 'bad'"),
        ([None, None], {}, "every row is blank"),
        ("ABCDEFGHIJK", {}, "found 11 classes, 'A', 'B', .* 'K'. At most 10"),
        (["Bad", "good", "bad"], {}, "the labels 'Bad', 'bad' differ only in case"),
        ("aAb", {"classes": ["a", "b"]}, "the labels 'A', 'a' differ only in case"),
        ("ab", {"classes": ["a", "A", "b"]}, "classes: the labels 'a', 'A' differ only in case"),
        ("abc", {"classes": ["a", "b"]}, "row 2, column 'y': found 'c', expected one of 'a', 'b'"),
        ("ab", {"classes": ["a", "b", "c"]}, "the class “c” is empty"),
        ("ab", {"classes": ["a", "a", "b"]}, "expected each label once"),
        ("ab", {"classes": "a,b"}, "expected a list of labels"),
        ("ab", {"adverse": "c"}, "adverse: found 'c', expected one of 'a', 'b'"),
        ("ab", {"ordered": "False"}, "ordered: found 'False'"),
        (["paid", "late", "sold"], {"ordered": True}, "order of .* is not known"),
        (["bad", "bad_lower"], {}, "'bad_lower' would share its column"),
    ],
)
def test_bad_classes_are_named(given, options, message):
    with pytest.raises(InputError, match=message):
        outcome(given, **options)


def test_amounts_with_a_sign_are_numbers_and_a_column_of_strays_gets_a_note():
    table = pd.DataFrame(
        {
            "owed": ["$1,200.50", "-$30", None, "7", "$12,000"] * 2,
            "rate": ["12,5 %", "7 %", "0,25 %", "1 %", "2 %"] * 2,
            "whole": ["£4,582", "£912"] * 5,
            "mixed": ["$1", "€1"] * 5,
            "date": [f"May {day}" for day in range(10)],
            "y": [0, 1] * 5,
        }
    )
    survey = read_survey(table, band="y")
    np.testing.assert_array_equal(survey.answers["owed"][:5], [1200.5, -30, np.nan, 7, 12000])
    assert survey.answers["rate"][:3].tolist() == [12.5, 7, 0.25]
    assert survey.answers["whole"][:2].tolist() == [4582, 912]
    assert survey.answers["mixed"][:2].tolist() == ["$1", "€1"]
    assert any("'date' is read as categories" in note for note in survey.notes)


@pytest.mark.parametrize(
    ("separator", "other", "cells", "expected"),
    [
        (";", "1,5", ["1.200 €", "950 €", "12.500 €"], [1200, 950, 12500]),
        (";", "1", ["1.200 €", "950 €", "12.500 €"], [1200, 950, 12500]),
        (";", "1,5", ["1,125 %", "9 %", "12 %"], [1.125, 9, 12]),
        (",", "1.5", ['"₹1,20,000"', "₹950", '"₹2,500"'], [120_000, 950, 2500]),
        (",", "1.5", ["$1.125", "$2.50", "$3"], [1.125, 2.5, 3]),
    ],
)
def test_amounts_follow_the_file_s_decimal_mark(tmp_path, separator, other, cells, expected):
    rows = [("amount", "other", "band"), *zip(cells, [other] * 3, "012", strict=True)]
    (path := tmp_path / "people.csv").write_text("\n".join(map(separator.join, rows)), "utf-8")
    assert read_survey(path, band="band").answers["amount"].tolist() == expected


def test_percentages_among_plain_numbers_get_a_note():
    table = pd.DataFrame({"rate": ["12.5%", "0.13", "9%"], "band": [0, 1, 2]})
    assert any("percent sign" in note for note in read_survey(table, band="band").notes)


def test_the_adverse_class_is_not_the_good_one():
    table = pd.DataFrame({"a": range(40), "y": range(40)})
    survey = read_survey(table, score="y", cuts=[19], naming=Naming(("good", "bad")))
    assert survey.classes.adverse_label == "bad"
    assert any("taken to be 'bad'" in note for note in survey.notes)
    ratings = ["AAA", "AA", "A", "BBB"]
    assert outcome(ratings, classes=ratings).classes.adverse_label == "BBB"
    assert not outcome("LMH").classes.ordered
    with pytest.raises(InputError, match="expected one of 'high', 'medium', 'low'"):
        outcome([0, 1, 2], classes=["high", "medium", "low"])


def test_any_number_of_cuts_makes_classes():
    table = pd.DataFrame({"a": range(40), "y": range(40)})
    for cuts, labels in [([19], ("low", "high")), ([9, 19, 29], ("1", "2", "3", "4"))]:
        survey = read_survey(table, score="y", cuts=cuts)
        assert survey.classes.labels == labels
        assert np.bincount(survey.band).tolist() == [40 // len(labels)] * len(labels)
    with pytest.raises(InputError, match="found 2 labels, 'a', 'b', but the cuts make 3"):
        read_survey(table, score="y", cuts=(9, 19), naming=Naming(("a", "b")))


def test_ranks_take_the_skew_out_and_keep_a_shared_value_apart():
    rng = np.random.default_rng(0)
    owed = np.where(rng.random(5000) < 0.3, 0, rng.lognormal(5, 2, 5000))
    answers = pd.DataFrame({"owed": owed})
    (found,) = Encoder.learn(answers, by_rank=True).encode(answers).T
    scores = stats.norm.ppf(((stats.rankdata(owed) - 0.5) / 5000).clip(0.005, 0.995))
    np.testing.assert_allclose(found, stats.zscore(scores), atol=0.06)


numbers = st.sampled_from([np.nan, -3.0, 0.0, 0.1, 1e6])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(numbers, st.sampled_from(["", "a", "b", "c"])), min_size=2, max_size=12))
def test_encoded_answers_are_centred_and_the_unknown_is_average(rows):
    answers = pd.DataFrame(rows, columns=["number", "word"])
    encoder = Encoder.learn(answers)
    x = encoder.encode(answers)
    np.testing.assert_allclose(x.mean(axis=0), 0, atol=1e-9)
    assert x.var(axis=0).sum() <= 2.25 + 1e-9  # two questions, and a flag for a missing number
    stranger = pd.DataFrame({"number": [answers["number"].mean()], "word": "unseen"})
    assert (np.abs(encoder.encode(stranger)) > 1e-6).sum() <= 1  # that flag


def test_population_matching_labels_the_training_share_low():
    p = np.array([[0.1, 0.2, 0.7], [0.4, 0.5, 0.1], [0.2, 0.5, 0.3], [0.3, 0.3, 0.4]])
    assert label(p, "largest", 0, 0.5).tolist() == [2, 1, 1, 2]
    assert label(p, "population", 0, 0.5).tolist() == [2, 0, 1, 0]
    assert label(p, "population", 2, 0.25).tolist() == [2, 1, 1, 0]


def test_ties_are_not_settled_by_the_order_of_rows():
    low = label(np.full((1000, 3), 1 / 3), "population", 0, 0.5) == 0
    assert low.sum() == 500
    assert 200 < low[:500].sum() < 300


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.tuples(numbers, st.sampled_from(["", "a", "b", "c"])), min_size=2, max_size=12))
def test_the_migration_gives_the_standardising_encoder(rows):
    answers = pd.DataFrame(rows, columns=["number", "word"])
    survey = Survey(answers, None, None, None, None, "", (), False, {})
    idata = xr.DataTree.from_dict({"encoder": _credit_encoder_of_1(store_survey(survey))})
    expected = Encoder.learn(answers).encode(answers)
    np.testing.assert_allclose(stored_encoder(idata).encode(answers), expected, atol=1e-12)
