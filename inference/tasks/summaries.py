"""The statistics behind the figures in a task fit's report.

They are curves of each part's rate along one setting, histograms of measured times beside simulated
ones, the calibration of left-out events, and a typical task's time and schedule.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import arviz_stats as azs
import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.arrays import Floats
from forerun.data.job_graph import JobGraph
from forerun.data.tasks.jobs import Job
from forerun.data.tasks.load import copies_sent
from forerun.data.tasks.parts import PARTS, Part
from forerun.data.tasks.reader import BLOCK, CLUSTER, SETTINGS
from forerun.data.tasks.sparsity import SPARSITY
from forerun.inference.seeds import stream
from forerun.inference.simulate import Durations, Machines, simulate
from forerun.inference.tasks.events import PHASE_NAMES, FittedTrace
from forerun.inference.tasks.idle_slots import IdleSlotSpeedup
from forerun.inference.tasks.posterior import TaskPosterior
from forerun.inference.tasks.task_times import task_times
from forerun.models.tasks import terms

BAND = (0.05, 0.5, 0.95)
DRAWS = 400
STEPS = 40
MIN_READS = 2.5  # a run with fewer reads of a kind says too little to be shown
MIN_BINS, MAX_BINS = 12, 48
MAX_SIZES = 8
WAVES = 3.5


@dataclass(frozen=True)
class Curve:
    """A part's rate along one setting, in seconds for a unit of volume.

    Reads and writes have every other slot moving a tile too, and compute has the cores to itself.
    `band` has a row for each quantile in `BAND`. Each measured run gives one `run_x` and one
    `run_rate`, which the model has adjusted from the run's settings to those of the curve.
    """

    x: Floats
    band: Floats
    run_x: Floats
    run_rate: Floats

    def median_at(self, x: float) -> float:
        return float(np.interp(x, self.x, self.band[1]))


def typical(posterior: TaskPosterior) -> dict[str, Any]:
    """The largest measured cluster, with a typical block of whole tiles."""
    largest = posterior.runs.sort_values(["machines", "slots"]).iloc[-1]
    settings: dict[str, Any] = {name: int(largest[name]) for name in (*CLUSTER, "tile")}
    settings |= {name: float(largest[name]) for name in SPARSITY}
    units = {name: min(settings["tile"], int(posterior.runs[name].min())) for name in BLOCK}
    return settings | {name: n * round(posterior.centre[name] / n) for name, n in units.items()}


def by_cluster_size(fitted: FittedTrace, part: Part, smallest: int) -> Curve:
    """From `smallest` machines to the largest measured cluster, or past the last knot."""
    settings = typical(fitted.posterior)
    bends = np.arange(smallest, 2 * settings["replication"] + 3)
    spread = np.geomspace(smallest, max(smallest, settings["machines"]), STEPS).round()
    return PartRate(fitted, part).along("machines", np.union1d(bends, spread))


def average_read(posterior: TaskPosterior, local: Curve, remote: Curve) -> Floats:
    """The two curves' medians along `local.x`, each weighted by its share of the reads."""
    share = terms.local_share(typical(posterior) | {"machines": local.x}) * (
        1 - posterior.parameters.miss.mean()
    )
    blend: Floats = share * local.band[1] + (1 - share) * np.interp(
        local.x, remote.x, remote.band[1]
    )
    return np.where(local.x < remote.x[0], local.band[1], blend)


def compute_curves(fitted: FittedTrace) -> dict[str, Curve]:
    """Along each input of the GP, a little beyond what was measured."""
    rate, runs = PartRate(fitted, Part.compute), fitted.posterior.runs
    low, high = (runs.min() / 1.5).clip(lower=1), (runs.max() * 1.5).clip(lower=2)
    return {
        name: rate.along(name, np.geomspace(low[name], high[name], STEPS))
        for name in terms.COMPUTE_INPUTS
    }


