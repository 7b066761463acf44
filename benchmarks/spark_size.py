"""Fitting and planning an application of 13,000 tasks, and ones with more tasks or stages.

With --limit, one with as many stages as a fit takes is timed too.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from common import figure, peak_bytes, show, timed
from spark_logs import Stage, application, write_log

import forerun
from forerun.data.spark.run import MAX_STAGES

STAGES, TASKS = 50, 260
LARGER = {
    "ten times the tasks": (STAGES, 10 * TASKS),
    "ten times the stages, with as many tasks": (10 * STAGES, TASKS // 10),
}
if "--limit" in sys.argv:
    LARGER[f"{MAX_STAGES:,} stages"] = (MAX_STAGES, TASKS // 10)


def seconds(folder, stages, tasks):
    rng = np.random.default_rng(1)
    jobs = [[Stage(list(rng.lognormal(0, 0.3, tasks)), warm_up=0.3)] for _ in range(stages)]
    log = write_log(folder / "log", application(jobs, 8, 8, gap=0.1))
    fitting, fit = timed(forerun.fit_spark, log, seed=1)
    terms = {"price": 1, "deadline": stages * tasks / STAGES}
    planning, _ = timed(fit.plan, {"executors": range(1, 65)}, **terms)
    return {"fit": fitting, "plan over 64 clusters": planning}


def main(folder):
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    seconds(folder, STAGES, TASKS)  # compiles
    usual = seconds(folder, STAGES, TASKS)
    show(f"{STAGES * TASKS:,} tasks", [figure(*step, "{:.0f} s") for step in usual.items()])
    for name, size in LARGER.items():
        took = seconds(folder, *size)
        ratios = [figure(step, took[step] / usual[step], "{:.1f}×") for step in usual]
        show(name, [*ratios, figure("most memory so far", peak_bytes() / 1e9, "{:.1f} GB")])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
