"""What a fit of runs adds to its report."""

from dataclasses import replace

from forerun.data.runs.table import Runs
from forerun.data.tables.names import first_few
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.fits.record import Record
from forerun.inference.runs.forecaster import RunForecaster
from forerun.inference.runs.review.effects import Effects
from forerun.inference.runs.surface import Surface
from forerun.reports.page import Contents
from forerun.reports.runs.resources import resources
from forerun.reports.runs.scaling import curve_settings, scaling
from forerun.reports.runs.settings import importance
from forerun.reports.runs.tested import in_time_order, left_out
from forerun.reports.words import counted, span

WATCHED = ("noise", "amplitude")
MOST_LISTED = 12


def run_contents(record: Record, seed: int) -> dict[str, Contents]:
    """The contents of each resource's model, and under "" what is said of whole runs."""
    forecaster = RunForecaster(record, seed)
    effects = Effects(forecaster)
    swings = effects.swings()
    along = curve_settings(effects, list(swings.index))
    parts = [
        *resources(effects, along),
        *importance(effects, swings),
        *scaling(effects, along),
        *left_out(forecaster),
        *in_time_order(forecaster),
    ]
    models = {
        name: Contents([], [], _fingerprint(surface), WATCHED)
        for name, surface in forecaster.surfaces.items()
    }
    first = next(iter(models))
    models[first] = replace(models[first], facts=_facts(forecaster.runs))
    findings, sections = [finding for finding, _ in parts], [section for _, section in parts]
    whole = replace(models.get("", Contents([], [], "")), findings=findings, sections=sections)
    return {"": whole, **{name: own for name, own in models.items() if name}}


def _fingerprint(surface: Surface) -> str:
    """LOO scores the points, so two fits must group the same runs into them in the same way."""
    points = surface.points
    return fingerprint(surface.runs.times()[surface.model], points.of_run, points.censored)


def _facts(runs: Runs) -> dict[str, str]:
    timeouts = int(runs.results["timed_out"].sum())
    facts = {
        "measured": counted(len(runs), "run")
        + f", of which {timeouts:,} timed out" * (timeouts > 0),
        "time column": f"{runs.roles.time}, with plain numbers in {runs.unit}",
    }
    for name, values in runs.settings.items():
        if values.dtype.kind == "f":
            words = span(values.min(), values.max())
        else:
            levels = sorted(set(values))
            words = first_few(levels, MOST_LISTED)
        facts[f"setting {name}"] = words
    return facts
