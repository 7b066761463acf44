"""The workbench: runs go to the engine and into the trace, and a lost worker costs only its run."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.errors import InputError, warn
from forerun.data.matmul.crew import WorkerLost
from forerun.data.matmul.engine import Engine, Timing
from forerun.data.matmul.log import TraceLog
from forerun.data.matmul.runs import as_job
from forerun.data.tasks.jobs import Job


class Workbench:
    def __init__(self, engine: Engine, log: TraceLog, rng: np.random.Generator):
        self.engine, self.log, self.rng = engine, log, rng
        self._origin = time.monotonic() - log.elapsed

    @property
    def elapsed(self) -> float:
        """The seconds spent on this trace, earlier sittings included."""
        return time.monotonic() - self._origin

    def trace(self) -> pd.DataFrame:
        return self.log.read()

    def can_run(self, run: Mapping[Any, Any]) -> bool:
        try:
            self.engine.workers_for(as_job(run))
        except InputError:
            return False
        return True

    def measure(self, run: Mapping[Any, Any]) -> bool:
        """Whether the run finished, and is in the trace."""
        timing = attempt(self.engine, as_job(run), self.rng, "run", bands=True)
        if timing is not None:
            self.log.add(run, timing.events, self.elapsed)
        return timing is not None


def warm_up(engine: Engine, jobs: list[Job], rng: np.random.Generator) -> None:
    with suppress(WorkerLost):  # the runs that needed that worker will say so
        engine.warm_up(jobs, rng)


def attempt(
    engine: Engine, job: Job, rng: np.random.Generator, noun: str, **how: bool
) -> Timing | None:
    """The timing, or None with a warning if the cluster has lost a worker that it needs."""
    engine.refresh()
    try:
        engine.workers_for(job, how.get("sum_stage", True))
    except InputError as error:
        warn(f"A {noun} was skipped, since the cluster has shrunk. {error}")
        return None
    try:
        return engine.run(job, rng, **how)
    except WorkerLost as lost:
        warn(
            f"The worker at {lost} died, so a {noun} with machines={job.machines} "
            f"slots={job.slots} was dropped. The finished {noun}s are kept."
        )
        return None
