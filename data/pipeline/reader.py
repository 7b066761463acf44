"""From the traces of one pipeline to its tasks, their dependencies and its clusters."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Ints
from forerun.data.errors import InputError, counted, first_few, inform, quoted
from forerun.data.files import Location
from forerun.data.pipeline import occupancy
from forerun.data.pipeline.dag import read_dag
from forerun.data.pipeline.dependencies import AS_A_WHOLE, infer_dependencies
from forerun.data.pipeline.trace import Trace, read_trace
from forerun.data.quantities import as_bytes
from forerun.data.tables import Source

type Traces = Source | Iterable[Source]
type MachineCounts = int | Sequence[int] | None

MAX_MACHINES, MAX_CORES = 10_000, 4_096
MIN_SHARED_WORK = 0.5  # of a trace's, in processes that the template has too
MIN_TASKS_FOR_HOST = 1.5  # on average, for host names to be those of machines
MIN_SAMPLES_AT_END = 0.9  # the share that reach the last process of a whole run
MAX_HANDOVER = 60.0  # seconds. A longer one is a wait for enough room on a single node
UNKNOWN_SIZE = (
    "Few tasks waited for room, so the machines may be larger than was inferred, and forecasts "
    "too long. Fit with --cores and --memory"
)


@dataclass(frozen=True)
class Pipeline:
    """The first trace is the *template*, whose tasks a forecast replays.

    processes: their names, which the frames give by position.
    traces: `name`, `machines` (NaN if unknown), a node's `cores` and `memory` (0 if no task asked
        for any), whether that `is_size_known`, the
        `queue_size`, `seconds` (NaN without times), and a `defect` or "".
    tasks: those of each trace in turn, in order of submission. A task's last attempt gives its
        `seconds`, `peak`, requests and the other columns of `Trace.attempts`, and also:
        hold: the seconds for which it held its resources, or NaN if it was cut short.
        retries, wasted: the number of its earlier attempts, and their seconds.
        finished, cached, out_of_memory, out_of_time: how it ended.
        implied_cpus: those that it is packed by, if the trace has no `cpus`.
        load: the mean number of tasks that ran while it did.
        delay: from its inputs being ready until it started, if it did not wait for room.
        handover: from room being made until it started, if it did.
        sample: its number, or -1 for a task that the samples share.
        twin: the same task in the template, or -1.
    edges: pairs of tasks, of which the second waited for the first.
    links: for each `trace`, how the process `after` waits for `before`, as a `kind`.
    """

    processes: tuple[str, ...]
    traces: pd.DataFrame
    tasks: pd.DataFrame
    edges: Ints
    links: pd.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def has_times(self) -> bool:
        return bool(self.traces["seconds"].notna()[0])

    @property
    def template(self) -> pd.DataFrame:
        return self.tasks[self.tasks["trace"] == 0]

    @property
    def samples(self) -> int:
        return int(self.template["sample"].max()) + 1


def read_pipeline(
    traces: Traces,
    machines: MachineCounts = None,
    dag: Location | None = None,
    cores: int | None = None,
    memory: float | str | None = None,
) -> Pipeline:
    """`machines` are those of each trace, and `cores` and `memory` those of one machine."""
    is_one = isinstance(traces, str | os.PathLike | pd.DataFrame) or not isinstance(
        traces, Iterable
    )
    sources: list[Any] = [traces] if is_one else list(traces)  # type: ignore[arg-type]
    if not sources:
        raise InputError("traces: found none, expected at least one Nextflow trace.")
    read = [read_trace(source) for source in sources]
    counts, frames = _machine_counts(read, machines), [_tasks(trace) for trace in read]
    # The template is the fullest trace and, among equals, the least cached and the largest.
    rank = [
        (
            _is_timed(tasks),
            round(np.log(tasks["finished"].sum()), 1),
            -round(tasks["cached"].mean(), 1),
            np.nan_to_num(count),
        )
        for tasks, count in zip(frames, counts, strict=True)
    ]
    order = sorted(range(len(read)), key=rank.__getitem__, reverse=True)
    _check_one_pipeline([read[i] for i in order])
    names = list(dict.fromkeys(name for i in order for name in frames[i]["process"]))
    feeders = None if dag is None else read_dag(dag, names)

    rows, edges, links, first = [], [np.empty((0, 2), np.int64)], [], 0
    for number, i in enumerate(order):
        about, found_edges, found_links = _analyse(read[i], frames[i], counts[i], cores, feeders)
        frames[i] = frames[i].assign(trace=number, twin=_twins(frames[i], frames[order[0]]))
        rows.append(about | {"defect": _defect(read[i], frames[i])})
        edges.append(found_edges + first)
        links.append(found_links.assign(trace=number))
        first += len(frames[i])
    code = {name: position for position, name in enumerate(names)}
    tasks, linked = pd.concat([frames[i] for i in order], ignore_index=True), pd.concat(links)
    table = _with_node_size(pd.DataFrame(rows), tasks, cores, memory)
    notes = [note for trace in read for note in trace.notes]
    if table["seconds"].notna()[0]:
        notes += _forecast_notes(table, frames[order[0]], names)
    return Pipeline(
        tuple(names),
        table,
        tasks.assign(process=tasks["process"].map(code)).drop(columns=["tag", "host"]),
        np.concatenate(edges),
        linked.assign(**{end: linked[end].map(code).astype(int) for end in ("before", "after")}),
        tuple(dict.fromkeys(notes)),
    )


def _forecast_notes(traces: pd.DataFrame, template: pd.DataFrame, names: list[str]) -> list[str]:
    """What forecasts assume. How the samples were counted is said too, though it is no warning."""
    name, notes = traces["name"][0], []
    if len(sampled := template[template["sample"] >= 0]):
        samples = counted(sampled["sample"].nunique(), "sample")
        inform(f"Found {samples}, counted at {quoted(sampled['process'].iloc[0])}.")
    if traces["machines"].isna().any():
        notes.append(
            "The number of machines is unknown, so the cluster is taken as one pool. To forecast "
            "other sizes, give --machines."
        )
    if not traces["is_size_known"][0]:
        notes.append(UNKNOWN_SIZE + ".")
    if cached := int(template["cached"].sum()):
        notes.append(f"{name} has {counted(cached, 'cached task')}. Forecasts run them all again.")
    if lacking := [quoted(n) for n in names[template["process"].nunique() :]]:
        notes.append(f"Forecasts replay {name}, which lacks {first_few(lacking)}.")
    return notes


def _machine_counts(traces: Sequence[Trace], machines: MachineCounts) -> list[float]:
    if machines is None:
        # On Kubernetes, each task has a host name of its own.
        hosts = (t.attempts["host"].replace("", None).value_counts() for t in traces)
        return [len(tasks) if tasks.mean() >= MIN_TASKS_FOR_HOST else np.nan for tasks in hosts]
    counts = list(machines) if isinstance(machines, Iterable) else [machines] * len(traces)
    for count in counts:
        if not isinstance(count, Integral) or not 1 <= int(count) <= MAX_MACHINES:
            raise InputError(
                f"machines: found {count!r}, expected a whole number from 1 to {MAX_MACHINES:,}."
            )
    if len(counts) != len(traces):
        raise InputError(
            f"machines: found {counted(len(counts), 'number')} for "
            f"{counted(len(traces), 'trace')}. Give one for each, in the same order."
        )
    return list(map(float, counts))


def _check_one_pipeline(traces: Sequence[Trace]) -> None:
    template = set(traces[0].attempts["process"])
    for trace in traces[1:]:
        other = set(trace.attempts["process"])
        work = trace.attempts["seconds"].fillna(1)
        if work[trace.attempts["process"].isin(template)].sum() < MIN_SHARED_WORK * work.sum():
            lacking = first_few([quoted(name) for name in sorted(other - template)])
            raise InputError(
                f"{trace.name} and {traces[0].name} are traces of different pipelines: only the "
                f"first has {lacking}. Fit each pipeline by itself."
            )


def _tasks(trace: Trace) -> pd.DataFrame:
    """One row for each task, in order of first submission."""
    attempts = trace.attempts
    held = (attempts["end"] - attempts["start"]).fillna(attempts["seconds"])
    attempts = attempts.assign(hold=np.fmax(held, attempts["seconds"]))
    by_task = attempts.groupby("task")
    last = attempts.drop_duplicates("task", keep="last").set_index("task")
    tasks = last.assign(
        submit=by_task["submit"].min(),
        hold=last["hold"].where(last["status"] != "aborted"),
        retries=by_task.size() - 1,
        wasted=by_task["hold"].sum() - last["hold"].fillna(0),
        finished=last["status"].isin(["completed", "cached"]),
        cached=last["status"] == "cached",
        out_of_memory=last["killed_for"] == "memory",
        out_of_time=last["killed_for"] == "time",
    )
    tasks = tasks.sort_values(["submit", "task_id"], kind="stable", ignore_index=True)
    return tasks.drop(columns=["task_id", "status", "killed_for"])


def _is_timed(tasks: pd.DataFrame) -> bool:
    ran = tasks[tasks["finished"] & ~tasks["cached"]]
    return bool(ran[["submit", "start", "end"]].notna().all(axis="columns").mean() > 0.9)


def with_default_requests(tasks: pd.DataFrame) -> pd.DataFrame:
    return tasks.fillna({"cpus": tasks["implied_cpus"], "memory": 0})


def _defect(trace: Trace, tasks: pd.DataFrame) -> str:
    """What shows that a run did not go to its end. Nextflow writes a task's row when it ends."""
    if aborted := int((trace.attempts["status"] == "aborted").sum()):
        return f"has {counted(aborted, 'task')} that did not end"
    last = tasks[tasks["process"] == tasks["process"].iloc[int(tasks["end"].fillna(0).argmax())]]
    reached, samples = (t["sample"][t["sample"] >= 0].nunique() for t in (last, tasks))
    if 0 < reached < MIN_SAMPLES_AT_END * samples:
        return f"ends in a process that only {reached:,} of {samples:,} samples reached"
    if (~tasks["finished"] & (tasks["end"] >= tasks["submit"].max())).any():
        return "ends with a task that failed"
    return ""


