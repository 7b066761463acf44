"""What the pipeline model observes. Its size depends on the processes, and not on the tasks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.pipeline.reader import Pipeline
from forerun.models.runs.observations import KILLED_MARGIN

OUTCOMES = ("time", "memory")
MAX_TIMES, MAX_DELAYS, MAX_HANDOVERS = 30, 10, 100  # for each process, or handovers in all
# A process's tail is this share of its tasks, within these numbers.
TAIL_SHARE, MIN_TAIL, MAX_TAIL = 0.12, 2, 20
MIN_EXCESS, MIN_WAIT = 1e-3, 0.1  # since a Gamma variable cannot be 0
HALF_EXPOSED_BYTES = 1e6  # of I/O a second
UNKNOWN_EXPOSURE = 0.25
ROUNDING_SECONDS = 2.0  # the noise that polling and staging add to a task, however short


@dataclass(frozen=True)
class Observations:
    """The frames have a `process` column, except for `processes`, which has a row for each.

    processes: `attempts`, `retries`, the mean `load` in the template, and `exposure` to it.
    times: a sample of the finished tasks' `seconds`.
    tails: for each `outcome`, the `count` of tasks, how many of them are `above` a `threshold`, and
        the sum of their relative `excess` over it.
    delays: a sample of the `delay`s.
    ratios: for each other `trace`, the `log_ratio` of the time of a process's tasks to that of
        their twins. It comes with their `load`, and with what its variance depends on.
    """

    pipeline: Pipeline
    processes: pd.DataFrame
    times: pd.DataFrame
    tails: pd.DataFrame
    delays: pd.DataFrame
    handovers: Floats
    ratios: pd.DataFrame


def observe(pipeline: Pipeline) -> Observations:
    tasks = pipeline.tasks
    shuffled = tasks.sample(frac=1, random_state=0)
    is_distinct = (shuffled["trace"] == 0) | (shuffled["twin"] < 0)
    times = shuffled[is_distinct & shuffled["finished"]].dropna(subset="seconds")
    delays = shuffled.dropna(subset="delay").groupby("process").head(MAX_DELAYS)
    return Observations(
        pipeline,
        _processes(pipeline),
        times.groupby("process").head(MAX_TIMES).sort_index()[["process", "seconds"]],
        _tails(tasks),
        delays[["process"]].assign(delay=delays["delay"].clip(lower=MIN_WAIT)),
        shuffled["handover"].dropna().head(MAX_HANDOVERS).clip(lower=MIN_WAIT).to_numpy(),
        _ratios(pipeline),
    )


def mean_by_process(tasks: pd.DataFrame, values: "Floats | pd.Series[float]") -> "pd.Series[float]":
    """Weighted by the tasks' times, so that it is what most of a process's work met."""
    weight = tasks["hold"].where(~np.isnan(values))
    sums = (weight * values).groupby(tasks["process"]).sum(min_count=1)
    return sums / weight.groupby(tasks["process"]).sum()


def _processes(pipeline: Pipeline) -> pd.DataFrame:
    """A task is exposed to the load as far as it leaves its cores idle, and does I/O."""
    tasks, template = pipeline.tasks, pipeline.template
    idle = 1 - (template["cpu_use"] / template["cpus"].fillna(1)).clip(upper=1)
    rate = template["io_bytes"] / template["seconds"]
    exposure = idle**2 * (rate / (rate + HALF_EXPOSED_BYTES)).fillna(1)
    retries = tasks.groupby("process")["retries"].sum()
    table = {
        "attempts": retries + tasks.groupby("process").size(),
        "retries": retries,
        "load": mean_by_process(template, template["load"]),
        "exposure": mean_by_process(template, exposure).clip(lower=1e-3),
    }
    return pd.DataFrame(table).fillna({"load": 1, "exposure": UNKNOWN_EXPOSURE})


def needs(tasks: pd.DataFrame) -> pd.DataFrame:
    """The `time` and `memory` that each distinct task needed: the most in any trace."""
    time, memory = (
        tasks[used]
        .where(tasks["finished"])
        .mask(tasks[killed], KILLED_MARGIN * np.fmax(tasks[used], tasks[limit]))
        for used, limit, killed in [
            ("seconds", "time_limit", "out_of_time"),
            ("peak", "memory", "out_of_memory"),
        ]
    )
    same = tasks["twin"].where(tasks["twin"] >= 0, tasks.index.to_series())
    table = pd.DataFrame({"process": tasks["process"], "time": time, "memory": memory})
    return table.groupby(same).max()


def _tails(tasks: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for process, needed in needs(tasks).groupby("process"):
        for outcome, name in enumerate(OUTCOMES):
            if len(values := np.sort(needed[name].dropna())[::-1]):
                wanted = np.clip(np.ceil(TAIL_SHARE * len(values)), MIN_TAIL, MAX_TAIL)
                above = int(min(wanted, len(values) - 1))
                excess = np.maximum(values[:above] / values[above] - 1, MIN_EXCESS).sum()
                rows.append((process, outcome, len(values), above, values[above], excess))
    columns = ["process", "outcome", "count", "above", "threshold", "excess"]
    return pd.DataFrame(rows, columns=columns)


def _ratios(pipeline: Pipeline) -> pd.DataFrame:
    tasks = pipeline.tasks
    usable = tasks["finished"] & ~tasks["cached"] & tasks["load"].notna()
    later = tasks[usable & (tasks["trace"] > 0) & (tasks["twin"] >= 0)]
    later = later[usable.to_numpy()[later["twin"]]]
    before = tasks["hold"].to_numpy()[later["twin"]]
    parts: dict[str, Any] = {
        "before": before,
        "squares": before**2,
        "tasks": 1,
        "load": later["load"] * later["hold"],
    }
    sums = later[["trace", "process", "hold"]].assign(**parts).groupby(["trace", "process"]).sum()
    table = {
        "log_ratio": np.log(sums["hold"] / sums["before"]),
        "load": sums["load"] / sums["hold"],
        "jitter_share": sums["squares"] / sums["before"] ** 2,
        "rounding": (ROUNDING_SECONDS * sums["tasks"] / sums["before"]) ** 2,
    }
    return pd.DataFrame(table).reset_index()
