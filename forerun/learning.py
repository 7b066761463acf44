"""Learning how long a real command takes, by running it."""

from collections.abc import Iterable, Mapping

from forerun.data.arguments import checks_arguments
from forerun.data.collect.candidates import CandidateRuns
from forerun.data.collect.command import Command, CommandRunner
from forerun.data.collect.study_folder import FIT, SUMMARY, StudyFolder, read_production
from forerun.data.files import Location
from forerun.data.quantities import Duration, as_seconds
from forerun.data.settings import Settings
from forerun.data.tables import Source, column_key
from forerun.fit import Fit
from forerun.inference.learning.loop import Limits
from forerun.inference.learning.study import Study, summarise_study
from forerun.inference.seeds import choose_seed
from forerun.records import checked


@checks_arguments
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
    """Run a command at the most informative settings, and return the fit of its time.

    `settings` is a table of candidates, or the values of each setting. `command` is a list such as
    ["./job", "--threads", "{threads}"]. The folder `output` gets every run as it ends, and the same
    call goes on from there.

    It stops at the first of an expected error of `accuracy`, so many `runs`, or a `time_budget`
    for them. With none of these, that is at 5% or 20 runs. `timeout` limits a single run.

    `cores` and `memory` name the settings to hold the command to, and `attributes` those that only
    describe a candidate. With `fraction`, a run does that much of the job, and its time is scaled
    up. `production` is a table of runs from elsewhere to learn from too. Time is taken as
    proportional to the setting `volume`. `by_resource` gives each resource a separate model.
    """
    limits = Limits.read(goal, accuracy, runs, time_budget, timeout)
    candidates = CandidateRuns.read(settings, _key(memory))
    study = Study(
        runner=CommandRunner(Command.of(command), candidates, _key(cores), fraction),
        limits=limits,
        goal=goal,
        deadline=None if deadline is None else as_seconds("deadline", deadline),
        volume=_key(volume),
        by_resource=by_resource,
        strategy=strategy,
        options={str(name): str(value) for name, value in (strategy_options or {}).items()},
        progress=progress,
    )
    study.check(list(map(column_key, [attributes] if isinstance(attributes, str) else attributes)))
    outside = None if production is None else read_production(production, candidates, study.volume)
    fresh_seed, folder = choose_seed(seed), StudyFolder(output)
    with folder.locked(study.runner.fixed):
        seed = choose_seed(folder.description.get("seed", fresh_seed) if seed is None else seed)
        log, stop = study.run(folder, outside, seed)
        fit = Fit(checked(study.fit(log, seed)))
        fit.save(folder.path / FIT)
        summary = summarise_study(stop, log, candidates, fit._record, goal, study.deadline)
        folder.write_json(SUMMARY, summary | {"verdict": fit.verdict})
        return fit


def _key(name: str | None) -> str | None:
    return None if name is None else column_key(name)
