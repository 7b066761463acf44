"""Slurm's accounting, as sacct prints it: a row for each job, followed by a row for each step."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError, counted, quoted
from forerun.data.quantities import memory_or_nan, read_durations, read_memory
from forerun.data.runs.formats.run_table import RunTable
from forerun.data.tables import Table, column_key
from forerun.data.tables.cells import TEXT, matches
from forerun.data.tables.grid import Grid, check_shape, tidy

# The fields of `sacct --helpformat`. In columns of fixed width, a long name loses its end.
_FIELD = re.compile(
    r"account|(admin|system)?comment|(alloc|req|n)(cpus|nodes)|(alloc|req)(tres|gres)|associd"
    r"|(ave|max|min)(cpu|disk|pages|rss|vmsize)[a-z]*|blockid|cluster|constraints|consumedenergy"
    r"(raw)?|container|cputime(raw)?|dbindex|(derived)?exitcode|elapsed(raw)?|eligible|end|extra"
    r"|failednode|flags|[gu]id|group|jobid(raw)?|jobname|layout|licenses|mcslabel|nodelist|ntasks"
    r"|partition|planned(cpu|cpuraw)?|priority|qos(raw|req)?|reason|reqcpufreq[a-z]*|reqmem"
    r"|(req)?reservation(id)?|reserved|resvcpu(raw)?|restarts|segmentsize|sluid|start|state"
    r"|std(err|in|out)|submit(line)?|suspended|(system|total|user)cpu|timelimit[a-z]*"
    r"|tresusage[a-z]*|user|wckey(id)?|workdir"
)
# No other kind of table is likely to have one of these.
_DISTINCTIVE = ("JobID", "JobIDRaw", "JobName", "NCPUS", "AllocCPUS", "NNodes", "ElapsedRaw")
# Of each list, the first that the table has is a setting.
_CPUS, _NODES = ("NCPUS", "AllocCPUS", "ReqCPUS"), ("NNodes", "AllocNodes", "ReqNodes")
_NAMES = ("JobName", "Partition", "Cluster")
_SETTINGS = (_CPUS, _NODES, *((name,) for name in _NAMES))
_PEAKS = ("MaxRSS", "AveRSS", "MaxVMSize", "AveVMSize")
_ONLY_ON_JOBS = ("Partition", "User", "Group", "Timelimit", "TimelimitRaw", "QOS")
_ONLY_ON_STEPS = ("NTasks", *_PEAKS)
_FREE_TEXT = ("jobname", "submitline", "comment", "constraints", "workdir")
_OUT_OF_MEMORY = "OUT_OF_ME.*|OOM"
_JOB_ROW = re.compile(
    r"^ *[0-9][0-9_+]*(\.\w+)?[| ]|\b(COMPLETED|FAILED|TIMEOUT|CANCELLED|RUNNING|PENDING|OUT_OF_ME)"
)
_CLOCK = re.compile(r"[0-9]{2}:[0-9]{2}")
_HEADER = re.compile(r"\s*([A-Za-z]+)([^\w\n]+)(?:[A-Za-z]+\2)*[A-Za-z]*\n")


def recognises(table: Table) -> bool:
    fields = [name for name in table.frame if _FIELD.fullmatch(column_key(name))]
    has_time = table.find("Elapsed") or table.find("ElapsedRaw")
    return any(map(table.find, _DISTINCTIVE)) and len(fields) >= (3 if has_time else 4)


def with_field_names(table: Table) -> Table:
    """Job steps show a table to be sacct's, even if its headers now read "Job ID" and so on."""
    if (
        not table.find("job_id")
        or not matches(table.raw("job_id"), r"[0-9_+]+\.(batch|extern)").any()
    ):
        return table
    joined = {name: re.sub(r"[\W_]", "", name) for name in map(str, table.frame)}
    return table.renamed({old: new for old, new in joined.items() if _FIELD.fullmatch(new.lower())})


def check_header(text: str, name: str) -> None:
    """Refuse the output of -n, whose first job would be taken for the names of the columns."""
    lines = [line for line in text[:10_000].split("\n") if line.strip()][:5]
    if lines and all(_JOB_ROW.search(line) and _CLOCK.search(line) for line in lines):
        raise InputError(
            f"{name}: the header is missing, so the columns have no names; "
            "if this is sacct's output, run it again without -n or --noheader"
        )


