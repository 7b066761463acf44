"""`forerun predict` for one job, against a process that only imports its dependencies."""

import subprocess
import sys
from functools import partial
from importlib.metadata import packages_distributions
from pathlib import Path
from tempfile import TemporaryDirectory

from common import fastest, figure, show

import forerun
from forerun.data import example

JOB = ["m=4608", "l=4608", "n=4608", "fm=6", "fl=2", "fn=6", "machines=6", "slots=2"]
REPEATS = 7


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=True)


def compare(path):
    command = ["-m", "forerun", "predict", path, *JOB]
    log = python("-X", "importtime", *command).stderr
    imported = {line.split("|")[-1].strip() for line in log.splitlines()}
    heavy = sum(name.startswith(("pymc", "arviz")) for name in imported)
    libraries = ", ".join(sorted(imported & packages_distributions().keys() - {"forerun"}))
    print(f"Its dependencies: {libraries}\n")
    importing, predicting = fastest(
        [partial(python, "-c", f"import {libraries}"), partial(python, *command)], REPEATS
    )
    return [
        figure("importing the dependencies", importing, "{:.2f} s"),
        figure("forerun predict", predicting, "{:.2f} s"),
        figure("ratio", predicting / importing, "{:.2f}×", at_most=1.5),
        figure("modules of PyMC or ArviZ imported", heavy, "{}", at_most=0),
    ]


def main():
    with TemporaryDirectory() as folder:
        forerun.fit_tasks(example.TRACE, seed=1).save(path := Path(folder, "fit.nc"))
        show("One job", compare(path))


if __name__ == "__main__":
    main()
