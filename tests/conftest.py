"""One simulated cluster and one converged fit of it, shared by all tests."""

import io
import warnings
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest

import forerun
from forerun.cli.main import main


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str


@pytest.fixture(scope="session")
def cli():
    """Run the program in this process, as in `cli("inspect", path)`."""

    def run(*arguments):
        stdout, stderr = io.StringIO(), io.StringIO()
        with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as end:
            main([str(argument) for argument in arguments])
        return Outcome(end.value.code or 0, stdout.getvalue(), stderr.getvalue())

    return run


@pytest.fixture(scope="session")
def cluster():
    return forerun.SimulatedCluster()


@pytest.fixture(scope="session")
def simulated_trace(cluster):
    """28 runs on 1 to 8 machines with 1 or 2 slots. Copy it before changing it."""
    return cluster.trace(seed=1)


@pytest.fixture(scope="session")
def task_fit(simulated_trace):
    return forerun.fit_tasks(simulated_trace, seed=1)


@pytest.fixture(scope="session")
def task_fit_file(task_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "fit.nc"
    task_fit.save(path)
    return path


@pytest.fixture(scope="session")
def small_trace(cluster):
    """Seven runs of small tasks, for tests that need a valid trace and no more."""
    design = cluster.design(7).assign(rows=256, inner=[256, 512] * 3 + [768], cols=512)
    return cluster.trace(design, seed=1)


@pytest.fixture(scope="session")
def small_trace_file(small_trace, tmp_path_factory):
    path = tmp_path_factory.mktemp("trace") / "trace.csv"
    small_trace.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def quick_fit():
    """`fit_tasks` with short chains. Its warnings are left to be read in `fit.notes`."""

    def fit(trace, **options):
        with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
            short = {"seed": 1, "chains": 2, "draws": 200, "tune": 200}
            return forerun.fit_tasks(trace, **short | options)

    return fit


@pytest.fixture
def job():
    """The settings of a job within the range that `simulated_trace` measures."""
    sides = {"m": 4608, "l": 4608, "n": 4608}
    return sides | {"fm": 6, "fl": 2, "fn": 6, "machines": 4, "slots": 2}