def split_parsable(text: str, name: str) -> Table | None:
    """The output of -P or -p, which has any delimiter and no quoting, or None for other text.

    Commas, semicolons and tabs are left to the CSV reader, since a spreadsheet may have saved them.
    """
    found = _HEADER.match(text[:10_000])
    if not found or found[2].strip(" ") in ("", ",", ";", "\t"):
        return None
    delimiter, first = found[2], found[0].count("\n")
    header = found[0].strip("\n").split(delimiter)
    if sum(bool(_FIELD.fullmatch(column_key(field))) for field in header) < 3:
        return None
    check_shape(name, text.count("\n"), len(header))
    free = [position for position, field in enumerate(header) if column_key(field) in _FREE_TEXT]
    rows = {}
    for number, line in enumerate(text[found.end() :].split("\n"), start=first + 1):
        if not line.strip() or line.startswith("# "):
            continue
        cells = line.split(delimiter)
        if (extra := len(cells) - len(header)) > 0 and len(free) == 1:
            spilt = slice(free[0], free[0] + extra + 1)
            cells[spilt] = [delimiter.join(cells[spilt])]
        if len(cells) != len(header):
            raise InputError(
                f"{name}, line {number}: found {counted(len(cells), 'cell')}, expected "
                f"{len(header)} as in the header; if a field contains {delimiter!r} or a line "
                "break, leave it out of sacct's --format or choose another --delimiter"
            )
        rows[number] = cells
    frame = pd.DataFrame(list(rows.values()), list(rows), range(len(header)), dtype=TEXT)
    return tidy(Grid(name, header, frame, f"{name}, line", f"{name}, line {first}"))


def from_table(table: Table) -> RunTable:
    """One row for each job, with what only its steps record."""
    job, is_step, notes = _jobs(table)
    leaders, skipped = _usable(table, np.flatnonzero(job == np.arange(len(job))))
    notes += skipped

    def per_job(values: Floats, how: str, rows: Bools | None = None) -> Floats:
        kept = pd.Series(values if rows is None else np.where(rows, values, np.nan))
        folded = kept.groupby(job).agg(how).where(kept.groupby(job).count() > 0)
        return folded.reindex(leaders).to_numpy(float)

    # The components of a heterogeneous job run side by side, so their resources add up.
    columns: dict[str, Any] = {}
    for name in filter(table.find, (*_CPUS, *_NODES)):
        columns[name] = per_job(_counts(table, name), "sum", ~is_step)
    if table.find("NTasks"):
        columns["NTasks"] = per_job(_counts(table, "NTasks"), "max")
    tasks, faults = _tasks_on_a_node(table), {}
    measured = np.zeros(len(job), bool)
    for name in filter(None, map(table.find, _PEAKS)):
        try:
            peaks = read_memory(table, name)
        except InputError as error:
            peaks, faults[name] = memory_or_nan(table, name), error
        measured |= peaks > 0
        columns[name] = per_job(peaks * np.fmax(tasks, 1), "max")
    if tres := _first(table, "AllocTRES", "ReqTRES"):
        trackable = table.raw(tres)
        gpus = trackable.str.extract("gres/gpu=([0-9]{1,9})")[0].to_numpy(float)
        if not np.isnan(gpus).all() and not trackable.str.endswith("+").any():
            columns["gpus"] = per_job(np.nan_to_num(gpus), "sum", ~is_step)
    if table.find("State"):
        states = table.raw("State").str.upper()
        # A script may go on, and even succeed, after one of its steps was killed.
        killed = matches(states, _OUT_OF_MEMORY) & ~matches(_ids(table), r".*\.ex.*")
        ended = matches(states, "COMPLETED|CD|FAILED|F")[leaders]
        killed = ended & (per_job(killed.astype(float), "max") > 0)
        columns["State"] = np.where(killed, "OUT_OF_MEMORY", states.to_numpy(object)[leaders])
    else:
        notes.append(
            "There is no State, so a job that did not finish may be taken for one that did."
        )

    jobs = table.take(leaders, columns)
    requests = _requests(jobs)
    jobs = jobs.take(np.arange(len(leaders)), requests)
    settings = list(filter(None, (_first(jobs, *names) for names in _SETTINGS)))
    notes += [
        f"sacct cut some values of {quoted(name)} short, so different ones may look alike. "
        "Use sacct -P."
        for name in settings
        if matches(jobs.raw(name), r".{7,}\+").any()
    ]
    units = {"ElapsedRaw": "s", "CPUTimeRAW": "s", **dict.fromkeys(_PEAKS, "bytes")}
    units = {str(jobs.find(name)): unit for name, unit in units.items() if jobs.find(name)}
    several = per_job(tasks, "max", measured) > 1
    untold = per_job(np.isnan(tasks).astype(float), "max", measured) > 0
    if _first(jobs, *_CPUS):
        untold &= _column(jobs, _CPUS) > 1
    return RunTable(
        replace(jobs, notes=(*jobs.notes, *notes), units={**units, **jobs.units}),
        "sacct",
        time=_first(jobs, "Elapsed", "ElapsedRaw"),
        time_aliases=("elapsed", "elapsedraw"),
        date=_first(jobs, "Start", "Submit", "End"),
        memory=jobs.find("MaxRSS"),
        not_settings=tuple(
            name
            for name in map(str, jobs.frame)
            if _FIELD.fullmatch(column_key(name)) and name not in settings
        ),
        categories=tuple(filter(None, map(jobs.find, _NAMES))),
        memory_limit=requests.get("ReqMem"),
        memory_notes=_memory_notes(int(several.sum()), int(untold.sum())),
        faults=faults,
    )


