"""A study from its checks to its fit: the loop, and what comes before and after it."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import pandas as pd

from forerun.data.errors import InputError
from forerun.data.runs.roles import FAILED, TIMED_OUT
from forerun.data.runs.space import Space
from forerun.data.runs.table import FEWEST_RUNS
from forerun.data.tables.names import counted
from forerun.data.workbench.candidates import in_words
from forerun.data.workbench.folder import OUTPUT, RUNS, Folder
from forerun.data.workbench.local import Workbench, last_errors
from forerun.data.workbench.log import Log
from forerun.data.workbench.production import take_in
from forerun.inference.fits.record import Record
from forerun.inference.learning.history import runs_of
from forerun.inference.learning.loop import Limits, Loop, Stop
from forerun.inference.learning.strategies import NEEDS_RESOURCES, make_strategy
from forerun.inference.learning.strategy import Strategy
from forerun.inference.runs.suggest import check_request
from forerun.inference.sampling import nuts
from forerun.models.runs.priors import RunPriors


@dataclass(frozen=True)
class Study:
    bench: Workbench
    limits: Limits
    goal: str
    deadline: float | None
    volume: str | None
    by_resource: bool
    strategy: str
    options: Mapping[str, str]
    progress: bool

    def check(self, attributes: Collection[str]) -> None:
        """All that can be refused at once, so that a mistake leaves no folder behind."""
        candidates = self.bench.candidates
        check_request(self.goal, len(candidates))
        self.bench.check(attributes)
        if self.goal == "cost" and candidates.price is None:
            raise InputError("The goal 'cost' needs --among a table with a price_per_hour column.")
        if self.volume:
            candidates.positive(self.volume)
        self._chooser(candidates.logged[:0], seed=0)

    def run(self, folder: Folder, production: pd.DataFrame | None, seed: int) -> tuple[Log, Stop]:
        """Go on from the runs in a folder that is held. Raises if they leave too few to fit."""
        loop = self._resume(folder, production, seed)
        log, stop = loop.log, loop.run()
        if stop.reason == "failures":
            folder.describe(gave_up=True)
            raise InputError(_all_failed(loop))
        if (usable := int((~log.runs[FAILED]).sum())) < FEWEST_RUNS:
            raise InputError(
                f"Stopped, as {stop.words}. That leaves {counted(usable, 'usable run')} in "
                f"{log.path}, and a fit needs {FEWEST_RUNS}. Go on with wider limits or settings."
            )
        self._tell(f"Stopped, as {stop.words}.")
        return log, stop

    def fit(self, log: Log, seed: int) -> Record:
        from forerun.inference.runs.fitting import sample_runs  # loads PyMC

        candidates = self.bench.candidates
        runs = runs_of(log, candidates, self.volume, self.by_resource)
        # The fit is to forecast every candidate, also those unlike any run.
        space = Space.of(pd.concat([candidates.beside(log.runs)[0], runs.settings]))
        sampler = nuts.Sampler(nuts.DRAWS, nuts.TUNE, nuts.CHAINS)
        return sample_runs(runs, space, RunPriors(), sampler, seed, progress=self.progress)

    def _resume(self, folder: Folder, production: pd.DataFrame | None, seed: int) -> Loop:
        candidates = self.bench.candidates
        folder.describe(seed=seed, goal=self.goal, strategy=self.strategy, choose=self.options)
        log = Log(folder.path / RUNS, candidates.names, priced=candidates.price is not None)
        folder.sync()
        if len(log.runs):
            self._tell(f"Going on from the {counted(len(log.runs), 'run')} in {log.path}.")
        if production is not None:
            take_in(production, log)
        chooser, outputs = self._chooser(log.runs, seed), folder.path / OUTPUT
        with_resources = self.by_resource or self.strategy in NEEDS_RESOURCES
        return Loop(self.bench, log, chooser, self.limits, outputs, with_resources, self._tell)

    def _tell(self, message: str) -> None:
        if self.progress:
            print(message, file=sys.stderr)

    def _chooser(self, runs: pd.DataFrame, seed: int) -> Strategy:
        return make_strategy(
            self.strategy,
            self.bench.candidates.beside(runs)[0],
            seed,
            goal=self.goal,
            price=self.bench.candidates.price,
            deadline=self.deadline,
            volume=self.volume,
            options=self.options,
        )


def _all_failed(loop: Loop) -> str:
    own = loop.log.own
    failed = own[own[FAILED]]
    gave_up = f"Gave up: of {counted(len(own), 'run')}, none finished."
    if failed.empty:
        return f"{gave_up} All timed out, so allow them more time."
    last, output = failed.iloc[-1], loop.output(int(failed.index[-1]) + 1)
    timed_out = f" {own[TIMED_OUT].sum()} timed out." if own[TIMED_OUT].any() else ""
    errors = last_errors(output)
    return (
        f"{gave_up}{timed_out} With {in_words(last[loop.log.names].to_dict())} the command ended "
        f"with status {last['exit_status']:.0f}"
        + (f" and wrote to {output}.err:\n{errors}" if errors else f". See {output}.out.")
    )
