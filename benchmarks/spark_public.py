"""Public Spark logs: their counts, and each fixed cluster simulated at its own size."""

import re
import warnings

import numpy as np
from common import figure, shared, show, timed

import forerun
from forerun.data.spark.reader import busy_seconds
from forerun.inference.spark.clusters import clusters_of
from forerun.inference.spark.new_runs import NewRuns

LARGE = 13_000


def listed(folder):
    """Each log with its task ends, successes and any seconds, from the table beside the logs."""
    text = (folder.parent / "README.md").read_text().partition("## spark/")[2].partition("## ")[0]
    for names, *cells in (line.split("|")[1:5] for line in text.splitlines() if line[:3] == "| `"):
        numbers = [
            float(n[0].replace(",", "")) for cell in cells if (n := re.search(r"\d\S*", cell))
        ]
        yield from ((folder / name, numbers) for name in re.findall("`(.+?)`", names))


def counts(log):
    try:
        facts = forerun.inspect(log)
    except forerun.InputError:
        return [0, 0]
    return [facts["tasks"], facts["successful_tasks"], facts["seconds"]]


def main():
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    logs = dict(listed(shared("spark")))
    agree = sum(counts(log)[: len(numbers)] == numbers for log, numbers in logs.items())
    errors, figures = [], []
    for log in (log for log, numbers in logs.items() if numbers[0]):
        seconds, fit = timed(forerun.fit_spark, log, seed=1)
        new_runs = NewRuns(fit.trace, fit.seed)
        run = new_runs.app.runs.iloc[0]
        start, finish, _ = new_runs.schedules(clusters_of(new_runs.app.runs)[0], new_runs.size)
        error = np.median(busy_seconds(start, finish)) / run["busy"] - 1
        is_comparable = run["fixed"] and run["whole"]
        if is_comparable:
            errors.append(abs(error))
        found = ", ".join(
            check.name for check in fit._record.checks if check.status in ("REVIEW", "FAIL")
        )
        print(
            f"{log.name[:30]:30} {seconds:3.0f} s {error:+7.1%}",
            "fixed" if is_comparable else "",
            fit.verdict,
            found,
        )
        if logs[log][0] > LARGE:
            figures.append(
                figure(f"fitting {logs[log][0]:,.0f} tasks", seconds, "{:.0f} s", at_most=60)
            )
    show(
        f"\n{len(logs)} logs",
        [
            figure("with the listed counts", agree, "{}", at_least=len(logs)),
            figure(
                f"mean error on {len(errors)} fixed clusters",
                np.mean(errors),
                "{:.1%}",
                at_most=0.07,
            ),
            figure("the worst", max(errors), "{:.1%}"),
            *figures,
        ],
    )


if __name__ == "__main__":
    main()
