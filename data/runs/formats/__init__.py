"""The files that other tools write about runs: Slurm's sacct, hyperfine and Snakemake."""

import os
from collections.abc import Collection, Sequence

from forerun.data.errors import InputError
from forerun.data.files import Location, decode, is_folder, load, name_of, rereadable
from forerun.data.runs.formats import hyperfine, sacct, snakemake
from forerun.data.runs.formats.run_table import RunTable
from forerun.data.tables import Source, Table, read_table
from forerun.data.tables.grid import check_shape
from forerun.data.tables.parquet import is_parquet_folder
from forerun.data.tables.reader import is_binary

__all__ = ["RunSource", "RunTable", "is_run_folder", "read_run_table"]

#: Snakemake writes a file for each job, so several may be given.
type RunSource = Source | Sequence[Location]


def read_run_table(source: RunSource, expect: Collection[str] = ()) -> RunTable:
    """Any table of runs, with one row for each. `expect` is as for `read_table`."""
    if isinstance(source, Sequence) and not isinstance(source, str):
        if len(source) != 1:
            return snakemake.read_files(source)
        return read_run_table(source[0], expect)
    if isinstance(source, str | os.PathLike):
        if is_folder(source):
            if not is_parquet_folder(source):
                return snakemake.read_folder(source)
        elif found := _read_text(source := rereadable(source)):
            return found
    return _recognised(read_table(source, expect=expect))


def is_run_folder(source: Source) -> bool:
    """Whether this is a folder of Parquet parts or of Snakemake's benchmarks."""
    if not isinstance(source, str | os.PathLike) or not is_folder(source):
        return False
    return is_parquet_folder(source) or snakemake.has_benchmarks(source)


def _read_text(path: Location) -> RunTable | None:
    """The formats that are not ordinary tables, or None for any other file."""
    name = name_of(path)
    if is_binary(content := load(path, name)):
        return None
    check_shape(name, content.count(b"\n"), 1)  # before decoding makes its copies
    text, _ = decode(content, name)
    sacct.check_header(text, name)
    if table := sacct.split_parsable(text, name):
        return sacct.from_table(table)
    if not text.lstrip().startswith(("{", "[{", "[\n")):
        return None
    if '"h:m:s"' in text:
        return snakemake.read_text(text, name)
    if '"results"' in text:
        return hyperfine.read_json(text, name)
    raise InputError(
        f"{name}: found JSON that is neither hyperfine's export nor a Snakemake benchmark; "
        "save the runs as CSV, or for Slurm use sacct -P"
    )


def _recognised(table: Table) -> RunTable:
    table = sacct.with_field_names(table)
    for tool in (sacct, hyperfine, snakemake):
        if tool.recognises(table):
            found: RunTable = tool.from_table(table)
            return found
    return RunTable(table)
