"""Reading the new logs of a history folder, and fitting the jobs that they belong to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from joblib.externals.loky import get_reusable_executor
from msgspec import Struct

from forerun.data.errors import InputError, counted, inform
from forerun.data.files import write_atomically
from forerun.data.spark.history import LogFile, Run, RunSummary, group_runs, summarise_log
from forerun.data.urls import AccessError, without_secrets
from forerun.inference.history.cache import Cache
from forerun.inference.history.jobs import Job
from forerun.inference.history.savings import Option, cheapest
from forerun.inference.workers import on_workers, with_progress


class Reading(Struct, frozen=True):
    """A log's summary, or the `problem` with it. One that is `transient` is tried again."""

    summary: RunSummary | None = None
    problem: str = ""
    transient: bool = False


class Assessment(Struct, frozen=True):
    """What a job's fit says. Without a `verdict` there is no fit, and `problem` says why."""

    verdict: str = ""
    options: list[Option] = []
    problem: str = ""
    transient: bool = False


class Finding(NamedTuple):
    job: Job
    assessment: Assessment
    fit: Path | None

    @property
    def best(self) -> Option | None:
        return cheapest(self.assessment.options)

    @property
    def saving_share(self) -> float:
        if not self.assessment.options:
            return float("nan")
        return 1 - self.best.cost if self.best else 0.0

    @property
    def saved_seconds(self) -> float:
        """The machine time that the best cluster would have saved in the runs like today's."""
        return self.saving_share * sum(run.summary.machine_seconds for run in self.job.current)


type Assess = Callable[[Sequence[Run]], tuple[Assessment, bytes]]


@dataclass(frozen=True)
class Survey:
    cache: Cache
    workers: int | None
    scheduler: str | None
    progress: bool

    def read(self, logs: Sequence[LogFile]) -> tuple[list[Job], dict[str, str]]:
        """The jobs, and for each log that was left out, why."""
        over = [log for log in logs if not log.in_progress]
        readings = {log: self.cache.load(_key(log), Reading) for log in over}
        new = [log for log in over if readings[log] is None]
        for log, read in self._each(_read, new, len(over), "Reading", "log"):
            readings[log] = read
            if not read.transient:
                self.cache.save(_key(log), read)

        runs, skipped = dict[RunSummary, Run](), {}
        for log in logs:
            if (reading := readings.get(log)) is None:
                skipped[log.name] = "It is still being written, or its driver was killed."
            elif reading.summary is None:
                skipped[log.name] = reading.problem
            elif reading.summary in runs:
                skipped[log.name] = f"It is a copy of {runs[reading.summary].log.name}."
            else:
                runs[reading.summary] = Run(log, reading.summary)
        return [Job(*named) for named in group_runs(runs.values()).items()], skipped

    def assess(self, jobs: Sequence[Job], assess: Assess, seed: int) -> list[Finding]:
        """`assess` fits some runs, and returns what it found and the content of the fit's file."""
        keys = {
            tuple(job.runs_to_fit): (seed, [_key(run.log) for run in job.runs_to_fit])
            for job in jobs
            if job.runs_to_fit
        }
        fits = {runs: self.cache.path(key, ".nc") for runs, key in keys.items()}
        found = {}
        for runs, key in keys.items():
            if (saved := self.cache.load(key, Assessment)) and (
                fits[runs].exists() or not saved.verdict
            ):
                found[runs] = saved
        new = [runs for runs in keys if runs not in found]
        # joblib takes a reader that grows by loading PyMC for a leak, and would replace it after
        # one fit. New workers load the compiled graph once.
        get_reusable_executor(reuse=True).shutdown()
        for runs, (assessment, content) in self._each(assess, new, len(keys), "Fitting", "job"):
            found[runs] = assessment
            if content:
                write_atomically(fits[runs], content)
            if not assessment.transient:
                self.cache.save(keys[runs], assessment)

        findings = []
        for job in jobs:
            assessment = found.get(
                runs := tuple(job.runs_to_fit), Assessment(problem=job.why_no_fit)
            )
            findings.append(Finding(job, assessment, fits[runs] if assessment.verdict else None))
        return findings

    def _each[T, R](
        self, work: Callable[[T], R], items: Sequence[T], total: int, doing: str, noun: str
    ) -> Iterator[tuple[T, R]]:
        if not items:
            return
        with closing(on_workers(work, items, self.workers, self.scheduler)) as results:
            if self.progress:
                inform(f"{doing} {len(items):,} of {counted(total, noun)}.")
                yield from with_progress(results, total - len(items), total, doing, f"{noun}s")
            else:
                yield from results


def as_problem(error: InputError) -> str:
    """An error's message as JSON can hold it, even if it quotes a file name that is no Unicode."""
    return str(error).encode(errors="backslashreplace").decode()


def _key(log: LogFile) -> tuple[str, str]:
    return log.name, log.version


def _read(log: LogFile) -> Reading:
    try:
        return Reading(summarise_log(log.location))
    except InputError as error:
        problem = as_problem(error)
        if problem.startswith(name := f"{without_secrets(log.location)} "):
            problem = f"It {problem.removeprefix(name)}"
        return Reading(problem=problem, transient=isinstance(error, AccessError))
