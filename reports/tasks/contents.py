"""What a task fit adds to its report."""

import xarray as xr

from forerun.data.tasks.trace import shown_settings
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.tasks.review.fitted import Fitted
from forerun.inference.tasks.review.typical_job import time_by_part
from forerun.reports.page import Contents
from forerun.reports.tasks.compute import compute
from forerun.reports.tasks.predictive import predictive
from forerun.reports.tasks.reads import reads
from forerun.reports.tasks.task_time import finding, task_time
from forerun.reports.tasks.writes import writes
from forerun.reports.words import counted, span

WATCHED = ("contention[remote_read]", "contention[write]")


def task_contents(trace: xr.DataTree, seed: int) -> Contents:
    fitted = Fitted(trace, seed)
    by_part = time_by_part(fitted.rates)
    return Contents(
        findings=[finding(fitted.rates, by_part)],
        sections=[
            task_time(fitted.rates, by_part),
            predictive(fitted),
            reads(fitted),
            writes(fitted),
            compute(fitted),
        ],
        # A read's label is part of its likelihood, so `part` must agree as well.
        fingerprint=fingerprint(fitted.events[["seconds", "part"]]),
        watched=WATCHED,
        facts=_facts(fitted),
    )


def _facts(fitted: Fitted) -> dict[str, str]:
    runs, phases = fitted.rates.runs, fitted.events["phase"].value_counts()
    counts = {
        "run": len(runs),
        "task": phases["init"],
        "read": phases["read"],
        "write": phases["write"],
    }
    return {
        "measured": ", ".join(counted(count, thing) for thing, count in counts.items()),
        **{name: span(runs[name].min(), runs[name].max()) for name in shown_settings(runs)},
    }
