"""A study's log, in the forms that strategies and fits take."""

import numpy as np
import pandas as pd

from forerun.data.moments import read_moments
from forerun.data.prices import CLUSTER_PRICE
from forerun.data.runs.roles import FAILED, RESOURCES, TIMED_OUT, Roles
from forerun.data.runs.table import Runs
from forerun.data.tables import read_table
from forerun.data.tables.names import counted
from forerun.data.workbench.candidates import Candidates
from forerun.data.workbench.log import Log
from forerun.inference.learning.strategy import History


def history_of(runs: pd.DataFrame, candidates: Candidates, with_resources: bool) -> History:
    _, settings, positions = candidates.beside(runs)
    return History(
        settings=settings,
        candidate=positions,
        seconds=runs["seconds"].to_numpy(float),
        timed_out=runs[TIMED_OUT].to_numpy(bool),
        failed=runs[FAILED].to_numpy(bool),
        resources=_resources(runs) if with_resources else pd.DataFrame(index=runs.index),
    )


def runs_of(log: Log, candidates: Candidates, volume: str | None, by_resource: bool) -> Runs:
    """The runs that did not fail. The study knows which settings are numbers."""
    history, table = (
        history_of(log.runs, candidates, by_resource),
        read_table(log.runs, name=str(log.path)),
    )
    wanted = Roles(
        "seconds", log.names, date="date", volume=volume, resources=list(history.resources.columns)
    )
    results = {
        "seconds": history.seconds,
        "timed_out": history.timed_out,
        "price": log.runs.get(CLUSTER_PRICE, np.nan),
        "date": read_moments(table, "date"),
    }
    notes = []
    if failed := int(history.failed.sum()):
        notes.append(f"{counted(failed, 'failed run')} cannot be used.")
    if by_resource and (unmeasured := int(log.runs[RESOURCES[0]].isna().sum())):
        notes.append(
            f"The time of {counted(unmeasured, 'production run')} is shared among the resources "
            "as that of the other runs is."
        )
    if (log.runs["timed_fraction"] < 1).any():
        notes.append("Times are scaled up from a fraction of the job, and its start-up with them.")
    return Runs(
        history.settings,
        pd.DataFrame(results),
        history.resources,
        wanted.resolved(table)[0],
        "s",
        sources=(table.name,),
        notes=tuple(notes),
    ).take(~history.failed)


def shares(runs: pd.DataFrame) -> "pd.Series[float]":
    """Each resource's mean share of the runs that were measured and did not fail."""
    good = runs[~runs[FAILED]]
    return good[list(RESOURCES)].div(good["seconds"], axis="index").mean()


def _resources(runs: pd.DataFrame) -> pd.DataFrame:
    """A run from elsewhere may have only its time, which is then shared out as in those before.

    Later runs do not count, so that what a strategy has seen stays as it was.
    """
    measured, seconds = runs[list(RESOURCES)].astype(float), runs["seconds"].astype(float)
    share = measured.div(seconds.mask(runs[FAILED].astype(bool)), axis="index")
    usual = share.expanding().mean().bfill().fillna(1 / len(RESOURCES))
    return measured.fillna(usual.mul(seconds, axis="index"))
