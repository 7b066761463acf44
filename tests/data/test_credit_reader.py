import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forerun import InputError
from forerun.data.credit.reader import read_survey
from forerun.inference.credit.forecast import label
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
        ({"score": "score", "cuts": (620,)}, "expected two numbers"),
        ({"score": "score", "cuts": (100, 620)}, "low band is empty with cuts 100 and 620"),
        ({"band": "score"}, "column 'score': found '500', expected 0, 1 or 2"),
        ({"band": "bnad"}, "missing column 'bnad'"),
        ({"score": "score", "ignore": ["thrift", "home"]}, "nothing can be learned"),
        ({}, "either a band column, or a score"),
    ],
)
def test_bad_input_names_its_cause(table, options, message):
    with pytest.raises(InputError, match=message):
        read_survey(table, **options)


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
    assert label(p, "largest", 0.5).tolist() == [2, 1, 1, 2]
    assert label(p, "population", 0.5).tolist() == [2, 0, 1, 0]


def test_ties_are_not_settled_by_the_order_of_rows():
    low = label(np.full((1000, 3), 1 / 3), "population", 0.5) == 0
    assert low.sum() == 500
    assert 200 < low[:500].sum() < 300
