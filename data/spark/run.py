"""One run of an application: its stages, their tasks, and which had to wait for which.

A log records attempts. Here they are reduced to one time for each task, and the rest of the run is
accounted for as work that was lost, slots that stood idle, and time spent in the driver.
"""

import heapq
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import InputError
from forerun.data.spark.events import MAX_EVENTS, TaskOutcome
from forerun.data.spark.log import ADAPTIVE_READS, EventLog
from forerun.data.spark.metrics import BYTES, PARTS, host_load, with_parts
from forerun.data.spark.sizing import TaskNeeds, slots_in

MAX_STAGES = 2_000
MAX_TASKS = MAX_EVENTS
MAX_SLOTS = 1_000_000
MIN_SECONDS = 0.001  # a log counts in milliseconds
MAX_HANDOVER = 0.005  # seconds to hand a slot its next task. Any more is the stage's `wait`
FIXED_SHARE = 0.95  # a cluster counts as fixed if its average slots are this near its peak
TASK = ["stage", "attempt", "index"]  # the columns that identify a task


@dataclass(frozen=True, eq=False)
class SparkRun:
    """Skipped stages are left out, and a retried stage is one stage.

    stages: in Spark's order of priority. `due` is when one could start, given a free slot.
        `wait` is how much it lost to slots that stood idle, for locality or for the driver.
        `finish` is when its tasks were first done, and `redone` when any repeats were. It is not
        `whole` if the run failed in it or tasks are missing. `Application.cells` has the rest.
    tasks: by `stage` position and then in order of launch. `key` names a task across runs.
    executors: the log's, with their `slots` for the tasks that need least.
    before: whether the row's stage must end before the column's is submitted.
    parent: whether the row's stage is a parent of the column's, within one job.
    source: whether the column's stage reads the row's output, in any job.
    """

    log: EventLog
    executors: pd.DataFrame
    stages: pd.DataFrame
    tasks: pd.DataFrame
    before: Bools
    parent: Bools
    source: Bools

    @property
    def seconds(self) -> float:
        """Without an end event, what follows the last job says nothing of the application."""
        last = float(self.stages["finish"].max())
        return max(self.log.seconds, last) if self.log.ended else last

    @property
    def is_fixed(self) -> bool:
        """Whether the cluster kept its size while the tasks ran."""
        size = self.log.peak_executors * self.executors["slots"].mean()
        mean_slots = np.average(self.stages["cluster_slots"], weights=self.stages["work"])
        return bool(FIXED_SHARE * size <= mean_slots <= size / FIXED_SHARE)

    @property
    def is_broken(self) -> bool:
        """Whether the run failed, or the log lacks tasks. One that has no end may be neither."""
        return bool(
            self.log.failed
            or self.log.lost_jobs
            or self.dropped_tasks[0]
            or not self.stages["whole"].all()
        )

    @property
    def dropped_tasks(self) -> tuple[int, int]:
        """How many tasks of the stages that succeeded are not in the log, and out of how many."""
        logged = self.log.stages
        # In a log that has its end, a stage's own end may be among the events that were dropped.
        unended = self.log.jobs["stages"][self.log.jobs["completed"] == np.inf].explode()
        began = logged.index.isin([*self.stages["id"], *unended]) & self.log.ended
        done = logged[((logged["completed"] < np.inf) | began) & ~logged["failed"]]
        seen = self.stages.set_index("id").eval("tasks - imputed")
        missing = done["tasks"] - pd.Series(seen).reindex(done.index, fill_value=0)
        return int(missing.clip(lower=0).sum()), int(done["tasks"].sum())


def as_run(log: EventLog) -> SparkRun:
    attempts = log.tasks[log.tasks["outcome"] != TaskOutcome.resubmitted]
    _check_size(log.name, attempts)
    # An attempt whose end was not logged, such as a straggler's, held its slot to its stage's end.
    last = attempts.groupby("stage")["finish"].transform("max")
    attempts = attempts.assign(
        finish=last.where(attempts["outcome"] == TaskOutcome.unknown, attempts["finish"])
    )
    attempts[[*BYTES, "input_records"]] = attempts[[*BYTES, "input_records"]].clip(0, 2**53)
    needs = log.stages.loc[attempts["stage"].unique(), list(TaskNeeds._fields)]
    cores = log.executors["cores"].to_numpy(float)
    slots = slots_in(cores, needs["task_cores"].min(), needs["max_tasks"].max()).astype(int)
    executors = log.executors.assign(slots=slots)
    shares = _slot_shares(log, executors, attempts)

    attempts = attempts.sort_values(["launch", "index"], ignore_index=True)
    attempts = with_parts(_with_slots(attempts, executors, shares["slot_share"], log.name))
    attempts["host_load"] = host_load(attempts, executors)
    tasks, lost = _tasks(attempts, log.stages["tasks"])
    tasks = _with_missing(tasks, log)
    stages = _stages(log, attempts, tasks, lost).join(shares)
    stages["slots"] = (stages["cluster_slots"] * stages["slot_share"]).clip(lower=1)
    tasks = tasks.assign(
        stage=stages.index.get_indexer(pd.Index(tasks["stage"])),
        key=tasks["index"] + MAX_TASKS * tasks["attempt"],
    ).sort_values(["stage", "begun", "launch"], ignore_index=True)
    kept = ["stage", "key", "seconds", "fetch", "first", "remote", "volume", "host_load", "imputed"]
    return SparkRun(log, executors, stages.reset_index(names="id"), tasks[kept], *_order(stages))


