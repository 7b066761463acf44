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
from forerun.data.errors import InputError, counted, first_few, quoted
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
MIN_SHARED_PROCESSES = 0.5  # of those of the smaller of two traces of one pipeline
MAX_HANDOVER = 60.0  # seconds. A longer one is a wait for enough room on a single node


@dataclass(frozen=True)
class Pipeline:
    """The first trace is the *template*, whose tasks a forecast replays.

    processes: their names, which the frames give by position.
    traces: `name`, `machines` (NaN if unknown), a node's `cores` and `memory` (0 if no task asked
        for any), `queue_size`, `seconds` (NaN without times), and a `defect` or "".
    tasks: those of each trace in turn, in order of submission. A task's last attempt gives its
        `seconds`, `peak`, requests and the other columns of `Trace.attempts`, and also:
        hold: the seconds for which it held its resources, or NaN if it was cut short.
        retries, wasted: the number of its earlier attempts, and their seconds.
        finished, cached, out_of_memory, out_of_time: how it ended.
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
    # The template is the fullest trace and, among equals, that of the largest cluster.
    rank = [
        (_is_timed(tasks), round(np.log(tasks["finished"].sum()), 1), np.nan_to_num(count))
        for tasks, count in zip(frames, counts, strict=True)
    ]
    order = sorted(range(len(read)), key=rank.__getitem__, reverse=True)
    _check_one_pipeline([read[i] for i in order])
    names = list(dict.fromkeys(name for i in order for name in frames[i]["process"]))
    feeders = None if dag is None else read_dag(dag, names)

    rows, edges, links, first = [], [np.empty((0, 2), np.int64)], [], 0
    for number, i in enumerate(order):
        about, found_edges, found_links = _analyse(read[i], frames[i], counts[i], feeders)
        frames[i] = frames[i].assign(trace=number, twin=_twins(frames[i], frames[order[0]]))
        rows.append(about)
        edges.append(found_edges + first)
        links.append(found_links.assign(trace=number))
        first += len(frames[i])
    code = {name: position for position, name in enumerate(names)}
    tasks, linked = pd.concat([frames[i] for i in order], ignore_index=True), pd.concat(links)
    table = _with_node_size(pd.DataFrame(rows), tasks, cores, memory)
    notes = [note for trace in read for note in trace.notes]
    if table["machines"].isna().any() and table["seconds"].notna()[0]:
        notes.append(
            "The number of machines is unknown, so the cluster is taken as one pool. To forecast "
            "other sizes, give --machines."
        )
    return Pipeline(
        tuple(names),
        table,
        tasks.assign(process=tasks["process"].map(code)).drop(columns=["tag", "host"]),
        np.concatenate(edges),
        linked.assign(**{end: linked[end].map(code).astype(int) for end in ("before", "after")}),
        tuple(dict.fromkeys(notes)),
    )


def _machine_counts(traces: Sequence[Trace], machines: MachineCounts) -> list[float]:
    if machines is None:
        hosts = (set(trace.attempts["host"]) - {""} for trace in traces)
        return [len(named) or np.nan for named in hosts]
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
        if len(template & other) < MIN_SHARED_PROCESSES * min(len(template), len(other)):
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
    return tasks.fillna({"cpus": 1, "memory": 0})


def _analyse(
    trace: Trace, tasks: pd.DataFrame, machines: float, dag: dict[str, set[str]] | None
) -> tuple[dict[str, Any], Ints, pd.DataFrame]:
    """A trace's row, edges and links. It adds the columns that follow from times to `tasks`."""
    about: dict[str, Any] = {"name": trace.name, "machines": machines, "defect": ""}
    about |= {"cores": np.nan, "memory": np.nan, "queue_size": np.inf, "seconds": np.nan}
    if aborted := int((trace.attempts["status"] == "aborted").sum()):
        about["defect"] = f"has {counted(aborted, 'task')} that did not end"
    tasks["load"], tasks["sample"] = np.nan, -1
    tasks["delay"] = tasks["handover"] = np.nan
    if not _is_timed(tasks):
        return about, np.empty((0, 2), np.int64), pd.DataFrame(columns=["before", "after", "kind"])

    finish = tasks["end"].max()
    timed = with_default_requests(tasks).fillna({"submit": finish, "start": finish, "end": finish})
    ran = with_default_requests(trace.attempts).query("status != 'cached'")
    ran = ran.dropna(subset=["submit", "start", "end"])
    about["cores"], about["memory"] = occupancy.node_size(ran, int(np.nan_to_num(machines, nan=1)))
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
            raise InputError(
                f"{name}: found {size:.12g}, but a task asked for {tasks[request].max():.12g}."
            )
        traces.loc[is_counted, name] = size or traces[name][is_counted].max()
    return traces
