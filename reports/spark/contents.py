"""What a Spark fit adds to its report."""

import numpy as np
import xarray as xr

from forerun.data.spark.reader import Application
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.spark.forecast.new_runs import NewRuns
from forerun.inference.spark.review import Review
from forerun.reports.page import Contents
from forerun.reports.spark.scaling import scaling
from forerun.reports.spark.stages import critical_path, skewed_stages
from forerun.reports.style import counted, duration

WATCHED = ("slowdown", "warm_up")


def spark_contents(trace: xr.DataTree, seed: int) -> Contents:
    review = Review(NewRuns(trace, seed))
    parts = [scaling(review), critical_path(review), skewed_stages(review)]
    return Contents(
        findings=[finding for findings, _ in parts for finding in findings],
        sections=[section for _, section in parts],
        fingerprint=fingerprint(np.asarray(review.app.tasks["seconds"])),
        watched=WATCHED,
        facts=_facts(review.app),
    )


def _facts(app: Application) -> dict[str, str]:
    facts = {
        "measured": f"{counted(len(app.tasks), 'task')} in {counted(len(app.stages), 'stage')}"
    }
    for number, run in enumerate(app.runs.to_dict("records"), start=1):
        facts[f"log {number}"] = (
            f"{duration(run['seconds'])} on {counted(run['executors'], 'executor')} of "
            f"{counted(run['cores'], 'core')}, at input_scale={run['input_scale']:g}"
        )
    return facts
