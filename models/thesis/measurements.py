"""One machine type's trace, as the rates that the thesis regresses."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints
from forerun.data.errors import InputError
from forerun.data.tasks.parts import split_into_parts
from forerun.data.tasks.trace import SETTINGS, Trace
from forerun.models.thesis import terms

MAX_INPUTS = 200  # the GP is exact, so its cost grows with their cube


@dataclass(frozen=True)
class Measurements:
    """The tables of events have a `rate`, and the settings of their `run`."""

    reads: pd.DataFrame
    writes: pd.DataFrame
    computes: pd.DataFrame
    init: float  # the mean of what a task's events leave unexplained [3.23]
    runs: pd.DataFrame
    knots: Ints
    centre: Floats  # of the GP's inputs, which are measured from here
    inputs: Floats  # the distinct ones
    input_of_task: Ints

    @property
    def repeats(self) -> Ints:
        return np.bincount(self.input_of_task)

    @property
    def compute_means(self) -> Floats:
        """The mean rate at each distinct input."""
        means: Floats = np.bincount(self.input_of_task, self.computes["rate"]) / self.repeats
        return means


def measure(trace: Trace) -> Measurements:
    events = split_into_parts(trace)
    events["rate"] = events["seconds"] / events["volume"]
    reads, writes, computes, tasks = (
        events[events["phase"] == phase] for phase in ("read", "write", "compute", "task")
    )
    inputs, input_of_task = np.unique(terms.log_inputs(computes), axis=0, return_inverse=True)
    if len(inputs) > MAX_INPUTS:
        raise InputError(
            f"{', '.join(trace.sources)}: found {len(inputs):,} combinations of block shape and "
            f"slots. The thesis's model takes at most {MAX_INPUTS}; the default one takes more."
        )
    runs = events.groupby("run")[list(SETTINGS)].first()
    replication, centre = int(runs["replication"].mode()[0]), inputs.mean(axis=0)
    return Measurements(
        reads=reads,
        writes=writes,
        computes=computes,
        init=float(tasks["measured"].mean()),
        runs=runs,
        knots=np.arange(replication + 1, 2 * replication + 1),
        centre=centre,
        inputs=inputs - centre,
        input_of_task=input_of_task,
    )


def typical_rates(measured: Measurements, local: Floats) -> dict[str, float]:
    """Each part's mean rate, given 1 for each local read and 0 for each remote one.

    A kind of read that the trace lacks costs what its nearest kin does.
    """
    rate, write = measured.reads["rate"], float(measured.writes["rate"].mean())
    remote = float(rate[local == 0].mean()) if (local == 0).any() else write
    return {
        "local_read": float(rate[local == 1].mean()) if (local == 1).any() else remote / 10,
        "remote_read": remote,
        "write": write,
        "compute": float(measured.computes["rate"].mean()),
    }


def fastest_as_local(reads: pd.DataFrame) -> Floats:
    """The labels, with the fastest reads of each run taken as local where there is none."""
    rank = reads.groupby(["run", "streamed"])["rate"].rank(pct=True)
    fastest = rank <= reads["replication"] / reads["machines"]
    return reads["local"].fillna(fastest.astype(float)).to_numpy()
