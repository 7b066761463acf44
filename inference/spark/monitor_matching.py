"""Which of a fit's stages a new log has run, and on what cluster and input.

A fit keeps less of its logs than `match_stages` compares, and the new log may be part done. So
stages pair up by their call, their order, and the data that a task moves.
"""

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError, counted, quoted, warn
from forerun.data.spark.events import TaskOutcome
from forerun.data.spark.log import EventLog
from forerun.data.spark.matching import SMALL_BYTES, call_of
from forerun.data.spark.reader import SAME_INPUT, Application

MOVED = ["input_bytes", "shuffle_read", "shuffle_written"]
NO_MATCH = 100.0  # a cost above that of any two stages with the same call
MIN_MATCHED = 0.5  # of a log's stages, if it has the application's name
MIN_INPUT_SEEN = 0.02  # of the fit's input, for a log to show how large its own is


def logged_stages(log: EventLog, app: Application) -> pd.DataFrame:
    """The stages that have begun, by ID, with their `position` in the fit or -1.

    `done` counts a stage's finished tasks. `input` and the `MOVED` are means over those.
    Raises `InputError` for the log of another application.
    """
    tasks = log.tasks[log.tasks["outcome"] == TaskOutcome.success]
    tasks = tasks.assign(input=tasks["input_bytes"] + tasks["input_records"])
    by_stage = tasks.drop_duplicates(["stage", "attempt", "index"]).groupby("stage")
    stages = log.stages[log.stages.index.isin(log.tasks["stage"])].sort_index()
    stages = stages.join(by_stage[["input", *MOVED]].mean())
    stages["done"] = by_stage.size().reindex(stages.index, fill_value=0)
    stages["position"] = _positions(stages, app) if len(stages) else 0
    _check_application(log, stages, app)
    return stages


def input_scale(stages: pd.DataFrame, app: Application) -> float:
    """The log's input over the first log's, as far as its finished tasks show it."""
    seen = stages[(stages["position"] >= 0) & (stages["done"] > 0)]
    first = app.cells[: len(app.stages)]
    sizes = np.exp(app.tasks["size"]).groupby(app.tasks["cell"])
    ours = theirs = 0.0
    for stage in seen.to_dict("records"):
        had = first.iloc[stage["position"]]
        tasks = max(stage["tasks"] or had["tasks"], stage["done"])
        # Spark starts the largest files first, so compare with as many of the fit's first tasks.
        size = sizes.get_group(stage["position"]).to_numpy()
        early = size[: int(np.ceil(len(size) * stage["done"] / tasks))].mean() / size.mean()
        ours, theirs = ours + had["input"], theirs + stage["input"] * tasks / early
    if not theirs or ours <= MIN_INPUT_SEEN * first["input"].sum():
        return usual_input(app)
    scale = max(round(theirs / ours, 3), 0.001)
    return float(scale) if abs(scale - 1) > SAME_INPUT else 1.0


def usual_input(app: Application) -> float:
    return float(app.runs["input_scale"].median())


def _positions(stages: pd.DataFrame, app: Application) -> Ints:
    first = app.cells[: len(app.stages)]
    ours, theirs = (np.array([call_of(n) for n in s["name"]]) for s in (app.stages, stages))
    # A stage that was never announced has no name.
    same_call = (theirs[:, None] == ours) | (theirs == "")[:, None]
    count = len(stages)
    by_id = np.abs(stages.index.to_numpy()[:, None] - app.stages["id"].to_numpy())
    by_place = np.abs(np.arange(count)[:, None] - np.arange(len(ours)))
    # Stages that run side by side may have been submitted in any order.
    weight = np.where(first["alongside"] > 0, 0.05, 1.0)
    cost = weight * np.log1p(np.minimum(by_id, by_place)) + 1e-3 * by_id + _unlike(stages, first)
    cost = np.where(same_call, cost.clip(max=NO_MATCH / 2), NO_MATCH)
    rows, columns = np.arange(count), cost.argmin(axis=1)
    if len(set(columns)) < count:
        from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

        rows, columns = linear_sum_assignment(cost)
    positions = np.full(count, -1)
    positions[rows] = np.where(cost[rows, columns] < NO_MATCH, columns, -1)
    return positions


def _unlike(stages: pd.DataFrame, first: pd.DataFrame) -> Floats:
    """How much each logged stage differs from each of the fit's, in its tasks and their data."""
    declared = stages["tasks"].where(stages["tasks"] > 0).to_numpy(float)[:, None]
    cost = 0.2 * np.nan_to_num(np.abs(np.log(declared / first["tasks"].to_numpy())))
    for column in MOVED:
        theirs, ours = stages[column].to_numpy(float)[:, None], first[column].to_numpy()
        gap = np.abs(np.log((theirs + SMALL_BYTES) / (ours + SMALL_BYTES)))
        cost += np.nan_to_num(0.2 * gap + ((theirs > 0) != (ours > 0)))
    return np.asarray(cost)


def _check_application(log: EventLog, stages: pd.DataFrame, app: Application) -> None:
    """Under another name, only the very same stages make it the same application."""
    matched = int((stages["position"] >= 0).sum())
    same_name = call_of(log.application) == call_of(app.name)
    if same_name and matched >= MIN_MATCHED * min(len(stages), len(app.stages)):
        return
    is_whole = matched == len(app.stages) or not log.ended or log.failed
    if not same_name and 0 < matched == len(stages) and is_whole:
        warn(
            f"{log.name} is a log of {quoted(log.application)}, and the fit is of "
            f"{quoted(app.name)}. Their stages match, so they are taken to be the same job."
        )
        return
    raise InputError(
        f"{log.name} is a log of another application. It is named {quoted(log.application)} and "
        f"has {counted(len(stages), 'stage')}, of which {matched:,} match the "
        f"{len(app.stages):,} of the fit's {quoted(app.name)}. Give a log of the job that was "
        "fitted, or fit this one."
    )
