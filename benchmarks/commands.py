"""Each command from start to finish, once its code is compiled, against importing PyMC and ArviZ.

With --cold, the first fit of each family starts from empty caches, and is timed too. Without
it, run the script twice if the code has changed. With --evaluate, it also times the default
`evaluate credit`, which takes minutes.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from common import fastest, figure, shared, show, timed

import forerun
from forerun.data import example
from forerun.data.pipeline.simulator import simulated_trace

JOB = "m=4608 l=4608 n=4608 machines=4..8"
SIX_RUNS = "machines,seconds\n1,100\n2,55\n4,31\n8,19\n12,15\n16,13\n"
FAILED_CHECKS = 3  # the exit status of a command that did all its work, and found a fit wanting


def commands(folder):
    """For each family: its input with the flags to fit it, and the settings to ask about."""
    survey = folder / "survey.csv"
    forerun.simulate_cohort(seed=1).to_csv(survey, index=False)
    runs = shared("runs") / "scout-spark1.5_kmeans_bigdata.csv"
    trace = folder / "trace.csv"
    simulated_trace(4, seed=1).to_csv(trace, index=False)
    return {
        "tasks": ([example.TRACE], ["--at", example.JOBS], JOB.split()),
        "runs": ([runs, "--time=seconds"], ["--at", runs], ["--among", runs]),
        "spark": (example.SPARK_LOGS, ["cores=8"], ["executors=1..16"]),
        "pipeline": ([trace, "--machines=4"], ["machines=8"], ["machines=2..16"]),
        "credit": ([survey, "--score=score", "--cuts=620,800"], ["--at", survey], None),
    }


def main(folder):
    caches = {"NUMBA_CACHE_DIR": f"{folder}/numba", "PYTENSOR_FLAGS": f"base_compiledir={folder}"}
    environment = os.environ | (caches if "--cold" in sys.argv else {})

    def seconds(*words):
        command = [sys.executable, *words]
        took, finished = timed(subprocess.run, command, env=environment, capture_output=True)
        if finished.returncode != FAILED_CHECKS:
            finished.check_returncode()
        return took

    importing = partial(seconds, "-c", "import pymc, arviz")
    (imports,) = fastest([importing], 2)
    figures = [figure("importing PyMC and ArviZ", imports, "{:.1f} s")]
    fit = folder / "fit.nc"
    for family, (given, asked, searched) in commands(folder).items():
        fitting = ["fit", family, *given, "--seed=1", "-o", fit]
        listed = {
            **({"first fit": fitting} if "--cold" in sys.argv else {}),
            "fit": fitting,
            "inspect": ["inspect", given[0], "--as", family],
            "predict": ["predict", fit, *asked],
            **({"plan": ["plan", fit, *searched]} if searched else {}),
            "diagnose": ["diagnose", fit],
            "report": ["report", fit, "-o", folder / "report.html"],
        }
        if family == "credit" and "--evaluate" in sys.argv:
            listed["evaluate"] = ["evaluate", family, *given, "--seed=1"]
        for name, words in listed.items():
            took = seconds("-m", "forerun", *words)
            figures.append((f"{family}: {name}", f"{took:.1f} s", f"{took / imports:.1f}×", ""))
    (table := folder / "six.csv").write_text(SIX_RUNS)
    small_fit = partial(seconds, "-m", "forerun", "fit", "runs", table, "--time=seconds", "-o", fit)
    imports, small = fastest([importing, small_fit], 3)
    figures.append(
        figure("a fit of six runs, over the imports", small / imports, "{:.1f}×", at_most=2.5)
    )
    show("Whole commands", figures)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
