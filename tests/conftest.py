"""One simulated cluster, one table of runs, and a fit of each, shared by all tests."""

import gc
import io
import os
import re
import runpy
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from spark_logs import write_log

import forerun
from forerun.cli.main import main
from forerun.inference.sampling.nuts import Sampler, sample, sample_stats

# Files with these words in their names run in one process, and the rest in another. Each process
# then compiles and fits only its own model families.
SECOND_PROCESS = re.compile(
    "credit|evaluat|run_|runs]|learn|nimo|profile|local_commands|tables|spark|exact|writing|pipeline"
)


def pytest_addoption(parser):
    parser.addoption(
        "--plain-pymc", action="store_true", help="let pm.sample compile in every example"
    )


def pytest_configure():
    # Otherwise much of the time goes to scanning compiled graphs for garbage, and to recording
    # pytest's deep stack in each of their nodes.
    gc.set_threshold(200_000)
    os.environ["PYTENSOR_FLAGS"] = f"traceback__limit=0,{os.environ.get('PYTENSOR_FLAGS', '')}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        name = item.name if item.path.name == "test_tutorials.py" else item.path.name
        item.add_marker(pytest.mark.xdist_group(str(bool(SECOND_PROCESS.search(name)))))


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
def quick_pymc(pytestconfig):
    """A context in which `pm.sample` does not compile a builder's model again, for minutes.

    PyMC takes one step with the graph in NumPy, and makes its usual groups. The draws then come
    from the code that the fits have compiled. `pytest --plain-pymc` leaves `pm.sample` as it is.
    """
    import pymc as pm
    from pytensor.compile import Mode

    plain = pm.sample
    one_step = {"draws": 1, "tune": 0, "chains": 1, "max_treedepth": 1, "nuts_sampler": "pymc"}
    one_step["compile_kwargs"] = {"mode": Mode("py", "fast_compile")}

    def quick(draws, *, tune, chains, random_seed, model=None, progressbar=False, **options):
        if model is None:  # the tutorial's own small model
            return plain(draws, tune=tune, chains=chains, random_seed=random_seed, **options)
        idata = plain(model=model, random_seed=random_seed, progressbar=False, **one_step)
        sampled = sample(model, Sampler(draws, tune, chains), random_seed, **options)
        idata["posterior"], idata["sample_stats"] = sampled["posterior"], sample_stats(sampled)
        return idata

    return lambda: patch.object(pm, "sample", plain if pytestconfig.option.plain_pymc else quick)


@pytest.fixture
def run_example(capsys):
    """The lines that a script in examples/ prints, with short chains of `pm.sample`."""

    def run(name, *arguments):
        script = runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
        with warnings.catch_warnings(action="ignore"):
            script["main"](*arguments, draws=100, tune=150, chains=2, progressbar=False)
        return capsys.readouterr().out.splitlines()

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


@pytest.fixture(scope="session")
def quick_spark_fit(tmp_path_factory):
    """`fit_spark` with short chains, of paths or of lists of events."""

    def fit(*runs, **options):
        folder = tmp_path_factory.mktemp("logs")
        logs = [
            write_log(folder / f"log{n}", run) if isinstance(run, list) else run
            for n, run in enumerate(runs)
        ]
        with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
            short = {"seed": 1, "chains": 2, "draws": 250, "tune": 200}
            return forerun.fit_spark(logs, **short | options)

    return fit


@pytest.fixture
def job():
    """The settings of a job within the range that `simulated_trace` measures."""
    sides = {"m": 4608, "l": 4608, "n": 4608}
    return sides | {"fm": 6, "fl": 2, "fn": 6, "machines": 4, "slots": 2}


@pytest.fixture(scope="session")
def run_table():
    """24 daily runs, whose time depends on machines and size, and not on colour. Copy it first."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame(
        {
            "date": pd.date_range("2025-01-01", periods=24).astype(str),
            "machines": rng.permutation([1, 2, 3, 4, 6, 8, 12, 16] * 3),
            "size": rng.permutation([1, 2, 4] * 8),
            "colour": rng.permutation(["red", "blue"] * 12),
        }
    )
    seconds = 10 + 200 * table["size"] / table["machines"]
    return table.assign(took=seconds * rng.lognormal(0, 0.04, len(table)))


@pytest.fixture(scope="session")
def quick_run_fit():
    """`fit_runs` with short chains. Its warnings are left to be read in `fit.notes`."""

    def fit(table, time="took", **options):
        with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
            short = {"seed": 1, "chains": 2, "draws": 200, "tune": 200}
            return forerun.fit_runs(table, time, **short | options)

    return fit


@pytest.fixture(scope="session")
def run_fit(quick_run_fit, run_table):
    return quick_run_fit(run_table, draws=400)


@pytest.fixture(scope="session")
def program_table():
    """Six programs with a start-up cost and a cost for each unit, where "slow" takes 1.5 times as
    long as "quick". The program "rare" was run three times, on small inputs and on "quick" alone.
    """
    rng = np.random.default_rng(1)
    every = [(f"p{n}", m, size) for n in range(5) for m in ("quick", "slow") for size in (1, 4, 16)]
    rare = [("rare", "quick", size) for size in (4, 4.2, 4.4)]
    table = pd.DataFrame(every + rare, columns=["program", "machine", "size"])
    scale = table["program"].map({"rare": 50} | {f"p{n}": 3**n for n in range(5)})
    seconds = scale * (0.2 + table["size"]) * np.where(table["machine"] == "slow", 1.5, 1)
    return table.assign(seconds=seconds * rng.lognormal(0, 0.04, len(table)))


@pytest.fixture(scope="session")
def program_fit(quick_run_fit, program_table):
    return quick_run_fit(program_table, "seconds", by="program")


@pytest.fixture(scope="session")
def run_fit_file(run_fit, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "runs.nc"
    run_fit.save(path)
    return path