def _usable(table: Table, jobs: Ints) -> tuple[Ints, list[str]]:
    """These rows without the jobs that are listed again or have no time, and notes on those."""
    listed, notes = table.take(jobs, {}), []
    # Identifiers are used again after a requeue, after they wrap around, and on other clusters.
    fields = ("JobID", "JobIDRaw", "Cluster", "Start", "Elapsed", "ElapsedRaw", "State")
    keys = pd.DataFrame({name: listed.raw(name) for name in fields if listed.find(name)})
    # Identifiers that are cut short may belong to different tasks of an array.
    repeated = ~matches(_ids(listed), r"|.*\+")
    if repeated.any():
        repeated &= keys.duplicated(keep="last").to_numpy(bool)
    if count := int(repeated.sum()):
        notes.append(f"skipped {counted(count, 'repeat')} of jobs that are listed more than once")
    invalid = np.zeros(len(jobs), bool)
    if listed.find("Elapsed"):  # sacct writes this where a clock was set back during the job.
        invalid = matches(listed.raw("Elapsed"), "INVALID") & ~repeated
    if listed.find("State"):  # The other endings need no time.
        invalid &= matches(listed.raw("State").str.upper(), "COMPLETED|CD|TIMEOUT|TO")
    if (invalid | repeated).all():
        raise listed.reject(int(invalid.argmax()), "Elapsed", "a time for at least one job")
    if count := int(invalid.sum()):
        notes.append(f"skipped {counted(count, 'job')} whose Elapsed is INVALID")
    return jobs[~(repeated | invalid)], notes


def _tasks_on_a_node(table: Table) -> Floats:
    """For each row, the tasks on its fullest node if they are spread evenly, or else NaN."""
    unknown = np.full(len(table.frame), np.nan)
    tasks = _counts(table, "NTasks") if table.find("NTasks") else unknown
    name = _first(table, *_NODES)
    nodes = _counts(table, name) if name else unknown
    if table.find("AllocTRES"):
        listed = table.raw("AllocTRES").str.extract(r"\bnode=([0-9]{1,9})(?:,|$)")[0]
        nodes = np.where(np.isnan(nodes), listed.to_numpy(float), nodes)
    if table.find("NodeList"):
        nodes = np.where(np.isnan(nodes) & matches(table.raw("NodeList"), r"[\w.-]+"), 1, nodes)
    # A job's script is a single task, whatever it starts.
    single = (tasks == 1) | (np.isnan(tasks) & matches(_ids(table), r".*\.(batch|extern)"))
    return np.where(single, 1, np.ceil(tasks / np.maximum(nodes, 1)))


def _memory_notes(several: int, untold: int) -> tuple[str, ...]:
    notes = []
    if several:
        notes.append(
            f"sacct gives the peak memory of one task. For {counted(several, 'job')} with several "
            "tasks on a node, it is multiplied by their number to give the peak for a node."
        )
    if untold:
        notes.append(
            f"sacct gives the peak memory of one task, and for {counted(untold, 'job')} the file "
            "does not tell how many tasks shared a node. A request for a node may be far too "
            "small. Add NTasks and NNodes to sacct's --format."
        )
    return tuple(notes)


def _first(table: Table, *names: str) -> str | None:
    return next(filter(None, map(table.find, names)), None)


def _column(table: Table, names: Sequence[str]) -> Floats:
    """The first of these counts that the table has, and 1 where it is unknown."""
    name = _first(table, *names)
    return np.fmax(table.numbers_or_nan(name), 1) if name else np.ones(len(table.frame))


