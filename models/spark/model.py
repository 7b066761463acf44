"""The Spark model, as a PyMC graph. `process.py` has the equations that forecasts share."""

from collections.abc import Sized
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.linalg import helmert

from forerun.data.spark.reader import Application
from forerun.models.priors import Distribution, Normal, Prior, Tensor, prior
from forerun.models.spark import process
from forerun.models.spark.observations import Observations, columns, day_correlation, task_columns
from forerun.models.spark.priors import SparkPriors
from forerun.models.spark.process import NU, Conditions, Parameters, Stages

# How far stages lie from what they have in common.
LEVEL_SD, WARM_UP_SD, SPREAD_SD, GROWTH_SD, CONTENTION_SD = 2.0, 1.0, 0.7, 0.2, 0.7
ELASTICITY = Normal(0.5, 0.4)
FETCH_RATE = Normal(np.log(1 / 50e6), 1.5)  # log seconds for each byte
LONE_SPREAD = 0.2  # over their number, the least spread that a few tasks can vouch for
KNEE_SLOTS = 100  # on which `slowdown` is stated
FIXED_SECONDS = 0.05  # of a task's running time, which do not grow with its data


def application_model(
    observed: Observations, priors: SparkPriors, *, keep_empty: bool = False
) -> pm.Model:
    """The time of task i of stage s in a run is its fetch wait, and the rest:

        log(rest) = offset + log(work + warm-up, if it is in the first wave) + residual
        work      = exp(level + data_effect + elasticity · its relative size + locality · remote)
        offset    = load_effect + run effect + day effect + stage noise, less those of the first run
        wait      = √(transfer² + rest²) − rest, on average over the stage's tasks
        transfer  = exp(log_transfer + day effect + noise)

    `process.py` defines the three effects, in which reading, computing, garbage collection,
    spilling and fetching each follow their own cause. The observed variables are `log_seconds`,
    which is log(rest), the `log_transfer` that the waits imply, each stage's `failures`, and the
    contrasts between the runs' driver times.

    A variable with no entries, such as `offset` for one log, is left out. `keep_empty` keeps it,
    so that all applications have one structure of graph and share its compiled code.
    """
    app = observed.application
    coords: dict[str, Sized] = {
        "stage": app.stages["id"].to_numpy(),
        "run": app.runs.index,
        "later_run": app.runs.index[1:],
        "stage_run": app.cells.index,
        "cell": app.cells.index[len(app.stages) :],  # those after the first run's
        "shuffle": np.flatnonzero(
            (app.cells["remote_share"] > 0) & (app.cells["shuffle_read"] > 0)
        ),
        "task": range(len(observed.tasks)),
    }
    present = {dim for dim, labels in coords.items() if len(labels) or keep_empty}
    with pm.Model(coords={dim: coords[dim] for dim in coords if dim in present}) as model:
        stages = _data(columns(Stages, app.stages), "stage")
        cells = _data(columns(Conditions, app.cells), "stage_run", prefix="cell_")
        run = pm.Data("cell_run", app.cells["run"], dims="stage_run")
        # The day effects are independent along the eigenvectors of their correlation.
        variances, vectors = np.linalg.eigh(day_correlation(app.runs))
        day_variance = pm.Data("day_variance", variances.clip(1e-9), dims="run")
        day_basis = pm.Data("day_basis", vectors)

        p = _parameters(app, priors, cells)
        run_sd = pt.sqrt((p.stage_noise * p.run_ratio) ** 2 + p.day_noise**2 * day_variance)
        effect = (day_basis * run_sd * pm.Normal("run_z", dims="run")).sum(axis=1)
        p = p._replace(run_effect=pm.Deterministic("run_effect", effect, dims="run"))
        if "cell" in present:
            p = _with_offsets(p, observed, stages, cells, run)
            contrasts = helmert(len(app.runs)) @ app.runs["log_driver"].to_numpy()
            data = pm.Data("measured_driver_contrast", contrasts, dims="later_run")
            pm.Normal("driver_contrast", 0, p.driver_noise, observed=data, dims="later_run")

        _observe_tasks(p, observed, stages, cells)
        if "shuffle" in present:
            days = (day_basis * pt.sqrt(day_variance) * pm.Normal("fetch_z", dims="run")).sum(
                axis=1
            )
            expected = process.log_transfer(p, stages, cells) + p.network_noise * days[run]
            _observe_transfers(expected, p.fetch_noise, app, coords["shuffle"])

        totals = app.cells.groupby("stage")[["tasks", "failures"]].sum()
        mean = p.failure_rate * pm.Data("stage_tasks", totals["tasks"], dims="stage")
        data = pm.Data("measured_failures", totals["failures"], dims="stage")
        pm.NegativeBinomial("failures", mean, process.FAILURE_SHAPE, observed=data, dims="stage")
    return model


