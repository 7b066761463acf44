"""The report's time and size beside its fit's time, for the bundled trace and a longer one.

Each is a whole command, imports included. The best of two rounds leaves out the first compilation.
"""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from common import fastest, figure, show
from trace_size import COPIES, lengthened

from forerun.data import example


def forerun(*arguments):
    command = [sys.executable, "-m", "forerun", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def measure(copies, repeats):
    """The seconds of the fit, and the seconds and megabytes of its report."""
    with TemporaryDirectory() as folder:
        trace, fit, page = (Path(folder, name) for name in ("trace.csv", "fit.nc", "report.html"))
        lengthened(copies).to_csv(trace, index=False)
        commands = [
            partial(forerun, "fit", "tasks", trace, "--seed=1", "-o", fit),
            partial(forerun, "report", fit, "--against", example.JOBS, "--no-sum", "-o", page),
        ]
        return *fastest(commands, repeats), page.stat().st_size / 1e6


def main():
    fitting, short, small = measure(1, repeats=2)
    _, long, large = measure(COPIES, repeats=1)
    show(
        "The report",
        [
            figure("fit time", fitting, "{:.1f} s"),
            figure("report time", short, "{:.1f} s", at_most=fitting),
            figure("size", small, "{:.2f} MB", at_most=5),
            figure(f"time, {COPIES} times as long", long, "{:.1f} s", at_most=1.5 * short),
            figure(f"size, {COPIES} times as long", large, "{:.2f} MB", at_most=1.5 * small),
        ],
    )


if __name__ == "__main__":
    main()
