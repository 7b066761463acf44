"""The pipeline model, as a PyMC graph."""

from collections.abc import Sized
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from forerun.models.pipeline.observations import OUTCOMES, Observations
from forerun.models.pipeline.priors import PipelinePriors
from forerun.models.priors import Tensor, prior

# How much processes differ from the typical one, on the log scale or in log odds.
LEVEL_SD, SPREAD_SD, TAIL_SD, RETRY_SD, DELAY_SD, SLOWDOWN_SD = 2.5, 0.6, 1.3, 1.5, 0.8, 1.3
RATIO_NU = 4


def pipeline_model(
    observed: Observations, priors: PipelinePriors, *, keep_empty: bool = False
) -> pm.Model:
    """Each process's time, upper tails, retries, waits and slowdown, all partially pooled.

    A variable with no entries, such as `log_ratio` when there is one trace, is left out.
    `keep_empty` keeps it, so that all traces have one structure of graph and share its code.
    """
    tails = observed.tails[observed.tails["above"] > 0]
    coords: dict[str, Sized] = {
        "process": observed.pipeline.processes,
        "outcome": OUTCOMES,
        "trace": range(len(observed.pipeline.traces)),
        "task": range(len(observed.times)),
        "measured_tail": range(len(tails)),
        "delayed_task": range(len(observed.delays)),
        "waiting_task": range(len(observed.handovers)),
        "comparison": range(len(observed.ratios)),
    }
    present = {dim: labels for dim, labels in coords.items() if len(labels) or keep_empty}
    with pm.Model(coords=present) as model:
        _times(observed.times, priors)
        _tails(tails, priors)
        _retries(observed.processes, priors)
        _waits(observed, priors)
        _slowdown(observed, priors)
    return model


def _has(dim: str) -> bool:
    return dim in pm.modelcontext(None).coords


def _data(dim: str, **columns: Any) -> list[Tensor]:
    return [pm.Data(f"{dim}_{name}", np.asarray(v), dims=dim) for name, v in columns.items()]


def _times(times: pd.DataFrame, priors: PipelinePriors) -> None:
    """log seconds ~ Normal(level, process_spread), for the tasks of each process."""
    typical = pm.Normal("typical_level", np.log(60), 2)
    level = pm.Normal("level", typical, LEVEL_SD, dims="process")
    log_spread = pt.log(prior("spread", priors.spread))
    spread = pm.LogNormal("process_spread", log_spread, SPREAD_SD, dims="process")
    if _has("task"):
        of, y = _data("task", process=times["process"], log_time=np.log(times["seconds"]))
        pm.Normal("log_seconds", level[of], spread[of], observed=y, dims="task")


def _tails(tails: pd.DataFrame, priors: PipelinePriors) -> None:
    """Peaks over a threshold, for each process's longest times and largest peaks of memory:

        value / threshold − 1 ~ Exponential(mean = tail_scale), so that their sum is a Gamma

    Memory often has a hard ceiling and a long lower tail, so only the upper tail decides a request.
    """
    typical = pt.log(prior("tail", priors.tail, "outcome"))
    scale = pm.LogNormal("tail_scale", typical, TAIL_SD, dims=("process", "outcome"))
    if _has("measured_tail"):
        columns = tails[["process", "outcome", "above", "excess"]]
        of, outcome, above, excess = _data("measured_tail", **dict(columns.rename(columns=str)))
        pm.Gamma("excess", above, 1 / scale[of, outcome], observed=excess, dims="measured_tail")


def _retries(processes: pd.DataFrame, priors: PipelinePriors) -> None:
    """retries ~ Binomial(attempts, retry_chance)."""
    offset = pm.Normal("retry_offset", dims="process")
    log_odds = prior("retry_log_odds", priors.retry_log_odds) + RETRY_SD * offset
    pm.Deterministic("retry_chance", pm.math.sigmoid(log_odds), dims="process")
    n, retries = _data("process", attempts=processes["attempts"], retries=processes["retries"])
    pm.Binomial("retries", n, logit_p=log_odds, observed=retries, dims="process")


def _waits(observed: Observations, priors: PipelinePriors) -> None:
    """Gamma waits: a delay with a mean for each process, and a handover with one for all."""
    shape = pm.LogNormal("wait_shape", np.log(1.5), 0.5)
    typical = pt.log(prior("delay", priors.delay))
    delay = pm.LogNormal("process_delay", typical, DELAY_SD, dims="process")
    if _has("delayed_task"):
        delays = observed.delays
        of, seconds = _data("delayed_task", process=delays["process"], seconds=delays["delay"])
        pm.Gamma("delay_seconds", shape, shape / delay[of], observed=seconds, dims="delayed_task")
    handover = prior("handover", priors.handover)
    if _has("waiting_task"):
        (seconds,) = _data("waiting_task", seconds=observed.handovers)
        pm.Gamma("handover_seconds", shape, shape / handover, observed=seconds, dims="waiting_task")


def _slowdown(observed: Observations, priors: PipelinePriors) -> None:
    """How the same tasks' time differs between another trace and the template:

    log_ratio ~ StudentT(log(1 + slowed_share · (relative load ^ load_power − 1)) + run effects)
    logit(slowed_share) = slowdown_log_odds + log(exposure) + an effect for the process
    """
    processes, ratios = observed.processes, observed.ratios
    (exposure,) = _data("process", exposure=processes["exposure"])
    log_odds = prior("slowdown_log_odds", priors.slowdown_log_odds) + pt.log(exposure)
    log_odds += SLOWDOWN_SD * pm.Normal("slowdown_offset", dims="process")
    share = pm.Deterministic("slowed_share", pm.math.sigmoid(log_odds), dims="process")
    power = prior("load_power", priors.load_power)
    run = prior("run_sd", priors.run_sd) * pm.Normal("run_offset", dims="trace")
    process_sd, jitter = prior("process_sd", priors.process_sd), prior("jitter", priors.jitter)
    if _has("comparison"):
        relative = ratios["load"] / processes["load"].to_numpy()[ratios["process"]]
        columns = ratios[["process", "trace", "jitter_share", "rounding", "log_ratio"]]
        load, of, trace, jitter_share, rounding, y = _data(
            "comparison", load=relative, **dict(columns.rename(columns=str))
        )
        mu = pt.log1p(share[of] * (load**power - 1)) + run[trace] - run[0]
        # Both traces have their noise.
        sd = pt.sqrt(2 * (process_sd**2 + jitter**2 * jitter_share) + rounding)
        pm.StudentT("log_ratio", RATIO_NU, mu=mu, sigma=sd, observed=y, dims="comparison")