def _parameters(app: Application, priors: SparkPriors, cells: Conditions) -> Parameters:
    """The parameters that stages share, and each stage's own about them."""

    def by_stage(name: str) -> Tensor:
        return pm.Data(name, app.stages[name].to_numpy(float), dims="stage")

    def standard(name: str) -> Tensor:
        return pm.Normal(name, dims="stage")

    shared = [name for name in Parameters._fields if hasattr(priors, name)]
    given = vars(priors) | {n: _gamma_about(getattr(priors, n)) for n in ("jitter", "stage_noise")}
    zeros = pt.zeros_like(cells.size)
    p = Parameters(**dict.fromkeys(Parameters._fields, zeros))
    p = p._replace(**{name: prior(name, given[name]) for name in shared})

    # In the first run, a stage's cell has the stage's number.
    counts = {wave: by_stage(f"{wave}_count") for wave in ("later", "first")}
    start_up = process.log_start_up(p, cells)[: counts["first"].shape[0]]
    length, log_skew = by_stage("length"), pt.log(prior("skew", priors.skew))
    slowdown_spread = pt.constant(priors.slowdown_spread, "slowdown_spread: value", dtype="float64")
    derived = {
        "warm_up_odds": _pooled(
            "warm_up_z",
            start_up - pt.log(by_stage("usual")),
            WARM_UP_SD,
            2 * pt.minimum(*counts.values()),
        ),
        **{
            f"{wave}_spread": pt.sqrt(
                pt.exp(2 * _pooled(f"{wave}_z", log_skew, SPREAD_SD, count))
                + (LONE_SPREAD / pt.maximum(count, 1)) ** 2
            )
            for wave, count in counts.items()
        },
        "stage_growth": prior("growth", priors.growth)
        * (length / (length + FIXED_SECONDS))
        * (1 + GROWTH_SD * standard("growth_z")),
        "stage_slowdown": prior("slowdown", priors.slowdown)
        * (by_stage("slowdown_exposure") / pt.log1p(KNEE_SLOTS / p.knee))
        * (1 + slowdown_spread * standard("slowdown_z")),
        "stage_contention": prior("host_contention", priors.host_contention)
        * pt.exp(CONTENTION_SD * standard("contention_z")),
    }
    return p._replace(
        level=pm.Normal("level", pt.log(by_stage("typical")), LEVEL_SD, dims="stage"),
        elasticity=pm.Normal("elasticity", *ELASTICITY, dims="stage"),
        fetch_rate=pm.Normal("fetch_rate", *FETCH_RATE, dims="stage"),
        **{name: pm.Deterministic(name, value, dims="stage") for name, value in derived.items()},
    )


def _with_offsets(
    p: Parameters, observed: Observations, stages: Stages, cells: Conditions, run: Tensor
) -> Parameters:
    """How each stage in each later run differs from the same stage in the first.

    Each stage has its own precision, so its noise over the runs is multivariate Student t.
    """
    model, app = pm.modelcontext(None), observed.application
    first, later = slice(model.dim_lengths["stage"]), slice(model.dim_lengths["stage"], None)
    stage = cells.stage[later]

    # The noise of a stage of few tasks cannot be told from their jitter.
    per_run = observed.tasks.groupby("stage").size() / app.cells.groupby("stage").size()
    floor = (p.jitter**2 + process.MIN_SPREAD**2) / pm.Data("observed_tasks", per_run, dims="stage")
    factor = pm.Data("short_task_factor", app.stages["short_task_factor"], dims="stage")
    precision = pm.Gamma("noise_precision", NU / 2, NU / 2, dims="stage")
    noise = pt.sqrt(((p.stage_noise * factor) ** 2 + floor) / precision)

    trend = process.load_effect(p, stages, cells) + p.run_effect[run]
    in_first_run = trend[first] + noise * pm.Normal("first_noise", dims="stage")
    offset = pm.Normal("offset", trend[later] - in_first_run[stage], noise[stage], dims="cell")

    start_up = process.log_start_up(p, cells)
    count = 2 * pt.minimum(model["first_count"], model["later_count"])[stage]
    sd = 2**0.5 * process.WARM_UP_NOISE
    warm_up = _pooled("crowding_z", start_up[later] - start_up[stage], sd, count, "cell")
    warm_up = pm.Deterministic("warm_up_offset", warm_up, dims="cell")
    return p._replace(
        offset=p.offset[later].set(offset), warm_up_offset=p.warm_up_offset[later].set(warm_up)
    )


