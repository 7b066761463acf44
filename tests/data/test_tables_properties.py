"""Properties of the table reader over random dialects and random damage."""

import contextlib
import csv
import gzip
import io

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from forerun.data.errors import InputError
from forerun.data.tables import read_table
from forerun.data.tables.delimited import split_with_arrow, split_with_csv

quick = settings(derandomize=True, max_examples=25, deadline=None, database=None)

FRAME = pd.DataFrame({"size": [4608, 512], "kind": ["a", "b"], "seconds": [12.546, 17.8]})
WORDS = st.text('xé ,;|\t"\n1', max_size=5).map(lambda middle: f"x{middle}y")
ROWS = st.tuples(st.integers(-(10**9), 10**9), WORDS, st.floats(-1e12, 1e12))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table"


@pytest.fixture(scope="module")
def samples():
    book = io.BytesIO()
    FRAME.to_excel(book, engine="openpyxl")
    text = FRAME.to_csv().encode()
    return [text, gzip.compress(text, mtime=0), FRAME.to_parquet(), book.getvalue()]


@quick
@given(
    rows=st.lists(ROWS, max_size=5),
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", "|.", ",,"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "Runs\n\n", "# a; b, c\n"]),
    index=st.booleans(),
    expect=st.sampled_from([(), ("size", "seconds")]),
)
def test_round_trip(path, rows, marks, encoding, line_end, quoting, title, index, expect):
    # The last row shows which mark is the decimal one.
    frame = pd.DataFrame([*rows, (1, "z", 0.5)], columns=["size", "kind", "seconds"])
    written = frame.assign(seconds=[repr(x).replace(".", marks[1]) for x in frame["seconds"]])
    text = title + written.to_csv(sep=marks[0], quoting=quoting, index=index, lineterminator="\n")
    path.write_text(text, encoding=encoding, newline=line_end)
    assert_frame_equal(read_table(path, expect=expect).frame, frame, check_exact=True)


@settings(quick, max_examples=150)
@given(st.lists(st.tuples(*[st.text('a" ,', max_size=3)] * 2), min_size=1, max_size=3))
def test_arrow_splits_cells_as_the_csv_module_does(rows):
    body = "".join(f"{first},{second}\n" for first, second in rows)
    if (cells := split_with_arrow(body, ",", 2, 5)) is not None:
        expected, _ = split_with_csv(body, ",", ["a", "b"], 5, "t")
        assert_frame_equal(cells.map(str.strip), expected.map(str.strip))


def read_or_refuse(path, content):
    path.write_bytes(content)
    with contextlib.suppress(InputError):
        table = read_table(path, expect=["seconds"])
        assert len(table.frame) > 0
        for column in table.frame:
            table.text(column, blank=True)
            table.numbers(column, blank=True)


@settings(quick, max_examples=60)
@given(st.binary(max_size=40) | st.text("a10,;.-e#=' \t\"\n\n", max_size=30).map(str.encode))
def test_any_bytes_are_read_or_refused(path, content):
    read_or_refuse(path, content)


@quick
@given(data=st.data())
def test_damaged_files_are_read_or_refused(path, samples, data):
    content = samples[data.draw(st.integers(0, 3))]
    start = data.draw(st.integers(0, len(content)))
    damage = data.draw(st.binary(min_size=1, max_size=4))
    read_or_refuse(path, content[:start] + damage + content[start + len(damage) :])
