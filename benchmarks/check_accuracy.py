"""`check` on real runs: its false alarms, its forecasts of running jobs, and its speed.

Name some of spark, pipelines and speed to run only those.
"""

import gzip
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import pandas as pd
from common import fastest, figure, shared, show
from scipy.stats import binom
from spark_logs import write_log

import forerun
from forerun.data.spark.archives import EventStreams

SHARES, SIZES, RISKS = (0.25, 0.5, 0.75), (3, 4, 6, 9, 12), (0.01, 0.05)
SHORT = {"seed": 1, "chains": 1, "draws": 500, "tune": 300, "progress": False}


def event_time(event):
    """In milliseconds, or 0 for an event that has none."""
    task, stage = event.get("Task Info", {}), event.get("Stage Info", {})
    times = [task.get("Launch Time"), task.get("Finish Time"), stage.get("Completion Time")]
    times += [event.get(name) for name in ("Timestamp", "Submission Time", "Completion Time")]
    return max(time or 0 for time in [*times, stage.get("Submission Time"), event.get("time")])


def cut_logs(log, folder):
    """For each share of its time, the log as it stood then, and the share of its tasks done."""
    events = [json.loads(line) for stream in EventStreams(log) for line in stream.text]
    start, end = (e["Timestamp"] for e in events if "ListenerApplication" in e["Event"])

    def ended(some):
        return sum(event["Event"] == "SparkListenerTaskEnd" for event in some)

    for share in SHARES:
        moment = start + share * (end - start)
        kept = events[: next(n for n, e in enumerate(events) if event_time(e) > moment)]
        yield share, write_log(folder / "cut", kept), ended(kept) / ended(events)


def cut_traces(path, folder):
    """The same for a trace, which has a row for each task that has ended."""
    with gzip.open(path, "rt") as text:
        header = text.readline()
    rows = pd.read_csv(path, sep=max(";,\t", key=header.count), dtype=str, keep_default_na=False)
    submit, end = (pd.to_numeric(rows[name], errors="coerce") for name in ("submit", "complete"))
    for share in SHARES:
        kept = rows[end <= submit.min() + share * (end.max() - submit.min())]
        kept.to_csv(folder / "cut.txt", sep="\t", index=False)
        yield share, folder / "cut.txt", len(kept) / len(rows)


def running(fit, cuts, seconds, **options):
    for share, path, done in cuts:
        found = fit.check(path, **options)
        yield {
            "share": share,
            "held": found.status == "running" and found.lower <= seconds <= found.upper,
            "error": abs(found.median / seconds - 1),
            "width": (found.upper - found.lower) / found.median,
            "rival": abs(found.seconds / done / seconds - 1) if done else float("inf"),
        }


def show_running(title, rows):
    table = pd.DataFrame(rows)
    mean = table.groupby("share")[["error", "rival", "width"]].mean()
    falls = int(mean["error"].is_monotonic_decreasing)
    figures = [figure("held by the 90% interval", table["held"].mean(), "{:.0%}", at_least=0.85)]
    for share, (error, rival, width) in mean.iterrows():
        figures += [
            figure(
                f"error at {share:.0%}, and half the rival's", error, "{:.1%}", at_most=rival / 2
            ),
            figure("  the interval's width", width, "{:.0%}"),
        ]
    show(
        f"{len(table)} cuts of {title}", [*figures, figure("error falls", falls, "{}", at_least=1)]
    )


def spark_cases():
    """The logs to fit, and the repeats that are held out. Each Q26 log is fitted in turn."""
    folder = shared("spark-scaling")
    q26 = [sorted((folder / "q26").glob(f"executors-{size}-*")) for size in SIZES]
    days = [sorted((folder / "wordcount").glob(f"day-{day}-*")) for day in (1, 2)]
    return {
        "Q26": [([log], [x for x in logs if x != log]) for logs in q26 for log in logs],
        "wordcount": [(a[:3], a[3:] + b) for a, b in (days, days[::-1])],
    }


def spark(folder):
    chances = []
    for name, cases in spark_cases().items():
        rows = []
        for known, others in cases:
            fit = forerun.fit_spark(known, **SHORT)
            for log in others:
                found = fit.check(log)
                chances.append(found.p_longer)
                rows += running(fit, cut_logs(log, folder), found.seconds)
        show_running(name, rows)
    chances, figures = pd.Series(chances), []
    for risk in RISKS:
        most = binom.ppf(0.975, len(chances), risk)
        for status, alarms in [("slow", chances < risk), ("fast", chances > 1 - risk)]:
            name = f"called {status} at a risk of {risk:.0%}"
            figures.append(figure(name, alarms.sum(), "{:.0f}", at_most=most))
    show(f"{len(chances)} held-out repeats", figures)


def pipelines(folder):
    """Each trace of `rangeland` is forecast from the other two."""
    traces = {n: shared("pipelines") / "rangeland" / f"nodes-{n}.txt.gz" for n in (1, 5, 15)}
    rows = []
    for size, trace in traces.items():
        others = [n for n in traces if n != size]
        fit = forerun.fit_pipeline([traces[n] for n in others], others, **SHORT)
        seconds = forerun.inspect(trace)["seconds"]
        rows += running(fit, cut_traces(trace, folder), seconds, machines=size)
    show_running("rangeland", rows)


def speed(folder):
    known, others = spark_cases()["Q26"][6]
    forerun.fit_spark(known, **SHORT).save(path := folder / "fit.nc")
    cut = [log for _, log, _ in cut_logs(others[0], folder)][-1]

    def command(*words):
        words = [sys.executable, "-m", "forerun", *map(str, words)]
        return lambda: subprocess.run(words, capture_output=True, check=True)

    commands = [command("predict", path, "executors=6")]
    predict, *checks = fastest(commands + [command("check", path, x) for x in (others[0], cut)], 3)
    figures = [
        figure(f"check of a {kind} run, over predict", seconds / predict, "{:.2f}×", at_most=2)
        for kind, seconds in zip(["finished", "running"], checks, strict=True)
    ]
    show("Whole commands on Q26", [figure("predict", predict, "{:.2f} s"), *figures])


if __name__ == "__main__":
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    for study in (spark, pipelines, speed):
        if study.__name__ in sys.argv or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as scratch:
                study(Path(scratch))
