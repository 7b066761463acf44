"""Learning how long a real command takes, by running it."""

import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from forerun.data.errors import InputError, warn
from forerun.data.files import Location
from forerun.data.quantities import Duration, as_amount, as_seconds
from forerun.data.runs.roles import FAILED, TIMED_OUT
from forerun.data.runs.space import Space
from forerun.data.runs.table import FEWEST_RUNS, MAX_DISTINCT
from forerun.data.tables import Source
from forerun.data.tables.names import column_key, counted
from forerun.data.workbench.candidates import Candidates, in_words
from forerun.data.workbench.command import Command
from forerun.data.workbench.folder import FIT, OUTPUT, RUNS, SUMMARY, Folder
from forerun.data.workbench.local import FRACTION, Workbench, last_errors
from forerun.data.workbench.log import Log
from forerun.data.workbench.production import read_production, take_in
from forerun.fit import Fit, Settings, finish
from forerun.inference.learning.history import runs_of
from forerun.inference.learning.loop import Limits, Loop, Stop
from forerun.inference.runs.suggest import GOALS, MAX_CANDIDATES
from forerun.inference.seeds import check_whole, choose_seed

if TYPE_CHECKING:
    from forerun.inference.learning.strategy import Strategy

USUAL_ACCURACY, USUAL_RUNS = 0.05, 20
MOST_UNASKED_RUNS = 100  # since noise may put a target accuracy out of reach


def learn(
    settings: Settings,
    command: Iterable[object],
    output: Location,
    *,
    goal: str = "accuracy",
    deadline: Duration | None = None,
    accuracy: float | None = None,
    runs: int | None = None,
    time_budget: Duration | None = None,
    timeout: Duration | None = None,
    cores: str | None = None,
    memory: str | None = None,
    attributes: str | Iterable[str] = (),
    fraction: float | None = None,
    production: Source | None = None,
    volume: str | None = None,
    by_resource: bool = False,
    strategy: str = "bayesian",
    strategy_options: Mapping[str, object] | None = None,
    seed: int | None = None,
    progress: bool = True,
) -> Fit:
    """Run a command at the settings that teach most, and return the fit of its time.

    `settings` is a table of candidates, or the values of each setting. `command` is a list such as
    ["./job", "--threads", "{threads}"]. The folder `output` gets every run as it ends, and the same
    call goes on from there.

    It stops at the first of an expected error of `accuracy`, so many `runs`, or a `time_budget`
    for them. With none of these, that is at 5% or 20 runs. `timeout` limits a single run.

    `cores` and `memory` name the settings to hold the command to, and `attributes` those that only
    describe a candidate. With `fraction`, a run does that much of the job, and its time is scaled
    up. `production` is a table of runs from elsewhere to learn from too. Time is taken as
    proportional to the setting `volume`. `by_resource` gives each resource a model of its own.
    """
    limits = _limits(goal, accuracy, runs, time_budget, timeout)
    bench = _workbench(settings, command, _key(cores), _key(memory), attributes, fraction)
    study = _Study(
        bench=bench,
        goal=goal,
        deadline=None if deadline is None else as_seconds("deadline", deadline),
        volume=_key(volume),
        by_resource=by_resource,
        strategy=strategy,
        options={str(name): str(value) for name, value in (strategy_options or {}).items()},
        progress=progress,
    )
    study.check()
    outside = None
    if production is not None:
        outside = read_production(production, bench.candidates, study.volume)
    fresh_seed, folder = choose_seed(seed), Folder(output)
    with folder.held(_fixed(bench)):
        seed = choose_seed(folder.about.get("seed", fresh_seed) if seed is None else seed)
        loop = study.begin(folder, limits, outside, seed)
        return study.conclude(folder, loop, loop.run(), seed)


