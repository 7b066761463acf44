"""`history` on 500 logs of 25 jobs, and again with one new log, beside one `fit spark` command.

Every fifth job has a planted step, trend, slow run or oversized cluster. With a folder as its
argument, the script leaves the logs and the page there.
"""

import io
import resource
import subprocess
import sys
import tempfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from common import figure, show, timed
from spark_logs import Stage, application, later, write_log

JOBS, DAYS, DAY = 25, 20, 86_400
KINDS = ("steady", "step", "trend", "spike", "oversized")


def write_run(folder, job, day):
    rng, kind = np.random.default_rng([job, day]), KINDS[job % len(KINDS)]
    planted = {"step": 1 + 0.5 * (day >= 12), "trend": 1.02**day, "spike": 1 + (day == 7)}
    scale = (10 + 2 * job) * planted.get(kind, 1) * rng.lognormal(0, 0.03)
    counts = (24, 12, 16) if kind == "oversized" else (200, 60, 100)
    first, second, third = (list(scale * rng.lognormal(0, 0.25, count)) for count in counts)
    jobs = [[Stage(first, input_bytes=2**27), Stage(second, (0,))], [Stage(third)]]
    name = f"{kind}-{job} {date(2023, 11, 14) + timedelta(day)}"
    events = application(jobs, 32 if kind == "oversized" else 8, 2, gap=5, name=name)
    return write_log(folder / f"app-{job}-{day}", later(events, day * DAY))


def command(*words):
    """Its seconds on the clock and on the CPU, and its output."""
    line = [sys.executable, "-m", "forerun", *map(str, words)]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, done = timed(subprocess.run, line, check=True, stdout=subprocess.PIPE, text=True)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return np.array([seconds, cpu_seconds]), done.stdout


def main(scratch):
    (logs := scratch / "logs").mkdir(parents=True)
    for job in range(JOBS):
        for day in range(DAYS):
            write_run(logs, job, day)
    fit = "fit", "spark", logs / "app-0-0", "-o", scratch / "fit.nc", "--seed", 1
    command(*fit, "--draws", 10, "--tune", 10, "--chains", 1)  # compiles
    history = "history", logs, "--price", 0.4, "--cache", scratch / "cache", "--format", "csv"
    one, _ = command(*fit)
    first, output = command(*history)
    write_run(logs, 0, DAYS)
    again, _ = command(*history)
    table = pd.read_csv(io.StringIO(output))
    kind = table["job"].str.partition("-")[0]
    found = pd.DataFrame(
        {
            "step": table["step"] != 0,
            "trend": table["trend"] != 0,
            "spike": table["unusual"] > 0,
            "oversized": table["saving_share"] > 0,
        }
    )
    planted = pd.get_dummies(kind)[found.columns]
    savings = table["saving_share"][planted["oversized"]]
    show(
        f"history on {JOBS * DAYS} logs of {JOBS} jobs",
        [
            figure("one fit spark command", one[0], "{:.1f} s"),
            figure("the first call", first[0] / one[0], "{:.1f}×", at_most=10),
            figure("with one new log", again[0] / one[0], "{:.2f}×", at_most=1.5),
            figure("one fit spark command, CPU time", one[1], "{:.1f} s"),
            figure("the first call, CPU time", first[1] / one[1], "{:.1f}×"),
            figure("with one new log, CPU time", again[1] / one[1], "{:.2f}×"),
            figure("jobs found", len(table), "{}", within=(JOBS, JOBS)),
            figure("planted causes found, of 20", (found & planted).sum().sum(), "{}"),
            figure("causes found and not planted", (found & ~planted).sum().sum(), "{}"),
            figure("the least saving of an oversized job", savings.min(), "{:.0%}"),
            figure("the greatest", savings.max(), "{:.0%}"),
        ],
    )
    command(*history, "--report", scratch / "history.html")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1] if sys.argv[1:] else temporary))