def _check_size(name: str, attempts: pd.DataFrame) -> None:
    if not (attempts["outcome"] == TaskOutcome.success).any():
        raise InputError(
            f"{name} has no task that finished, so there is nothing to fit. "
            "Give the log of a run that did its work."
        )
    if (stages := attempts["stage"].nunique()) > MAX_STAGES:
        raise InputError(
            f"{name} has {stages:,} stages, over the limit of {MAX_STAGES:,}. "
            "Give the log of a shorter run, or use `fit runs`."
        )


def _slot_shares(log: EventLog, executors: pd.DataFrame, attempts: pd.DataFrame) -> pd.DataFrame:
    """How much of the cluster each stage can use, by its needs and its resource profile.

    `slot_share` is the stage's slots over all that there were while it ran. If only some executors
    can take its tasks, `pool_share` is its slots over those that the whole cluster would give it.
    """
    spans = attempts.groupby("stage")["launch"].agg(["min", "max"]).join(log.stages)
    added, removed, cores, profile, slots = (
        executors[column].to_numpy(float)
        for column in ("added", "removed", "cores", "profile", "slots")
    )
    rows = []
    for stage in spans.to_dict("records"):
        needs = stage["task_cores"], stage["max_tasks"]
        # A profile that has no executors of its own runs on the default profile's.
        in_pool = profile == (stage["profile"] if stage["profile"] in profile else 0)
        in_pool &= cores >= stage["min_cores"]
        alive = (added <= stage["max"]) & (stage["min"] <= removed)
        if in_pool.all() or not (in_pool & alive).any():
            rows.append((slots_in(cores, *needs).sum() / slots.sum(), 1.0))
            continue
        usable = slots_in(cores, *needs)[in_pool & alive].sum()
        everywhere = log.peak_executors * slots_in(cores.mean(), *needs)
        rows.append((usable / slots[alive].sum(), usable / everywhere))
    return pd.DataFrame(rows, spans.index, ["slot_share", "pool_share"])


def _with_slots(
    attempts: pd.DataFrame, executors: pd.DataFrame, slot_share: "pd.Series[float]", name: str
) -> pd.DataFrame:
    """Add when each attempt had `begun` to hold its slot, and for how many `seconds`."""
    free, first, slots = _assign_slots(attempts, executors, name)
    launch, finish = attempts["launch"], attempts["finish"]
    # Where a task takes several slots, the others only seem idle.
    share = attempts["stage"].map(slot_share).to_numpy()
    free = np.where(share < 1, launch, free)
    first = np.where(share < 1, attempts.groupby("stage").cumcount() < slots * share, first)
    opened = launch.groupby([attempts["stage"], attempts["attempt"]]).transform("min")
    # The driver may reuse a slot before it has fetched the last task's result.
    earliest = np.minimum(np.maximum(free, opened), (launch + finish) / 2)
    earliest = np.where(attempts.duplicated(TASK), launch, earliest)
    begun = np.maximum(earliest, launch - MAX_HANDOVER)
    scanned = attempts["input_bytes"] + attempts["input_records"]
    return attempts.assign(
        free=free,
        first=first,
        slots=slots,
        begun=begun,
        idle=begun - earliest,
        seconds=np.maximum(finish - begun, MIN_SECONDS),
        input=scanned,
        volume=scanned + attempts["shuffle_read"],
    )