@dataclass(frozen=True)
class _Study:
    bench: Workbench
    goal: str
    deadline: float | None
    volume: str | None
    by_resource: bool
    strategy: str
    options: Mapping[str, str]
    progress: bool

    def check(self) -> None:
        candidates = self.bench.candidates
        if self.goal not in GOALS:
            raise InputError(f"goal: found {self.goal!r}, expected one of {', '.join(GOALS)}.")
        if self.goal == "cost" and candidates.price is None:
            raise InputError("The goal 'cost' needs --among a table with a price_per_hour column.")
        if self.volume:
            candidates.positive(self.volume)
        self._chooser(candidates.logged[:0], seed=0)  # so that a bad option leaves no folder behind

    def begin(
        self, folder: Folder, limits: Limits, outside: pd.DataFrame | None, seed: int
    ) -> Loop:
        from forerun.inference.learning.strategies import NEEDS_RESOURCES

        candidates = self.bench.candidates
        folder.describe(seed=seed, goal=self.goal, strategy=self.strategy, choose=self.options)
        log = Log(folder.path / RUNS, candidates.names, priced=candidates.price is not None)
        folder.sync()
        if len(log.runs):
            self.tell(f"Going on from the {counted(len(log.runs), 'run')} in {log.path}.")
        if outside is not None:
            take_in(outside, log)
        chooser, outputs = self._chooser(log.runs, seed), folder.path / OUTPUT
        with_resources = self.by_resource or self.strategy in NEEDS_RESOURCES
        return Loop(self.bench, log, chooser, limits, outputs, with_resources, self.tell)

    def conclude(self, folder: Folder, loop: Loop, stop: Stop, seed: int) -> Fit:
        log, candidates = loop.log, self.bench.candidates
        if stop.reason == "failures":
            folder.describe(gave_up=True)
            raise InputError(_all_failed(loop))
        if (usable := int((~log.runs[FAILED]).sum())) < FEWEST_RUNS:
            raise InputError(
                f"Stopped, as {stop.words}. That leaves {counted(usable, 'usable run')} in "
                f"{log.path}, and a fit needs {FEWEST_RUNS}. Go on with wider limits or settings."
            )
        self.tell(f"Stopped, as {stop.words}.")

        from forerun.inference.learning.findings import findings
        from forerun.inference.runs.fitting import sample_runs
        from forerun.inference.runs.groups import with_groups
        from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE, Sampler
        from forerun.models.runs.priors import RunPriors

        runs = runs_of(log, candidates, self.volume, self.by_resource)
        # The fit is to forecast every candidate, also those unlike any run.
        space = Space.of(pd.concat([candidates.beside(log.runs)[0], runs.settings]))
        sampler = Sampler(DRAWS, TUNE, CHAINS)
        record = sample_runs(runs, space, RunPriors(), sampler, seed, progress=self.progress)
        fit = finish(with_groups(record))
        fit.save(folder.path / FIT)
        facts = findings(stop, log, candidates, record, self.goal, self.deadline)
        folder.write_json(SUMMARY, facts | {"verdict": fit.verdict})
        return fit

    def tell(self, message: str) -> None:
        if self.progress:
            print(message, file=sys.stderr)

    def _chooser(self, runs: pd.DataFrame, seed: int) -> "Strategy":
        from forerun.inference.learning.strategies import make_strategy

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


def _key(name: str | None) -> str | None:
    return None if name is None else column_key(name)


def _limits(
    goal: str,
    accuracy: float | None,
    runs: int | None,
    time_budget: Duration | None,
    timeout: Duration | None,
) -> Limits:
    if accuracy is None and runs is None and time_budget is None:
        accuracy, runs = USUAL_ACCURACY if goal == "accuracy" else None, USUAL_RUNS
    if accuracy is not None and as_amount("accuracy", accuracy) >= 1:
        raise InputError(f"accuracy: found {accuracy!r}, expected a share, such as 0.05 for 5%.")
    return Limits(
        accuracy,
        MOST_UNASKED_RUNS if runs is None else check_whole("runs", runs, FEWEST_RUNS, MAX_DISTINCT),
        math.inf if time_budget is None else as_seconds("time_budget", time_budget),
        math.inf if timeout is None else as_seconds("timeout", timeout),
    )


def _workbench(
    settings: Settings,
    command: Iterable[object],
    cores: str | None,
    memory: str | None,
    attributes: str | Iterable[str],
    fraction: float | None,
) -> Workbench:
    if fraction is not None and as_amount("fraction", fraction) > 1:
        raise InputError(f"fraction: found {fraction!r}, expected a share of the job, such as 0.1.")
    bench = Workbench(Command.of(command), Candidates.read(settings, memory), cores, fraction)
    if (count := len(bench.candidates)) > MAX_CANDIDATES:
        raise InputError(f"There are {count:,} candidates, over the limit of {MAX_CANDIDATES:,}.")
    bench.check(list(map(column_key, [attributes] if isinstance(attributes, str) else attributes)))
    if _fixed(bench)["fixed_fraction"]:
        warn(f"The command has no {{fraction}}, so it must itself do {fraction:g} of the job.")
    return bench


def _fixed(bench: Workbench) -> dict[str, Any]:
    """A fraction that the command is told may change, since each run logs its own."""
    return {
        "command": list(bench.command.words),
        "settings": sorted(bench.candidates.names),
        "cores": bench.cores,
        "memory": bench.candidates.memory,
        "fixed_fraction": None if FRACTION in bench.command.placeholders else bench.fraction,
        "priced": bench.candidates.price is not None,
    }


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
