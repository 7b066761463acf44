"""The demo's fit against that of an earlier commit, by default the last without stalls."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from against_release import check_out
from common import figure, show, timed

from forerun.data import example

WITHOUT_STALLS = "38b60c1"


def fit(folder, package, *options):
    """The command's seconds on the clock, and of CPU time."""
    command = [sys.executable, "-m", "forerun", "fit", "tasks", example.TRACE, "-o", "fit.nc"]
    environment = os.environ | ({"PYTHONPATH": str(package)} if package else {})
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    clock, _ = timed(
        subprocess.run,
        [*command, "--seed=1", *options],
        cwd=folder,
        env=environment,
        check=True,
        capture_output=True,
    )
    return clock, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def main(commit=WITHOUT_STALLS, repeats=2):
    with tempfile.TemporaryDirectory() as folder:
        packages = [check_out(Path(folder), commit), None]
        for package in packages:  # so that nothing is left to compile
            fit(folder, package, "--draws=10", "--tune=10")
        rounds = [[fit(folder, package) for package in packages] for _ in range(int(repeats))]
    rows = []
    for i, name in enumerate(["on the clock", "of CPU time"]):
        then, now = (min(times[version][i] for times in rounds) for version in (0, 1))
        rows.append(
            figure(f"{now:.0f} s {name}, over {then:.0f} s", now / then, "{:.2f}×", at_most=1.5)
        )
    show(f"The demo's fit, against commit {commit}", rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