class PartRate:
    """One part's trend and GP, without the misfit of single settings and runs."""

    def __init__(self, fitted: FittedTrace, part: Part):
        self.posterior, self.part = fitted.posterior, part
        self._streamed = fitted.sample("read")["streamed"].mean()
        self._misfit = self._run_misfit(_measured_log_rate(fitted, part))

    def along(self, name: str, x: Floats) -> Curve:
        posterior, part = self.posterior, self.part
        run_x = posterior.runs[name].to_numpy(float)[self._misfit.index]
        on_curve = (x[0] <= run_x) & (run_x <= x[-1])
        values, index = np.unique(np.concatenate([x, run_x[on_curve]]), return_inverse=True)
        settings = {key: np.full(len(values), value) for key, value in typical(posterior).items()}
        settings = terms.with_volumes(settings | {name: values}) | {"streamed": self._streamed}

        load = settings["slots"] - 1 / settings["machines"]
        if part == Part.compute:
            load = np.zeros_like(load)
        elif part == Part.write and posterior.load_by_resource:
            load = load * copies_sent(settings)
        mean, sd = self._surface(settings)
        mean += posterior.regression(settings, DRAWS)[:, part]
        mean += np.log1p(posterior.parameters.contention[:DRAWS, part, None] * load)
        draws = mean + sd * stream(posterior.seed, "curve").standard_normal((len(mean), 1))
        return Curve(
            x,
            np.exp(np.quantile(draws[:, index[: len(x)]], BAND, axis=0)),
            run_x[on_curve],
            np.exp(mean.mean(axis=0)[index[len(x) :]] + self._misfit.to_numpy()[on_curve]),
        )

    def _run_misfit(self, measured: "pd.Series[float]") -> "pd.Series[float]":
        posterior = self.posterior
        settings = terms.with_volumes({name: posterior.runs[name].to_numpy() for name in SETTINGS})
        trend = terms.trend_by_part(
            posterior.trend[:DRAWS], posterior.knot[:DRAWS], settings, posterior.centre
        )
        smooth: Floats = (trend[:, self.part] + self._surface(settings)[0]).mean(axis=0)
        return measured - smooth[measured.index]

    def _surface(self, settings: terms.Settings) -> tuple[Floats, Floats]:
        """The mean and standard deviation of the GP given its nodes, as draw × row."""
        inputs, index = np.unique(terms.gp_inputs(self.part, settings), axis=0, return_inverse=True)
        mean, sd = self.posterior.surface_at([self.part], inputs, DRAWS)
        return mean[:, 0, index], sd[:, 0, index]


def _measured_log_rate(fitted: FittedTrace, part: Part) -> "pd.Series[float]":
    """By run, with the effects of load and of the sampled slopes taken out."""
    model, events = fitted.model.thinned(10), fitted.events
    is_read = part <= Part.remote_read
    weight = 1.0 * (events["part"] == part)
    if is_read:
        weight = events["p_local"] if part == Part.local_read else 1 - events["p_local"]
    events = events.assign(weight=weight)[weight > 0.01]
    if events.empty:
        return pd.Series(index=pd.Index([], dtype=int), dtype=float)
    log_scale = model.log_mean(events, part) - model.run_rate[:, part, events["run"]]
    weighted = events["weight"] * events["seconds"] * np.exp(-log_scale.mean(axis=0))
    sums = events[["run", "weight"]].assign(rate=weighted).groupby("run").sum()
    if is_read:
        sums = sums[sums["weight"] > MIN_READS]
    return pd.Series(np.log(sums["rate"] / sums["weight"]))


@dataclass(frozen=True)
class PredictiveHistogram:
    """The share of times in each bin. `posterior` has a row for each quantile in `BAND`."""

    edges: Floats
    measured: Floats
    prior: Floats
    posterior: Floats
    measured_mean: float
    posterior_mean: float


@dataclass(frozen=True)
class ReadHistograms:
    """The share of reads in each bin of seconds for a byte, as local (row 0) and remote."""

    edges: Floats
    measured: Floats
    model: Floats


def phase_histogram(fitted: FittedTrace, phase: str) -> PredictiveHistogram:
    """The single events of one phase."""
    events, rng = fitted.sample(phase), stream(fitted.seed, "predictive", phase)
    prior = fitted.prior_seconds(phase)
    return _predictive(events["seconds"].to_numpy(), prior, fitted.model.replicate(events, rng))


def task_histogram(fitted: FittedTrace) -> PredictiveHistogram:
    """Whole tasks. The prior is so wide that it is drawn only for an average task."""
    per_task = fitted.events["phase"].value_counts() / fitted.events["task"].nunique()
    prior = np.sum([n * fitted.prior_seconds(str(p)).mean(axis=1) for p, n in per_task.items()], 0)
    measured, posterior = fitted.replicate_tasks()
    return _predictive(measured, prior, posterior)


def read_histograms(fitted: FittedTrace) -> ReadHistograms:
    """Measured reads count towards each locality by their posterior probability of it."""
    reads, model = fitted.sample("read"), fitted.model.thinned(40)
    rng = stream(fitted.seed, "mixture")
    volume, p_local = reads["volume"].to_numpy(), reads["p_local"].to_numpy()
    rate = reads["seconds"].to_numpy() / volume
    edges, chance = _edges(rate, margin=2), model.local_prior(reads)
    simulated = []
    for part, weight in [(Part.local_read, chance), (Part.remote_read, 1 - chance)]:
        seconds = model.replicate_as(reads, part, rng)
        simulated.append(_shares(seconds / volume, edges, weight))
    measured = [_shares(rate, edges, weight) for weight in (p_local, 1 - p_local)]
    return ReadHistograms(edges, np.array(measured), np.array(simulated))