def _assign_slots(
    attempts: pd.DataFrame, executors: pd.DataFrame, name: str
) -> tuple[Floats, Bools, Floats]:
    """Give each attempt, in order of launch, the slot that has been free the longest.

    `simulate` does the same, so task times counted from when the slot fell free replay the log.
    Returns, for each attempt, that time; whether the slot was new to its stage, which puts the
    attempt in the first wave; and the number of slots that the cluster had at its launch.
    """
    if executors["slots"].sum() > MAX_SLOTS:
        raise InputError(f"{name} has over {MAX_SLOTS:,} slots, which is the limit.")
    added, removed = (
        executors[c].to_numpy().repeat(executors["slots"]) for c in ("added", "removed")
    )
    # Waiting for the very first executor is part of starting up, whatever the cluster's size.
    heap = sorted(
        zip(np.where(added == added.min(), -np.inf, added), range(len(added)), strict=True)
    )
    free, first, used = [], [], set()
    for stage, launch, finish in attempts[["stage", "launch", "finish"]].itertuples(index=False):
        while len(heap) > 1 and removed[heap[0][1]] < launch:
            heapq.heappop(heap)
        since, slot = heap[0]
        heapq.heapreplace(heap, (finish, slot))
        free.append(since)
        first.append((stage, slot) not in used)
        used.add((stage, slot))
    launches = attempts["launch"].to_numpy()
    alive = np.sort(added).searchsorted(launches, "right") - np.sort(removed).searchsorted(launches)
    # An executor can be announced a moment after its first task.
    alive = np.maximum(alive, executors["slots"].min())
    return np.array(free), np.array(first), alive.astype(float)


def _tasks(attempts: pd.DataFrame, sizes: "pd.Series[int]") -> tuple[pd.DataFrame, pd.DataFrame]:
    """The attempt that stands for each task, and the attempts whose work was lost.

    A task that never succeeded, in a job that failed, is its last attempt.
    """
    failed = attempts["outcome"] != TaskOutcome.success
    ranked = attempts.assign(
        failed=failed, rank=attempts["finish"].where(~failed, -attempts["finish"])
    )
    ranked = ranked[ranked["outcome"] != TaskOutcome.unknown]
    final = ranked.sort_values(["failed", "attempt", "rank"]).drop_duplicates(TASK)
    # A stage's later attempts number their tasks afresh. They fill its gaps, or else repeat work.
    by_attempt = final.groupby(["stage", "attempt"]).size().groupby("stage").first()
    size = by_attempt.clip(lower=sizes.reindex(by_attempt.index).fillna(0).astype(float))
    needed = final.groupby("stage").cumcount() < final["stage"].map(size)
    tasks = final[needed]

    # A task that was raced by a speculative copy lasts from its launch until either finished.
    first_begun = (
        attempts[attempts["outcome"] != TaskOutcome.failure].groupby(TASK)["begun"].transform("min")
    )
    begun = first_begun.reindex(tasks.index).where(tasks["speculative"] > 0).fillna(tasks["begun"])
    tasks = tasks.assign(begun=begun, seconds=np.maximum(tasks["finish"] - begun, MIN_SECONDS))
    # Work is repeated when it is begun after it was done, or is not needed in a later attempt.
    done = attempts["finish"].where(~failed).groupby([attempts[c] for c in TASK]).transform("min")
    repeated = (attempts["launch"] >= done) | attempts.index.isin(final.index[~needed])
    lost = (attempts["outcome"] == TaskOutcome.failure) | (repeated & ~failed)
    lost &= ~attempts.index.isin(tasks.index)
    return tasks, attempts[lost]


def _with_missing(tasks: pd.DataFrame, log: EventLog) -> pd.DataFrame:
    """Fill each stage up to its declared tasks with `imputed` copies of those that succeeded.

    Tasks are missing when the run failed, the log was cut off, or Spark dropped events. A stage
    that failed while the application carried on would do so again, and stays as it is.
    """
    stages = log.stages[~log.stages["failed"] | _ended_the_run(log, log.stages.index)]
    succeeded = tasks[tasks["outcome"] == TaskOutcome.success]
    counts = succeeded.groupby("stage").size()
    missing = (stages["tasks"].reindex(counts.index).astype(float) - counts).fillna(0)
    missing = missing[missing > 0]
    if len(tasks) + missing.sum() > MAX_TASKS:
        raise InputError(f"{log.name} declares over {MAX_TASKS:,} tasks, which is the limit.")
    filled = tasks["stage"].isin(missing.index) & (tasks["outcome"] != TaskOutcome.success)
    parts = [tasks[~filled].assign(imputed=False)]
    for stage, done in succeeded[succeeded["stage"].isin(missing.index)].groupby("stage"):
        warm = done if done["first"].all() else done[~done["first"]]
        count = int(missing[cast(int, stage)])
        copies = warm.iloc[np.arange(count) % len(warm)]
        parts.append(copies.assign(imputed=True, begun=np.inf, index=-1 - np.arange(count)))
    return pd.concat(parts, ignore_index=True)


