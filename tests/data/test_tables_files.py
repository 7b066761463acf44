"""Files as people save them give the clean file's values, or one clear error."""

import gzip
import os
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from forerun.data import files
from forerun.data.errors import InputError
from forerun.data.tables import column_key, read_table

CLEAN = "size,kind,seconds\n4608,café,12.546\n512,b,-17.8\n"
FRAME = pd.DataFrame({"size": [4608, 512], "kind": ["café", "b"], "seconds": [12.546, -17.8]})
ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table("t", **options)

    return read


def save_workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("book")
    return book


MESSY = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("4608", "4.608"),
    "thousands spaces": GERMAN.replace("4608", "4\u202f608"),
    "thousands commas": CLEAN.replace("4608", '"4,608"'),
    "sep line": "sep=;\r\n" + GERMAN,
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "bare UTF-16LE": CLEAN.encode("utf-16-le"),
    "bare UTF-16BE": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "CR": CLEAN.replace("\n", "\r"),
    "header spaces": CLEAN.replace("size,kind", " SIZE\u00a0, Kind "),
    "spaces before quotes": CLEAN.replace(",b,", ', "b" , '),
    "titles": "Runs, March\n\nExported:,today\n" + CLEAN,
    "padded title": "Runs;;\n;;\n" + GERMAN,
    "comments": "# one, two, three\n" + CLEAN.replace("\n5", "\n# later\n5"),
    "row commented out": CLEAN + "# 1,c,2.5\n",
    "commented header": "# made by a script\n# " + CLEAN,
    "units": CLEAN.replace("seconds\n", "seconds\nMB,-,[s]\n"),
    "totals": CLEAN + "Total,,-5.254\n,,\n",
    "fence": f"```csv\n{CLEAN}```\n",
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "empty columns": "".join(f",{line.replace(',', ',,')},\n" for line in CLEAN.splitlines()),
    "some trailing separators": CLEAN.replace("546", "546,,"),
    "joined files": CLEAN.replace("\n5", "\n\ufeffSize,kind,seconds\n5"),
    "joined files with titles": "sep=,\nRuns\n\n"
    + CLEAN.replace("\n5", "\nsep=,\nRuns\n\nsize,kind,seconds\n5"),
    "pandas index": FRAME.to_csv(),
    "pandas index twice": FRAME.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "R row names": '"size","kind","seconds"\n"1",4608,"café",12.546\n"2",512,"b",-17.8\n',
    "text marks": CLEAN.replace("4608", '="4608"').replace("512", "'512"),
    "Unicode numerals": CLEAN.replace("-", "−").replace("512", "+５１２"),
    "separate accents": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("kind", MESSY)
def test_messy_file_gives_the_clean_values(read, kind):
    assert_frame_equal(read(MESSY[kind]).frame.rename(columns=column_key), FRAME)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n12,5\n3\n", [12.5, 3]),
        ("x,y\n12.546,1\n", [12.546]),
        ("x;y\n12,546;17,8\n", [12.546]),
        ("x;y\n12.546;17.8\n", [12.546]),
        ("x;y\n12,546;a\n4608;b\n", [12.546, 4608]),
        ('x,y\n"1,234",a\n"1,234,567",b\n', [1234, 1234567]),
        ("x;y\n1.234,5;a\n1.234;b\n", [1234.5, 1234]),
        ("x,y\nNA,a\nn/a,b\nNaN,c\nnull,d\n2,e\n", [np.nan] * 4 + [2]),
        ("x,y\ntotal,1\ntotal,2\n", ["total", "total"]),
        ("x,y\npart,red\ntotal,blue\n", ["part", "total"]),
        ("x\n007\n12\n", ["007", "12"]),
        ("x\n9007199254740993\n", [9007199254740993]),
        ("x\n12345678901234567890123\n", ["12345678901234567890123"]),
        ("x\n192.168.100.101\n", ["192.168.100.101"]),
        ("x,y\nNone,'a'\n#1,b\n", ["None", "#1"]),
        ("Title,,\nx,y,z\n1,,\n2,,\n", [1, 2]),
        ("#,x\n1,5\n", [5]),
        ("Title\nx,2019,2020\na,1,2\n", ["a"]),
        (",x\n0,a\n1,b\n", ["a", "b"]),
    ],
)
def test_values(read, content, expected):
    assert_frame_equal(read(content).frame[["x"]], pd.DataFrame({"x": expected}))


@pytest.mark.parametrize("late", ["7", "007", "0x1F", "1.5", "2,5", "", "NA", "inf", "1e999", " 7"])
@pytest.mark.parametrize("early", ["1", "0.25"])
def test_long_columns_are_read_like_short_ones(read, early, late):
    short, long = (read("x;y\n" + f"{early};a\n" * rows + f"{late};a\n") for rows in (1, 600))
    assert_frame_equal(long.frame.tail(2).reset_index(drop=True), short.frame)


def test_expected_names_find_a_header_under_a_title_as_wide(read):
    assert_frame_equal(read("Runs, March, London\n" + CLEAN, expect=["seconds"]).frame, FRAME)


