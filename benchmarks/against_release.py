"""Whole `fit` commands against those of the first release, and the posteriors that they give.

Name some cases to run only those. With --cold, each first fit starts from empty caches and is
timed too. The release is taken from this clone's history.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from common import figure, shared, show, timed

import forerun
from forerun.data import example

RELEASE = "fceb7ff"
# The posteriors of these are not meant to be the release's.
NEW_MODELS = ("tasks", "unlabelled", "runs", "spark")
ROOT = Path(__file__).resolve().parents[1]
REFIT = """
import numpy as np, time, warnings
from forerun.data.settings import settings_grid
from forerun.inference.learning.bayesian import Bayesian
from forerun.inference.learning.strategy import History
warnings.simplefilter("ignore")
grid = settings_grid({"machines": np.arange(1.0, 26), "size": [1.0, 2, 4, 8, 16]})
strategy, rng, times = Bayesian(grid, 1), np.random.default_rng(1), []
for size in range(16, 25):
    rows, no = rng.choice(len(grid), size, replace=False), np.zeros(size, bool)
    done = grid.iloc[rows].reset_index(drop=True)
    seconds = (20 + 100 * done["size"] / done["machines"]).to_numpy() * rng.lognormal(0, 0.04, size)
    start = time.perf_counter()
    strategy.next(History(done, rows, seconds, no, no, done[[]]))
    times.append(time.perf_counter() - start)
print(np.median(times[1:]))
"""
FORECASTS = """
import numpy as np, pandas as pd, sys, time, warnings, forerun
warnings.simplefilter("ignore")
fit, count, rng = forerun.load(sys.argv[1]), int(sys.argv[2]), np.random.default_rng(1)
rows = {"family": rng.choice(["c4", "m4", "r4"], count), "cores_each": rng.uniform(2, 8, count)}
rows = pd.DataFrame(rows).assign(machines=rng.uniform(4, 48, count))
start = time.perf_counter()
fit.predict(rows)
print(count / (time.perf_counter() - start))
"""


def check_out(folder, commit=RELEASE):
    """A commit as an importable package, laid out as its wheel is."""
    archive = folder / "release.tar"
    found = subprocess.run(["git", "archive", "-o", archive, commit], cwd=ROOT, check=False)
    if found.returncode:
        print(f"Skipped: this needs a clone whose history has commit {commit}.")
        sys.exit()
    shutil.unpack_archive(archive, folder / "release", filter="data")
    for layer in ("data", "models", "inference", "reports"):
        shutil.move(folder / "release" / layer, folder / "release" / "forerun")
    return folder / "release"


def cases(folder):
    survey, unlabelled = folder / "survey.csv", folder / "unlabelled.csv"
    forerun.simulate_cohort(seed=1).to_csv(survey, index=False)
    pd.read_csv(example.TRACE).drop(columns="local").to_csv(unlabelled, index=False)
    return {
        "tasks": ["tasks", example.TRACE],
        "unlabelled": ["tasks", unlabelled],
        "thesis": ["tasks", example.TRACE, "--likelihood=thesis"],
        "thesis-unlabelled": ["tasks", unlabelled, "--likelihood=thesis"],
        "runs": ["runs", shared("runs") / "scout-spark1.5_kmeans_bigdata.csv", "--time=seconds"],
        "credit": ["credit", survey, "--score=score", "--cuts=620,800"],
        "spark": ["spark", *example.SPARK_LOGS],
    }


def largest_shift(old_file, new_file):
    """The largest difference of posterior means, in the release's standard deviations."""
    old, new = (
        xr.load_datatree(file, engine="h5netcdf")["posterior"].to_dataset()
        for file in (old_file, new_file)
    )
    sd = old.std(["chain", "draw"])
    shift = abs(new[list(old)].mean(["chain", "draw"]) - old.mean(["chain", "draw"]))
    return np.nanmax([float(values.max()) for values in (shift / sd.where(sd > 0)).values()])


def main(folder, names, cold):
    paths = {"old": {"PYTHONPATH": str(check_out(folder))}, "new": {}}

    def run(version, case, *words):
        environment = os.environ | paths[version]
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        environment["PYTHONPYCACHEPREFIX"] = f"{folder}/bytecode"
        if cold:
            cache = f"{folder}/{version}-{case}"
            environment |= {"NUMBA_CACHE_DIR": cache, "PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        options = {"env": environment, "cwd": folder, "check": True, "capture_output": True}
        return timed(subprocess.run, [sys.executable, *words], **options)

    def compared(name, old, new, limit):
        return figure(f"{name} ({new:.3g} s against {old:.3g} s)", new / old, "{:.2f}×", **limit)

    for version in paths:  # so that no fit is the one to write the dependencies' bytecode
        run(version, "imports", "-c", "import arviz, nutpie, pymc, forerun.cli.main")
    for case, given in cases(folder).items():
        if names and case not in names:
            continue
        command = ["-m", "forerun", "fit", *given, "--seed=1", "-o"]
        # The release's only credit kernel is not today's default.
        same_model = {"old": [], "new": ["--kernel=isotropic"] if case == "credit" else []}
        first, later = (
            [run(each, case, *command, f"{each}.nc", *same_model[each])[0] for each in paths]
            for _ in range(2)
        )
        figures = [compared("a fit, compiled before", *later, {"at_most": 1.3})]
        if case not in NEW_MODELS:
            shift = largest_shift(folder / "old.nc", folder / "new.nc")
            name = "largest shift of a posterior mean"
            figures.append(figure(name, shift, "{:.2f} sd", at_most=0.15))
        if cold:
            figures.append(compared("the first fit", *first, {"at_most": 2}))
        if case == "runs":
            refits = [float(run(version, case, "-c", REFIT)[1].stdout) for version in paths]
            figures.append(compared("a refit inside learn", *refits, {"at_most": 2}))
            # The release's rate does not depend on the number of rows, so it gets fewer.
            old, new = (
                float(run(version, case, "-c", FORECASTS, f"{version}.nc", rows)[1].stdout)
                for version, rows in [("old", "5000"), ("new", "100000")]
            )
            name = f"forecasts a second ({new:,.0f} against {old:,.0f})"
            figures.append(figure(name, new / old, "{:.0f}×", at_least=10))
        show(case, figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), [a for a in sys.argv[1:] if a != "--cold"], "--cold" in sys.argv)