def _analyse(
    trace: Trace,
    tasks: pd.DataFrame,
    machines: float,
    cores: int | None,
    dag: dict[str, set[str]] | None,
) -> tuple[dict[str, Any], Ints, pd.DataFrame]:
    """A trace's row, edges and links. It adds the columns that follow from times to `tasks`."""
    about: dict[str, Any] = {"name": trace.name, "machines": machines}
    about |= {"cores": np.nan, "memory": np.nan, "queue_size": np.inf, "seconds": np.nan}
    about["is_size_known"] = False
    tasks["load"], tasks["sample"], tasks["implied_cpus"] = np.nan, -1, 1.0
    tasks["delay"] = tasks["handover"] = np.nan
    if not _is_timed(tasks):
        return about, np.empty((0, 2), np.int64), pd.DataFrame(columns=["before", "after", "kind"])

    finish, count = tasks["end"].max(), int(np.nan_to_num(machines, nan=1))
    ran = trace.attempts.dropna(subset=["submit", "start", "end"]).assign(implied_cpus=1.0)
    if tasks["cpus"].isna().all():
        implied = occupancy.implied_cpus(ran, cores and cores * count)
        ran["implied_cpus"] = np.minimum(implied, cores or np.inf)
        by_process = ran.groupby("process")["implied_cpus"].first()
        tasks["implied_cpus"] = tasks["process"].map(by_process).fillna(1)
    timed = with_default_requests(tasks).fillna({"submit": finish, "start": finish, "end": finish})
    ran = with_default_requests(ran)
    about["cores"], about["memory"] = occupancy.node_size(ran, count)
    about["queue_size"], about["seconds"] = occupancy.queue_size(ran), finish
    held = occupancy.was_held(timed, about["queue_size"])
    edges, links, tasks["sample"] = infer_dependencies(timed, held, dag)
    tasks["load"] = occupancy.load(timed["start"], timed["end"])

    ready = np.zeros(len(tasks))
    np.maximum.at(ready, edges[:, 1], timed["end"].to_numpy()[edges[:, 0]])
    last_ends = timed.groupby("process")["end"].max()
    for before, after in links[links["kind"] == AS_A_WHOLE][["before", "after"]].to_numpy():
        ready = np.where(timed["process"] == after, np.maximum(ready, last_ends[before]), ready)
    room, is_clear = occupancy.room_times(timed), ~tasks["cached"] & (tasks["retries"] == 0)
    if occupancy.waits_are_for_room(ran):
        about["is_size_known"] = occupancy.was_full(timed, held)
    else:
        room[:] = -np.inf
        if np.isnan(machines):  # a large shared cluster, where only the waits hold a run up
            about["memory"] *= max(1, MAX_CORES / about["cores"])
            about["cores"], about["is_size_known"] = max(MAX_CORES, about["cores"]), True
    wait = (tasks["start"] - np.maximum(ready, room)).clip(lower=0).where(is_clear)
    tasks["handover"] = wait.where((room > ready) & (wait <= MAX_HANDOVER))
    tasks["delay"] = wait.where((room <= ready) & ~held)
    return about, edges, links


