"""One log as the work that it did: stages, their tasks, and which had to wait for which."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats
from forerun.data.errors import InputError
from forerun.data.spark.logs.limits import MAX_EVENTS
from forerun.data.spark.logs.log import Log
from forerun.data.spark.logs.part import Ending
from forerun.data.spark.slots import tenancy

MAX_STAGES = 2_000
MAX_TASKS = MAX_EVENTS
SHORTEST = 0.001  # a log counts in milliseconds
LAG = 0.005  # what it takes to hand a slot its next task. Any more is the stage's `wait`
STEADY = 0.95  # the share of its most slots that a fixed cluster has on average
TASK = ["stage", "attempt", "index"]


@dataclass(frozen=True)
class Run:
    """Skipped stages are left out, and a retried stage is one stage.

    stages: in Spark's order of priority. `due` is when one could start, given a free slot.
        `wait` is how much it lost to slots that stood idle, for locality or for the driver.
        `finish` is when its tasks were first done, and `redone` when any repeats were.
    tasks: by `stage` position and then in order of launch. `key` names a task across runs.
    before: whether the row's stage must end before the column's is submitted.
    parent: whether the column's stage reads the row's output.
    """

    log: Log
    stages: pd.DataFrame
    tasks: pd.DataFrame
    before: Bools
    parent: Bools

    @property
    def seconds(self) -> float:
        """Without an end event, what follows the last job says nothing of the application."""
        last = float(self.stages["finish"].max())
        return max(self.log.seconds, last) if self.log.ended else last

    @property
    def is_fixed(self) -> bool:
        """Whether the cluster kept its size while the tasks ran."""
        size = self.log.most_executors * self.log.commonest("slots")
        usual = np.average(self.stages["slots"], weights=self.stages["work"])
        return bool(STEADY * size <= usual <= size / STEADY)


def as_run(log: Log) -> Run:
    attempts = log.tasks[log.tasks["ending"] != Ending.resubmitted]
    _check_size(log.name, attempts)
    # An attempt whose end was not logged, such as a straggler's, held its slot to its stage's end.
    last = attempts.groupby("stage")["finish"].transform("max")
    attempts = attempts.assign(
        finish=last.where(attempts["ending"] == Ending.unknown, attempts["finish"])
    )
    attempts = _with_slots(attempts.sort_values(["launch", "index"], ignore_index=True), log)
    tasks, lost = _tasks(attempts, log.stages["tasks"])
    stages = _stages(log, attempts, tasks, lost)
    tasks = tasks.assign(
        stage=stages.index.get_indexer(pd.Index(tasks["stage"])),
        key=tasks["index"] + MAX_TASKS * tasks["attempt"],
    ).sort_values(["stage", "begun", "launch"], ignore_index=True)
    tasks = tasks[["stage", "key", "seconds", "first", "remote", "volume"]]
    return Run(log, stages.reset_index(names="id"), tasks, *_order(stages))


def _check_size(name: str, attempts: pd.DataFrame) -> None:
    if not (attempts["ending"] == Ending.success).any():
        raise InputError(
            f"{name} has no task that finished, so there is nothing to fit. "
            "Give the log of a run that did its work."
        )
    if (stages := attempts["stage"].nunique()) > MAX_STAGES:
        raise InputError(
            f"{name} has {stages:,} stages, over the limit of {MAX_STAGES:,}. "
            "Give the log of a shorter run, or use `fit runs`."
        )


def _with_slots(attempts: pd.DataFrame, log: Log) -> pd.DataFrame:
    free, first, slots = tenancy(attempts, log.executors, log.name)
    launch, finish = attempts["launch"], attempts["finish"]
    opened = launch.groupby([attempts["stage"], attempts["attempt"]]).transform("min")
    # The driver may reuse a slot before it has fetched the last task's result.
    could = np.minimum(np.maximum(free, opened), (launch + finish) / 2)
    could = np.where(attempts.duplicated(TASK), launch, could)
    begun = np.maximum(could, launch - LAG)
    given = attempts["input_bytes"].clip(lower=0) + attempts["input_records"].clip(lower=0)
    return attempts.assign(
        free=free,
        first=first,
        slots=slots,
        begun=begun,
        idle=begun - could,
        seconds=np.maximum(finish - begun, SHORTEST),
        input=given,
        volume=given + attempts["shuffle_bytes"].clip(lower=0),
    )


def _tasks(attempts: pd.DataFrame, sizes: "pd.Series[int]") -> tuple[pd.DataFrame, pd.DataFrame]:
    """The attempt that stands for each task, and the attempts whose work was lost.

    A task that never succeeded, in a job that failed, is its last attempt.
    """
    failed = attempts["ending"] != Ending.success
    ranked = attempts.assign(
        failed=failed, rank=attempts["finish"].where(~failed, -attempts["finish"])
    )
    ranked = ranked[ranked["ending"] != Ending.unknown]
    final = ranked.sort_values(["failed", "attempt", "rank"]).drop_duplicates(TASK)
    # A stage's later attempts number their tasks afresh. They fill its gaps, or else repeat work.
    by_attempt = final.groupby(["stage", "attempt"]).size().groupby("stage").first()
    size = by_attempt.clip(lower=sizes.reindex(by_attempt.index).fillna(0).astype(float))
    needed = final.groupby("stage").cumcount() < final["stage"].map(size)
    tasks = final[needed]

    # A task that was raced by a speculative copy lasts from its launch until either finished.
    rivals = attempts[attempts["ending"] != Ending.failure].groupby(TASK)["begun"].transform("min")
    begun = rivals.reindex(tasks.index).where(tasks["speculative"] > 0).fillna(tasks["begun"])
    tasks = tasks.assign(begun=begun, seconds=np.maximum(tasks["finish"] - begun, SHORTEST))
    # Work is repeated when it is begun after it was done, or is not needed in a later attempt.
    done = attempts["finish"].where(~failed).groupby([attempts[c] for c in TASK]).transform("min")
    repeated = (attempts["launch"] >= done) | attempts.index.isin(final.index[~needed])
    lost = (attempts["ending"] == Ending.failure) | (repeated & ~failed)
    lost &= ~attempts.index.isin(tasks.index)
    return tasks, attempts[lost]


def _stages(
    log: Log, attempts: pd.DataFrame, tasks: pd.DataFrame, lost: pd.DataFrame
) -> pd.DataFrame:
    opening = attempts.drop_duplicates("stage").set_index("stage")
    stages = (
        tasks.assign(prompt=tasks["finish"] - tasks["idle"])
        .groupby("stage")
        .agg(
            idle=("idle", "sum"),
            prompt=("prompt", "max"),
            tasks=("seconds", "size"),
            work=("seconds", "sum"),
            finish=("finish", "max"),
            slots=("slots", "mean"),
            input=("input", "sum"),
            volume=("volume", "sum"),
        )
    )
    known, start = log.stages.reindex(stages.index), opening["launch"].reindex(stages.index)
    submitted = start.where(~(known["submitted"].astype(float) < start), known["submitted"])
    submitted = submitted.astype(float)
    stages = stages.assign(
        name=known["name"].fillna(""),
        parents=known["parents"],
        start=start,
        whole=~(stages["tasks"] < known["tasks"].astype(float)) | log.ended,
        wait=np.maximum(stages["idle"] / stages["slots"], stages["finish"] - stages["prompt"]),
        redone=np.fmax(
            lost.groupby("stage")["finish"].max().reindex(stages.index), stages["finish"]
        ),
        submitted=submitted,
        due=submitted + (start - np.maximum(submitted, opening["free"])).clip(lower=0),
        failures=lost.groupby("stage").size().reindex(stages.index, fill_value=0),
        lost=lost.groupby("stage")["seconds"].sum().reindex(stages.index, fill_value=0.0),
    )
    # A stage belongs to the first job that asks for it and is still running.
    asked = log.jobs.reset_index(names="job").explode("stages")
    asked = asked[asked["completed"].to_numpy(float) >= start.reindex(asked["stages"]).to_numpy()]
    job = asked.drop_duplicates("stages").set_index("stages").reindex(stages.index).astype(float)
    # Where the log lacks a job's times, its stages give them.
    own = stages.groupby(job["job"].fillna(pd.Series(-1 - stages.index, stages.index)))
    stages["job_submitted"] = np.fmin(job["submitted"], own["submitted"].transform("min"))
    ended = job["completed"].where(job["completed"] < np.inf)
    stages["job_completed"] = ended.fillna(own["finish"].transform("max"))
    return stages.sort_values(["job_submitted", "stage"])


def _order(stages: pd.DataFrame) -> tuple[Bools, Bools]:
    """A stage waits for its parents. The driver may have waited for any job that had ended."""

    def precedes(end: str, start: str) -> Bools:
        ends: Floats = stages[end].to_numpy()
        return np.triu(ends[:, None] <= stages[start].to_numpy(), 1)

    parent = precedes("finish", "submitted")  # for a Spark so old that it names no parents
    parent &= stages["job_submitted"].to_numpy()[:, None] == stages["job_submitted"].to_numpy()
    for child, ids in enumerate(stages["parents"]):
        if isinstance(ids, list):
            parent[:, child] = stages.index.isin(ids)
    parent = np.triu(parent, 1)
    return parent | precedes("job_completed", "job_submitted"), parent
