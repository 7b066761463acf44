"""A study from its checks to its fit: the loop, and what comes before and after it."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from forerun.data.collect.candidates import CandidateRuns
from forerun.data.collect.command import CommandRunner, stderr_tail
from forerun.data.collect.study_folder import (
    OUTPUT,
    RUNS,
    StudyFolder,
    StudyLog,
    add_production_runs,
)
from forerun.data.errors import InputError, counted
from forerun.data.prices import HOUR
from forerun.data.runs.reader import MIN_RUNS
from forerun.data.runs.roles import FAILED, TIMED_OUT
from forerun.data.runs.space import Space
from forerun.data.settings import format_settings
from forerun.inference.fits.record import Record
from forerun.inference.learning.loop import (
    Limits,
    Loop,
    Stop,
    resource_shares,
    runs_of,
    seconds_spent,
)
from forerun.inference.learning.strategies import NEEDS_RESOURCES, make_strategy
from forerun.inference.learning.strategy import Strategy
from forerun.inference.runs import suggest
from forerun.inference.runs.forecast import RunForecaster
from forerun.inference.runs.suggest import check_request
from forerun.inference.sampling import nuts
from forerun.models.runs.priors import RunPriors


@dataclass(frozen=True)
class Study:
    runner: CommandRunner
    limits: Limits
    goal: str
    deadline: float | None
    volume: str | None
    by_resource: bool
    strategy: str
    options: Mapping[str, str]
    progress: bool

    def check(self, attributes: Collection[str]) -> None:
        """Check all the input before anything is written, so that a mistake leaves no folder."""
        candidates = self.runner.candidates
        check_request(self.goal, len(candidates))
        self.runner.check(attributes)
        if self.goal == "cost" and candidates.price is None:
            raise InputError("The goal 'cost' needs --among a table with a price_per_hour column.")
        if self.volume:
            candidates.positive(self.volume)
        self._make_strategy(candidates.logged[:0], seed=0)

    def run(
        self, folder: StudyFolder, production: pd.DataFrame | None, seed: int
    ) -> tuple[StudyLog, Stop]:
        """Resume from the runs in a locked folder. Raises if they leave too few to fit."""
        loop = self._resume(folder, production, seed)
        log, stop = loop.log, loop.run()
        if stop.reason == "failures":
            folder.describe(gave_up=True)
            raise InputError(_all_failed(loop))
        if (usable := int((~log.runs[FAILED]).sum())) < MIN_RUNS:
            raise InputError(
                f"Stopped, as {stop.explanation}. That leaves {counted(usable, 'usable run')} in "
                f"{log.path}, and a fit needs {MIN_RUNS}. Go on with wider limits or settings."
            )
        self._report(f"Stopped, as {stop.explanation}.")
        return log, stop

    def fit(self, log: StudyLog, seed: int) -> Record:
        from forerun.inference.runs.fitting import sample_runs  # loads PyMC

        candidates = self.runner.candidates
        runs = runs_of(log, candidates, self.volume, self.by_resource)
        # The fit is to forecast every candidate, also those unlike any run.
        space = Space.of(pd.concat([candidates.align(log.runs)[0], runs.settings]))
        sampler = nuts.Sampler(nuts.DRAWS, nuts.TUNE, nuts.CHAINS)
        return sample_runs(runs, space, RunPriors(), sampler, seed, progress=self.progress)

    def _resume(self, folder: StudyFolder, production: pd.DataFrame | None, seed: int) -> Loop:
        candidates = self.runner.candidates
        folder.describe(seed=seed, goal=self.goal, strategy=self.strategy, choose=self.options)
        log = StudyLog(folder.path / RUNS, candidates.names, priced=candidates.price is not None)
        folder.sync()
        if len(log.runs):
            self._report(f"Going on from the {counted(len(log.runs), 'run')} in {log.path}.")
        if production is not None:
            add_production_runs(production, log)
        strategy, outputs = self._make_strategy(log.runs, seed), folder.path / OUTPUT
        with_resources = self.by_resource or self.strategy in NEEDS_RESOURCES
        return Loop(self.runner, log, strategy, self.limits, outputs, with_resources, self._report)

    def _report(self, message: str) -> None:
        if self.progress:
            print(message, file=sys.stderr)

    def _make_strategy(self, runs: pd.DataFrame, seed: int) -> Strategy:
        return make_strategy(
            self.strategy,
            self.runner.candidates.align(runs)[0],
            seed,
            goal=self.goal,
            price=self.runner.candidates.price,
            deadline=self.deadline,
            volume=self.volume,
            options=self.options,
        )


def _all_failed(loop: Loop) -> str:
    local_runs = loop.log.local_runs
    failed = local_runs[local_runs[FAILED]]
    gave_up = f"Gave up: of {counted(len(local_runs), 'run')}, none finished."
    if failed.empty:
        return f"{gave_up} All timed out, so allow them more time."
    last, output = failed.iloc[-1], loop.output(int(failed.index[-1]) + 1)
    timed_out = f" {local_runs[TIMED_OUT].sum()} timed out." if local_runs[TIMED_OUT].any() else ""
    errors, settings = stderr_tail(output), format_settings(last[loop.log.names].to_dict())
    return (
        f"{gave_up}{timed_out} With {settings} the command ended "
        f"with status {last['exit_status']:.0f}"
        + (f" and wrote to {output}.err:\n{errors}" if errors else f". See {output}.out.")
    )


def summarise_study(
    stop: Stop,
    log: StudyLog,
    candidates: CandidateRuns,
    record: Record,
    goal: str,
    deadline: float | None,
) -> dict[str, Any]:
    settings, _, positions = candidates.align(log.runs)
    times = suggest.CandidateTimes(RunForecaster(record, record.seed, suggest.DRAWS), settings)
    summary: dict[str, Any] = {
        "stopped": stop.reason,
        "because": stop.explanation,
        "runs": len(log.local_runs),
        "failed": int(log.local_runs[FAILED].sum()),
        "timed_out": int(log.local_runs[TIMED_OUT].sum()),
        "production_runs": len(log.runs) - len(log.local_runs),
        "seconds_spent": round(seconds_spent(log), 3),
        "expected_error": round(times.expected_error(positions[log.runs[FAILED].to_numpy()]), 4),
    }
    share = resource_shares(log.runs).dropna().rename(lambda name: name.removesuffix("_seconds"))
    summary["bottleneck"] = str(share.idxmax()) if len(share) else None
    summary |= {f"{name}_share": round(value, 3) for name, value in share.items()}
    return summary if goal == "accuracy" else summary | _best(log, candidates, goal, deadline)


def _best(
    log: StudyLog, candidates: CandidateRuns, goal: str, deadline: float | None
) -> dict[str, Any]:
    """The candidate whose measured runs were best on average, of those that always finished."""
    runs = log.runs.assign(candidate=candidates.align(log.runs)[2])
    unfinished = runs["candidate"][runs[FAILED] | runs[TIMED_OUT]]
    seconds = (
        runs[~runs["candidate"].isin([-1, *unfinished])].groupby("candidate")["seconds"].mean()
    )
    seconds = seconds[seconds <= (deadline or np.inf)]
    if seconds.empty:
        return {"best": None}
    cost = None if candidates.price is None else seconds * candidates.price[seconds.index] / HOUR
    best = seconds.index[int((cost if goal == "cost" and cost is not None else seconds).argmin())]
    summary = {
        "best": format_settings(candidates.written.iloc[best].to_dict()),
        "best_seconds": round(seconds[best], 3),
    }
    return summary if cost is None else summary | {"best_cost": float(f"{cost[best]:.4g}")}
