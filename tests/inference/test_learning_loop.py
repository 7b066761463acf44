"""The loop on real, brief commands, without the fit at its end."""

import numpy as np
import pandas as pd
import pytest

from forerun.data.collect.candidates import CandidateRuns
from forerun.data.collect.command import Command, CommandRunner
from forerun.data.collect.study_folder import StudyLog, add_production_runs, read_production
from forerun.inference.learning.loop import MIN_FINISHED, Limits, Loop, history_of
from forerun.inference.learning.strategies import make_strategy
from forerun.inference.learning.strategy import NextRun

CANDIDATES = CandidateRuns.read({"x": range(1, 9)})


class InOrder:
    """A strategy that is always sure of itself."""

    def next(self, history):
        untried = np.setdiff1d(range(len(CANDIDATES)), history.candidate)
        return NextRun(int(untried[0]) if len(untried) else None, 0.01, "in order")


def loop(folder, script, limits, strategy=None):
    log = StudyLog(folder / "runs.csv", ["x"], priced=False)
    runner = CommandRunner(Command.of(["sh", "-c", script, "{x}", log.path]), CANDIDATES)
    return Loop(runner, log, strategy or InOrder(), limits, folder / "output", True, print)


def test_it_goes_on_past_failures_and_timeouts_and_logs_each_run_at_once(tmp_path):
    script = 'wc -l < "$1"; case $0 in 2) exit 1;; 3) sleep 99;; esac'
    study = loop(tmp_path, script, Limits(None, 20, timeout=1.5))
    assert study.run().reason == "exhausted"
    assert list(study.log.runs["x"][study.log.runs["failed"]]) == ["2"]
    assert list(study.log.runs["x"][study.log.runs["timed_out"]]) == ["3"]
    line_counts = [int(path.read_text()) for path in sorted(study.outputs.glob("*.out"))]
    assert line_counts == list(range(1, 9))


def test_accuracy_needs_enough_runs_and_a_production_run_reopens_the_question(tmp_path):
    study = loop(tmp_path, "true", Limits(0.05, 20))
    assert (study.run().reason, len(study.log.local_runs)) == ("accuracy", MIN_FINISHED)
    missed = pd.DataFrame({"x": [100], "seconds": [60]})
    add_production_runs(read_production(missed, CANDIDATES, None), study.log)
    assert (study.run().reason, len(study.log.local_runs)) == ("accuracy", MIN_FINISHED + 1)
    history = history_of(study.log.runs, CANDIDATES, True)
    assert (history.candidate[-2], history.settings["x"].iloc[-2]) == (-1, 100)
    assert history.resources.sum(axis=1).to_numpy() == pytest.approx(history.seconds, rel=0.01)


def test_the_time_budget_ends_a_run_and_spans_sessions(tmp_path):
    for _ in range(2):
        study = loop(tmp_path, "[ $0 = 1 ] || sleep 99", Limits(None, 20, seconds=1.5))
        assert study.run().reason == "time_budget"
        assert list(study.log.runs["timed_out"]) == [False, True]


def test_a_resumed_study_chooses_as_an_unbroken_one(tmp_path):
    def chosen(name, sessions):
        for runs in sessions:
            settings = CANDIDATES.align(CANDIDATES.logged)[0]
            aims = {"goal": "accuracy", "price": None, "deadline": None, "volume": None}
            random = make_strategy("random", settings, 3, **aims, options={"model": "regression"})
            study = loop(tmp_path / name, "true", Limits(None, runs), random)
            assert study.run().reason == "runs"
        return list(study.log.runs["x"])

    assert chosen("broken", [2, 4]) == chosen("whole", [4])
