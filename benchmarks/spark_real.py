"""Spark forecasts against real runs on real clusters: TPC-DS Q26, `flights` and `wordcount`.

Name some of q26, scan, flights and wordcount to run only those. With --develop, Q26 is fitted only
to the first log of each size, which are those that the priors were checked on.
"""

import itertools
import json
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import figure, in_processes, shared, show
from spark_logs import write_log
from spark_scores import figures, fit, forecasts, scored

import forerun
from forerun.data.spark.archives import EventStreams
from forerun.data.spark.reader import read_application

FOLDER = shared("spark-scaling")
SIZES, DEADLINES = (3, 4, 6, 9, 12), np.arange(950, 3_000, 50)
REPEATS = 1 if "--develop" in sys.argv else 3
SCAN_STAGE, SCAN_REACH = 3, 8


def q26_log(size, repeat):
    return sorted((FOLDER / "q26").glob(f"executors-{size}-*"))[repeat]


def q26_case(case):
    """The forecasts of the other sizes, and how each deadline's plan would have done."""
    sizes, repeat = case
    logs, runs = [q26_log(size, repeat) for size in sizes], pd.read_csv(FOLDER / "q26" / "runs.csv")
    fitted = fit(logs)
    table = forecasts(fitted, logs, runs[~runs["executors"].isin(sizes)])
    on_time = []
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        for deadline in DEADLINES[(sum(sizes) + 2 * repeat) % 8 :: 8]:
            best = fitted.plan({"executors": range(3, 13)}, price=1, deadline=deadline).iloc[0]
            if best["meets"]:
                real = runs["seconds"][runs["executors"] == best["executors"]]
                on_time.append((real <= deadline).mean())
    return table.assign(fitted=" and ".join(map(str, sizes))), on_time


def q26():
    singles = list(itertools.product([(size,) for size in SIZES], range(REPEATS)))
    pairs = [(pair, n % REPEATS) for n, pair in enumerate(itertools.combinations(SIZES, 2))]
    for title, cases, targets in [
        ("one log", singles, {"error": 0.1, "held": 0.85, "width": 0.5}),
        ("two logs", pairs, {"error": 0.06, "held": 0.85}),
    ]:
        tables, on_time = zip(*in_processes(q26_case, cases), strict=True)
        table, on_time = pd.concat(tables), np.concatenate(on_time)
        print(scored(table).groupby(table["fitted"], sort=False).mean().round(3), "\n")
        plans = figure(
            f"{len(on_time)} plans at 95%, on time", on_time.mean(), "{:.0%}", at_least=0.9
        )
        show(f"Q26 from {title}", [*figures(table, **targets), plans])


def scan_only(size, repeat, folder):
    """Q26 up to the end of its scan, as a whole log."""
    events = [
        json.loads(line) for stream in EventStreams(q26_log(size, repeat)) for line in stream.text
    ]

    def stage(event):
        return event.get("Stage ID", event.get("Stage Info", {}).get("Stage ID", -1))

    end = max(
        e["Task Info"]["Finish Time"] for e in events if stage(e) == SCAN_STAGE and "Task Info" in e
    )
    kept = [event for event in events if stage(event) <= SCAN_STAGE]
    kept[-1] = {"Event": "SparkListenerApplicationEnd", "Timestamp": end}
    return write_log(folder / f"scan-{size}-{repeat}", kept)


def scan_case(case):
    log, runs = case
    fitted, executors = fit(log), forerun.inspect(log)["executors"]
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        far = fitted.predict({"executors": executors * np.arange(1, SCAN_REACH + 1)})
    width = ((far["upper"] - far["lower"]) / far["median"]).max()
    return forecasts(fitted, log, runs[runs["executors"] != executors]), width


def scan():
    with tempfile.TemporaryDirectory() as folder:
        logs = [scan_only(*run, Path(folder)) for run in itertools.product(SIZES, range(3))]
        runs = pd.DataFrame(map(forerun.inspect, logs))[["executors", "seconds"]]
        tables, widths = zip(
            *in_processes(scan_case, [(log, runs) for log in logs[::3]]), strict=True
        )
    widest = figure(
        f"widest, out to {SCAN_REACH}× the executors", max(widths), "{:.0%}", at_most=0.25
    )
    show("Q26's scan alone, from one log", [*figures(pd.concat(tables)), widest])


def transfer(case):
    """From some logs to the runs of others, at their input."""
    known, others = case
    runs = read_application([*known, *others], allow_mismatch=True).runs[len(known) :]
    return forecasts(fit(known), known, runs[["executors", "input_scale", "seconds"]])


def flights():
    places = {"on EMR": "emr", "locally": "local"}
    cases = [
        [[FOLDER / "flights" / f"{place}-{size}.zstd"] for size in ("small", "large")]
        for place in places.values()
    ]
    for place, table in zip(places, in_processes(transfer, cases), strict=True):
        print(table.round(1).to_string(index=False), "\n")
        show(f"flights {place}, small to large", figures(table, error=0.15, held=1))


def wordcount():
    days = [sorted((FOLDER / "wordcount").glob(f"day-{day}-*")) for day in (1, 2)]
    small = [FOLDER / "wordcount" / "small.zstd"]
    *across, grown = in_processes(transfer, [days, days[::-1], (small, days[0] + days[1])])
    print(pd.concat([*across, grown]).iloc[::5].round(1).to_string(index=False), "\n")
    show("wordcount, one day to the other", figures(pd.concat(across), held=0.8))
    warned = figure("warned of spill", int(grown["spill"].all()), "{}", at_least=1)
    show("wordcount, small to large", [*figures(grown, held=1), warned])


if __name__ == "__main__":
    for study in (q26, scan, flights, wordcount):
        if study.__name__ in sys.argv or not set(sys.argv[1:]) - {"--develop"}:
            study()