def _ids(table: Table) -> pd.Series:
    name = _first(table, "JobID", "JobIDRaw")
    return table.raw(name) if name else pd.Series([""] * len(table.frame), dtype=TEXT)


def _jobs(table: Table) -> tuple[Ints, Bools, list[str]]:
    """Each row's job, as the position of the job's own row or -1, and which rows are steps."""
    ids, rows = _ids(table), np.arange(len(table.frame))
    is_step = _steps(table, ids)
    if is_step.all():
        return rows, ~is_step, ["There are only job steps, so each is taken as a run."]
    # sacct prints steps under their job, which also settles identifiers that repeat or are cut.
    job = np.maximum.accumulate(np.where(is_step, -1, rows))
    names = ids.str.replace(r"\..*", "", regex=True).to_numpy(object)
    moved = is_step & matches(ids, r".*\..*") & ((job < 0) | (names[job] != names))
    if moved.any():
        position = dict(zip(names[~is_step], rows[~is_step], strict=True))
        job[moved] = [position.get(name, -1) for name in names[moved]]
    components = np.flatnonzero(matches(ids, r"[0-9]+\+[0-9]+"))
    leader, first = rows.copy(), {}
    for row in components:
        whole, offset = names[row].split("+")
        if offset == "0" or whole not in first:
            first[whole] = row
        leader[row] = first[whole]
    notes = []
    if folded := int((is_step & (job >= 0)).sum()):
        notes.append(f"folded {counted(folded, 'job step')} into the jobs")
    if orphans := int((job < 0).sum()):
        notes.append(f"skipped {counted(orphans, 'job step')} without a job")
    return np.where(job < 0, -1, leader[job]), is_step, notes


def _steps(table: Table, ids: pd.Series) -> Bools:
    """A step has a dot in its identifier. Where that is missing or cut, other fields must tell."""
    is_step = matches(ids, r".*\..*")
    name = _first(table, "JobID", "JobIDRaw")
    if name and table.frame[name].dtype.kind == "f":  # As a number, step 4.0 is the same as job 4.
        is_step |= ids.eq(ids.shift()).to_numpy(bool)
    unclear = ~is_step & matches(ids, r"|.*\+")
    if not unclear.any():
        return is_step
    for names, blank_on_steps in ((_ONLY_ON_JOBS, True), (_ONLY_ON_STEPS, False)):
        for column in filter(table.find, names):
            blank = matches(table.raw(column), "")
            if not blank.all() and (blank_on_steps or blank.any()):
                return is_step | (unclear & (blank if blank_on_steps else ~blank))
    if table.find("JobName"):
        return is_step | (unclear & matches(table.raw("JobName"), "batch|extern|interacti.*"))
    if name and (cut := unclear & ~matches(ids, r"|.*\[.*")).any():
        accepted = "a whole identifier, to tell jobs from their steps: use sacct -P, or JobID%30"
        raise table.reject(int(cut.argmax()), name, accepted)
    return is_step


def _counts(table: Table, name: str) -> Floats:
    """sacct shortens 1,024 to 1K, and writes a range for a request that is still open."""
    counts = np.round(memory_or_nan(table, name))
    unread = np.isnan(counts) & ~matches(table.raw(name), r"|[0-9.K]+-[0-9.K]+")
    if unread.any():
        raise table.reject(int(unread.argmax()), name, "a count, such as 16 or 1K")
    return counts


def _requests(jobs: Table) -> dict[str, Floats]:
    """`ReqMem` as bytes for each node, and `Timelimit` as seconds, with NaN for no limit."""
    requests, rows = {}, np.arange(len(jobs.frame))
    if jobs.find("ReqMem"):
        # Up to Slurm 20.11 it ends in c for each CPU or n for each node. Later it is the job's.
        text = jobs.raw("ReqMem")
        sizes = text.str.rstrip("cn?").str.replace(r"([0-9])$", r"\1M", regex=True)
        amount = memory_or_nan(jobs.take(rows, {"ReqMem": sizes.to_numpy(object)}), "ReqMem")
        amount *= np.where(matches(text, ".*c"), _column(jobs, _CPUS), 1)
        amount /= np.where(matches(text, ".*n"), 1, _column(jobs, _NODES))
        requests["ReqMem"] = np.where(amount > 0, amount, np.nan)
    if jobs.find("Timelimit"):
        text = jobs.raw("Timelimit")
        limits = text.where(matches(text, "[-0-9:]*[0-9]"), "").to_numpy(object)
        limited = jobs.take(rows, {"Timelimit": limits})
        requests["Timelimit"] = read_durations(limited, "Timelimit", blank=True)
    return requests
