"""Fit time, peak memory and file size for the bundled trace, and for one ten times as long.

Each fit has a process of its own. Its time leaves out importing and compiling, which would
flatter the ratio.
"""

import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import figure, peak_bytes, show, timed

import forerun
from forerun.data import example

COPIES = 10


def lengthened(copies):
    """The trace's runs repeated as new runs, each a few percent faster or slower."""
    trace, rng = pd.read_csv(example.TRACE), np.random.default_rng(1)
    runs = trace["run"].max()
    long = pd.concat(trace.assign(run=trace["run"] + copy * runs) for copy in range(copies))
    pace = rng.lognormal(0, 0.02, copies * runs + 1)[long["run"]]
    return long.assign(seconds=long["seconds"] * pace, start=long["start"] * pace)


def measure(copies, labelled, **sampler):
    """The seconds, the peak bytes of memory and the bytes of the file."""
    trace = lengthened(copies).drop(columns=[] if labelled else ["local"])
    with warnings.catch_warnings(action="ignore"):  # two draws fail every check
        forerun.fit_tasks(trace, seed=1, draws=2, tune=2, chains=1)
    seconds, fit = timed(forerun.fit_tasks, trace, seed=1, **sampler)
    with TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.nc"))
        size = path.stat().st_size
    return seconds, peak_bytes(), size


def main(**sampler):
    for name, labelled, most in [("Labelled", True, 3), ("Unlabelled", False, 10)]:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            short, _, _ = pool.submit(measure, 1, labelled, **sampler).result()
            long, memory, size = pool.submit(measure, COPIES, labelled, **sampler).result()
        show(
            f"{name} reads",
            [
                figure("fit time", short, "{:.1f} s"),
                figure(f"fit time, {COPIES} times as long", long, "{:.1f} s"),
                figure("ratio", long / short, "{:.1f}×", at_most=most),
                figure("peak memory", memory / 1e9, "{:.2f} GB", at_most=2),
                figure("fit file", size / 1e6, "{:.1f} MB", at_most=50),
            ],
        )


if __name__ == "__main__":
    main()
