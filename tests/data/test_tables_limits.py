"""Files that are small on disk and huge once read are refused before the memory is spent."""

import gzip
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from forerun.data import files
from forerun.data.errors import InputError
from forerun.data.tables import grid, read_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table"


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 2**20)
    monkeypatch.setattr(grid, "MAX_CELLS", 1_000)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_small_file_takes_little_memory(path, pack):
    path.write_bytes(pack(b"a,b\n1,2\n"))
    tracemalloc.start()
    try:
        read_table(path)
        assert tracemalloc.get_traced_memory()[1] < files.MAX_BYTES / 4
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("low_limits")
class TestPastTheLimits:
    def test_one_long_row(self, path):
        path.write_text("a,b\n1,2\n" + "," * 2_000)
        with pytest.raises(InputError, match="limit of 1,000 cells"):
            read_table(path)

    def test_parquet_whose_rows_share_a_long_text(self, path):
        pd.DataFrame({"a": ["x" * 30_000] * 100}).to_parquet(path)
        with pytest.raises(InputError, match="limit of 1 MiB"):
            read_table(path)

    def test_parquet_with_a_long_list_in_a_cell(self, path):
        pq.write_table(pa.table({"a": [[0] * 2_000]}), path)
        with pytest.raises(InputError, match="limit of 1,000 cells"):
            read_table(path)

    def test_workbook_whose_cells_share_a_long_text(self, path):
        cells = "".join(f'<c r="A{n}" t="s"><v>1</v></c>' for n in range(1, 101))
        with zipfile.ZipFile(path, "w") as book:
            book.writestr("xl/workbook.xml", "")
            book.writestr("xl/worksheets/sheet1.xml", cells)
            book.writestr("xl/sharedStrings.xml", f"<sst><si/><si><t>{'x' * 30_000}</t></si></sst>")
        with pytest.raises(InputError, match="limit of 1 MiB"):
            read_table(path)

    def test_workbook_of_several_large_sheets(self, path):
        book = openpyxl.Workbook()
        for title in "ab":
            book.create_sheet(title)["B300"] = 1
        book.save(path)
        with pytest.raises(InputError, match="limit of 1,000 cells"):
            read_table(path)


def test_the_empty_rows_above_a_stray_cell_are_never_looked_at(path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["A2"], book.active["A20000"] = "x", 1, 2
    book.save(path)
    table = read_table(path)
    assert (table.notes, table.place(1)[-9:]) == ((), "row 20000")


def test_lack_of_memory_is_not_called_damage(path, monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    pd.DataFrame({"a": [1]}).to_parquet(path)
    monkeypatch.setattr(pq.ParquetFile, "read", exhausted)
    with pytest.raises(MemoryError):
        read_table(path)