def test_places_are_true_lines_and_notes_say_what_was_skipped(read):
    table = read('sep=,\nTitle\nSubtitle\n\na,b\n1,"two\nlines"\n\na,b\n3,x\n')
    assert [table.place(0), table.place(1)] == ["t, line 6", "t, line 10"]
    assert table.notes == ("skipped 2 title rows", "skipped 1 repeated header row")
    assert read("a,b\n\n1,2\n", name="jobs").place(0) == "jobs, line 3"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "t: the file is empty"),
        (" \n\n", "t: the file is empty"),
        ("a,b\n", "t, line 1: found a header, but no rows"),
        ("1,2\n3,4\n", "t, line 1: found '1,2', expected a header"),
        ("a b,A-B\n1,2\n", "t, line 1: columns 'a b' and 'A-B' have the same name"),
        ("a,,c\n1,2,3\n", "t, line 1: column 2 has values but no name"),
        ("a,b\n1,2\n3\n", "t, line 3: found 1 cell, expected 2"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "t, line 3: found 3 cells, expected 2"),
        ("a,b\nu,v\nx,y,z\n", "t, line 3: found 3 cells, expected 2"),
        ("a,b\n1,12,5\n2,13,5\n", "t, line 2: found 3 cells, expected 2 .* in quotes"),
        ('a,b\n1,2\n3,"4\n', "t, line 3: a quotation mark is never closed"),
        ("a,b\n1,2\nb,a\n2,1\n", "t, line 3: found the header again in another order"),
        ('a,b\n1,"1,234"\n', "t, line 2, column 'b': found '1,234', .* thousands"),
        ("a;b\n1;5\n2;1.234\n", "t, line 3, column 'b': found '1.234', .* thousands"),
        ("a;b\n3.5;12,546\n", "t, line 2, column 'b': found '12,546'"),
        (bytes(range(256)), "t, line 1: found binary data"),
        (CLEAN.encode("utf-16")[:-1], "t, line 1: found binary data"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "t: damaged gzip"),
        (FRAME.to_parquet()[:-20], "t: damaged Parquet"),
        (b"PK\x03\x04 and no more", "t: damaged xlsx"),
        (b"\xd0\xcf\x11\xe0", "t: found an old"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_file(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("absent.csv", "absent.csv: no such file"),
        (".", "this is a directory"),
        ("x" * 5000, "cannot be read"),
        (3, "found int, expected a path or a DataFrame"),
    ],
    ids=["missing", "directory", "unreadable", "not a path"],
)
def test_bad_source(source, message):
    with pytest.raises(InputError, match=message):
        read_table(source)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_pipe_without_a_writer_does_not_hang(monkeypatch):
    monkeypatch.setattr(files, "PIPE_WAIT", 0.01)
    os.mkfifo("pipe")
    with pytest.raises(InputError, match="empty"):
        read_table("pipe")


def test_size_limits(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    content = b"1\n" * 2**20
    for form in (content, gzip.compress(content, compresslevel=1)):
        with pytest.raises(InputError, match="limit of 1 MiB"):
            read(form)
    with pytest.raises(InputError, match="limit of 2,000 columns"):
        read(",".join(f"c{n}" for n in range(2001)))


def test_parquet(read):
    narrow = FRAME.astype({"size": "int16", "kind": "category", "seconds": "str"})
    for frame in (narrow, FRAME.set_index("size"), FRAME.set_axis([7, 3])):
        table = read(frame.to_parquet())
        assert_frame_equal(table.frame, FRAME)
    assert table.place(1) == "t, row 2"


@pytest.mark.parametrize("expect", [(), ("seconds",)])
def test_workbook_with_empty_and_notes_sheets_first(expect):
    runs = [["Title"], [], *([None, *row] for row in ROWS)]
    save_workbook(Notes=[["Read me"], ["Timed in March"]], Runs=runs)
    table = read_table("book", expect=expect)
    assert_frame_equal(table.frame, FRAME)
    assert table.place(1) == "book, sheet 'Runs', row 5"


def test_numbers_stored_in_a_workbook_are_never_reinterpreted():
    save_workbook(Runs=[["x", "id"], [12.546, "007"], ["17,8", 8]])
    assert read_table("book").frame.to_dict("list") == {"x": [12.546, 17.8], "id": ["007", "8"]}


def test_bad_workbooks():
    save_workbook()
    with pytest.raises(InputError, match="every sheet of the workbook is empty"):
        read_table("book")

    book = save_workbook(Runs=ROWS)
    book["Runs"]["ZZ1000000"] = "stray"
    book.save("book")
    with pytest.raises(InputError, match="limit of 50,000,000 cells"):
        read_table("book")

    with zipfile.ZipFile("book", "w") as archive:
        archive.writestr("runs.csv", CLEAN)
    with pytest.raises(InputError, match="zip archive that is not a workbook"):
        read_table("book")


def test_import_is_light():
    heavy = {"python_calamine", "pyarrow.parquet", "scipy", "pymc"}
    code = f"import sys, forerun.data.tables; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