def _ended_the_run(log: EventLog, stages: "pd.Index[int]") -> Bools:
    """Whether each of these stages belongs to a job whose failure ended the application."""
    return np.asarray(stages.isin(log.fatal_jobs["stages"].explode()))


def _stages(
    log: EventLog, attempts: pd.DataFrame, tasks: pd.DataFrame, lost: pd.DataFrame
) -> pd.DataFrame:
    """The table of `SparkRun.stages`, by stage ID."""
    first_attempts = attempts.drop_duplicates("stage").set_index("stage")
    stages = (
        tasks.assign(
            finish_if_no_idle=tasks["finish"] - tasks["idle"],
            spilled=tasks["spilled_disk"] + tasks["spilled_memory"] > 0,
            cold=tasks["cold"].astype(float).where(tasks["first"]),
        )
        .groupby("stage")
        .agg(
            idle=("idle", "sum"),
            finish_if_no_idle=("finish_if_no_idle", "max"),
            tasks=("seconds", "size"),
            work=("seconds", "sum"),
            finish=("finish", "max"),
            cluster_slots=("slots", "mean"),
            input=("input", "sum"),
            volume=("volume", "sum"),
            imputed=("imputed", "sum"),
            **{
                n: (n, "mean") for n in ("measured", "host_load", "cold", "spilled", *PARTS, *BYTES)
            },
        )
        .fillna({"cold": 0.0})
    )
    logged, start = log.stages.loc[stages.index], first_attempts["launch"].reindex(stages.index)
    submitted = logged["submitted"].clip(upper=start)
    completed, filled = logged["completed"], stages["imputed"] > 0
    wait = np.maximum(
        stages["idle"] / stages["cluster_slots"], stages["finish"] - stages["finish_if_no_idle"]
    )
    # Tasks that are not in the log ran in the slots that seem idle, perhaps to the stage's end.
    stages["finish"] = np.fmax(stages["finish"], completed.where(filled & (completed < np.inf)))
    kept = ["name", "parents", "sources", "operators", "barrier", "min_cores", *TaskNeeds._fields]
    stages = stages.join(logged[kept]).assign(
        coalesced=~logged["operators"].map(ADAPTIVE_READS.isdisjoint).astype(bool),
        start=start,
        whole=~filled & ~(logged["failed"] & _ended_the_run(log, stages.index)),
        wait=np.where(filled, 0, wait),
        redone=np.fmax(
            lost.groupby("stage")["finish"].max().reindex(stages.index), stages["finish"]
        ),
        submitted=submitted,
        due=submitted + (start - np.maximum(submitted, first_attempts["free"])).clip(lower=0),
        failures=lost.groupby("stage").size().reindex(stages.index, fill_value=0),
        lost=lost.groupby("stage")["seconds"].sum().reindex(stages.index, fill_value=0.0),
    )
    # A stage belongs to the first job that asks for it and is still running.
    asked = log.jobs.reset_index(names="job").explode("stages")
    asked = asked[asked["completed"].to_numpy(float) >= start.reindex(asked["stages"]).to_numpy()]
    job = asked.drop_duplicates("stages").set_index("stages").reindex(stages.index).astype(float)
    # Where the log lacks a job's times, its stages give them.
    by_job = stages.groupby(job["job"].fillna(pd.Series(-1 - stages.index, stages.index)))
    stages["job_submitted"] = np.fmin(job["submitted"], by_job["submitted"].transform("min"))
    ended = job["completed"].where(job["completed"] < np.inf)
    stages["job_completed"] = ended.fillna(by_job["finish"].transform("max"))
    return stages.sort_values(["job_submitted", "stage"])


def _order(stages: pd.DataFrame) -> tuple[Bools, Bools, Bools]:
    """A stage waits for its parents. The driver may have waited for any job that had ended."""

    def precedes(end: str, start: str) -> Bools:
        ends: Floats = stages[end].to_numpy()
        return np.triu(ends[:, None] <= stages[start].to_numpy(), 1)

    parent = precedes("finish", "submitted")  # for a Spark so old that it names no parents
    parent &= stages["job_submitted"].to_numpy()[:, None] == stages["job_submitted"].to_numpy()
    source = np.zeros_like(parent)
    for found, column in [(parent, "parents"), (source, "sources")]:
        for child, ids in enumerate(stages[column]):
            if isinstance(ids, list):
                found[:, child] = stages.index.isin(ids)
    parent, source = np.triu(parent, 1), np.triu(parent | source, 1)
    return source | precedes("job_completed", "job_submitted"), parent, source