def _observe_tasks(
    p: Parameters, observed: Observations, stages: Stages, cells: Conditions
) -> None:
    """A task's residual has its stage's spread, and mostly stays with it from run to run."""
    table = observed.tasks
    tasks = _data(task_columns(observed.application, table), "task", prefix="task_")
    log_seconds, previous = np.log(table["work"].to_numpy()), table["previous"].to_numpy()
    is_repeat = pm.Data("is_repeat", (previous >= 0).astype(float), dims="task")
    before = pm.Data("previous_task", previous.clip(0), dims="task")
    log_before = pm.Data("previous_log_seconds", log_seconds[previous.clip(0)], dims="task")

    work, warm_up = process.work_and_warm_up(p, stages, cells, tasks)
    warm_up, offset = tasks.in_first_wave * warm_up, p.offset[tasks.cell]
    stage = cells.stage[tasks.cell]
    spread = pt.where(tasks.in_first_wave, p.first_spread[stage], p.later_spread[stage])
    residual = log_before - (pt.log(work + warm_up) + offset)[before]
    kept, scale = process.repeat(residual, spread[before], p.jitter)
    # If the task was not in the first wave before, its residual says nothing of its warm-up.
    factor = pt.exp(is_repeat * kept)
    centre = pt.log(work * factor + warm_up * pt.where(tasks.in_first_wave[before], factor, 1))
    rounding = process.MIN_SPREAD**2 + (process.TICK / table["work"].to_numpy()) ** 2
    variance = pt.where(is_repeat, scale, spread) ** 2 + pm.Data("rounding", rounding, dims="task")
    data = pm.Data("measured_log_seconds", log_seconds, dims="task")
    pm.StudentT(
        "log_seconds", NU + 1, mu=offset + centre, lam=1 / variance, observed=data, dims="task"
    )


def _observe_transfers(expected: Tensor, noise: Tensor, app: Application, shuffles: Any) -> None:
    """Where tasks hardly waited, the transfer is only known to be short, and so is censored."""
    table = app.cells.iloc[shuffles]
    cell = pm.Data("shuffle_cell", shuffles, dims="shuffle")
    limit = pm.Data("min_log_transfer", table["min_log_transfer"], dims="shuffle")
    data = pm.Data("measured_log_transfer", table["log_transfer"], dims="shuffle")
    hidden = pm.Data("hidden_share", table["hidden_share"], dims="shuffle")
    sd = pt.sqrt(noise**2 + (process.OVERLAP_NOISE * hidden) ** 2)
    transfer = pm.Normal.dist(expected[cell], sd)
    pm.Censored("log_transfer", transfer, lower=limit, upper=None, observed=data, dims="shuffle")


def _pooled(name: str, mean: Tensor, sd: float, count: Tensor, dim: str = "stage") -> Tensor:
    """Normal(mean, sd), centred as far as `count` tasks inform it, which is what samples best."""
    centering = pt.maximum(count - 1, 0) / (count + 2)
    return pm.Normal(name, centering * mean, sd, dims=dim) + (1 - centering) * mean


def _gamma_about(given: Prior | float) -> Prior:
    """A number stands for the mean of a Gamma of shape 2."""
    if isinstance(given, float):
        return Distribution("Gamma", {"alpha": 2.0, "beta": 2 / given})
    return given


def _data[T: tuple[Any, ...]](arrays: T, dim: str, prefix: str = "") -> T:
    """The same named tuple, with each array as `pm.Data`. Only its indices are whole numbers."""
    return type(arrays)(
        *(
            pm.Data(
                prefix + name, array.astype(int if name in ("stage", "cell") else float), dims=dim
            )
            for name, array in arrays._asdict().items()  # type: ignore[attr-defined]
        )
    )