def loo_pit(idata: xr.DataTree) -> dict[str, Floats]:
    """By phase, the chance of a time below each stored event's, had the fit not seen that event."""
    with warnings.catch_warnings(action="ignore"):
        # Without `reff`, ArviZ computes every parameter's effective draws, which is slow.
        weights = azs.loo(idata, pointwise=True, reff=1.0).log_weights
    weights = np.exp(weights - weights.max(["chain", "draw"]))
    new, measured = (
        idata[group]["log_seconds"] for group in ("posterior_predictive", "observed_data")
    )
    pit = (weights * (new < measured)).sum(["chain", "draw"]) / weights.sum(["chain", "draw"])
    return {phase: pit.to_numpy()[pit["phase"] == phase] for phase in PHASE_NAMES}


def local_shares(fitted: FittedTrace) -> tuple[float, float]:
    """The share of local reads among all reads, by count and by time."""
    reads = fitted.events[fitted.events["phase"] == "read"]
    return reads["p_local"].mean(), float(np.average(reads["p_local"], weights=reads["seconds"]))


def _predictive(measured: Floats, prior: Floats, posterior: Floats) -> PredictiveHistogram:
    edges = _edges(measured, margin=4)
    return PredictiveHistogram(
        edges,
        _shares(measured, edges),
        _shares(prior, edges),
        np.quantile([_shares(draw, edges) for draw in posterior], BAND, axis=0),
        float(measured.mean()),
        float(posterior.mean()),
    )


def _edges(values: Floats, margin: float) -> Floats:
    bins = int(np.clip(2 * np.sqrt(len(values)), MIN_BINS, MAX_BINS))
    return np.geomspace(values.min() / margin, values.max() * margin, bins + 1)


def _shares(values: Floats, edges: Floats, weights: Floats | None = None) -> Floats:
    return np.histogram(values, edges, weights=weights)[0] / values.size


def time_by_part(posterior: TaskPosterior) -> pd.DataFrame:
    """The expected seconds of each part (columns) on measured numbers of machines (rows)."""
    sizes = np.unique(posterior.runs["machines"]).astype(int)
    sizes = sizes[np.unique(np.linspace(len(sizes) - 1, 0, MAX_SIZES).round().astype(int))]
    no_noise, rows = np.zeros((min(DRAWS, posterior.size), len(Part))), []
    for machines in sizes:
        job = _job(typical(posterior) | {"machines": int(machines)})
        (times,) = task_times(posterior, [(job, job.products())], no_noise)
        rows.append(times.by_part.mean(axis=0)[:, 0])
    return pd.DataFrame(rows, sizes, list(PARTS))


def one_schedule(posterior: TaskPosterior) -> pd.DataFrame:
    """A few waves of typical tasks on the largest measured cluster, under one posterior draw."""
    job = _job(typical(posterior))
    stage, rng = job.products(), stream(posterior.seed, "schedule")
    (times,) = task_times(posterior, [(job, stage)], rng.standard_normal((1, len(Part))))
    return schedule(times.draw(slice(1), stage, rng)[0], job.machines * job.slots, times.speedup)


def schedule(seconds: Floats, slots: int, speedup: IdleSlotSpeedup) -> pd.DataFrame:
    """Each task's `slot`, `wave`, `start` and `end`, as a forecast works them out."""
    graph, machines = JobGraph.single_stage(len(seconds)), Machines.of_slots(slots)
    by_task = simulate(graph, machines, Durations(seconds[None]), by_task=True).tasks
    assert by_task is not None
    start, end, slot = (values[0] for values in by_task)
    wave = np.arange(len(seconds)) // slots
    tasks = pd.DataFrame({"slot": slot, "wave": wave, "start": start, "end": end})
    last = tasks.drop_duplicates("slot", keep="last")["end"]
    # Each of the last tasks is sped up by the slots that fell idle before it.
    ends = speedup.finish(slice(1), np.minimum.outer(last.to_numpy(), last.to_numpy()), slots)
    tasks.loc[last.index, "end"] = ends
    return tasks


def _job(settings: dict[str, Any]) -> Job:
    """A few waves of tasks with these settings."""
    tasks = int(np.ceil(WAVES * settings["machines"] * settings["slots"]))
    rows, inner, cols = (settings[name] for name in BLOCK)
    others = {name: value for name, value in settings.items() if name not in BLOCK}
    return Job(rows * tasks, inner, cols, tasks, 1, 1, **others)