def _twins(tasks: pd.DataFrame, template: pd.DataFrame) -> Ints:
    """Tasks match by process and tag. If several share those, they match in order of length."""

    def keys(frame: pd.DataFrame) -> pd.MultiIndex:
        alike = frame["hold"].fillna(np.inf).groupby([frame["process"], frame["tag"]])
        parts = [frame["process"], frame["tag"], alike.transform("size"), alike.rank("first")]
        return pd.MultiIndex.from_arrays(parts)

    return np.asarray(keys(template).get_indexer(keys(tasks)), np.int64)


def node_memory(given: float | str) -> float:
    """Bytes, or a size such as "64GB". As in Nextflow, its prefix is a power of 1,024."""
    if isinstance(given, str):
        given = re.sub(r"(?i)[. ]*([kmgt])b?$", r"\1iB", given.strip())
    return as_bytes("memory", given)


def _with_node_size(
    traces: pd.DataFrame, tasks: pd.DataFrame, cores: int | None, memory: float | str | None
) -> pd.DataFrame:
    """All counted machines are of one kind: as given, or the largest that any trace needed."""
    if cores is not None and (not isinstance(cores, Integral) or not 1 <= cores <= MAX_CORES):
        raise InputError(
            f"cores: found {cores!r}, expected a whole number from 1 to {MAX_CORES:,}."
        )
    given = {"cores": cores, "memory": None if memory is None else node_memory(memory)}
    is_counted = traces["machines"].notna()
    for (name, size), request in zip(given.items(), ["cpus", "memory"], strict=True):
        if size is not None and not is_counted.all():
            raise InputError(f"{name}: this is the size of one machine, so give machines too.")
        if size is not None and size < tasks[request].max():
            unit, word = (2**30, " GiB") if name == "memory" else (1, "")
            found, asked = (f"{amount / unit:.4g}{word}" for amount in (size, tasks[request].max()))
            raise InputError(f"{name}: found {found}, but a task asked for {asked}.")
        traces.loc[is_counted, name] = size or traces[name][is_counted].max()
    is_given = cores is not None and (memory is not None or tasks["memory"].isna().all())
    known = traces["is_size_known"]
    traces["is_size_known"] = known | (is_counted & (is_given or bool(known[is_counted].any())))
    return traces
