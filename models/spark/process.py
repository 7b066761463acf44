"""The equations of the Spark model, which its graph and its forecasts share.

Each function takes PyTensor's variables or NumPy's arrays. Arrays of parameters have a row for
each draw, so stages, cells and tasks lie along the last axis. A cell is one stage in one run.
"""

from typing import Any, NamedTuple

import numpy as np

from forerun.models.priors import Tensor

NU = 4  # the degrees of freedom of the Student t for what changes between runs
MIN_SPREAD = 0.003  # of a log time
TICK = 0.0005  # what a log's rounding to milliseconds adds, in seconds
FAILURE_SHAPE = 0.2  # of the Gamma on a stage's failure rate: failures come in bursts
WARM_UP_NOISE = 0.15  # how much a stage's warm-up differs between runs
GC_GROWTH = 0.5  # the power of a task's data over its memory, which its share of GC follows
FETCH_HOST_POWER = 0.4  # of a host's tasks, which share its link
OVERLAP_NOISE = 0.6  # of a log transfer that is hidden behind the work, and shows only by chance
LATENCY_BYTES = 1e6  # that could be moved in the time that asking for them takes


class Parameters(NamedTuple):
    """What a task's time depends on. `SparkPriors` explains those that all stages share."""

    read_slowdown: Tensor
    compute_slowdown: Tensor
    fetch_slowdown: Tensor
    knee: Tensor
    spill_cost: Tensor
    locality: Tensor
    warm_up: Tensor
    cold_start: Tensor
    crowding: Tensor
    jitter: Tensor
    stage_noise: Tensor
    run_ratio: Tensor
    day_noise: Tensor
    fetch_noise: Tensor
    network_noise: Tensor
    driver_noise: Tensor
    failure_rate: Tensor
    # By stage:
    level: Tensor  # the log seconds of its typical task in the first run, without fetch waits
    warm_up_odds: Tensor  # the log of its warm-up over its work
    later_spread: Tensor
    first_spread: Tensor
    elasticity: Tensor
    stage_growth: Tensor
    stage_slowdown: Tensor
    stage_contention: Tensor
    fetch_rate: Tensor  # the log seconds for a byte from another host, at the first run's load
    # By run:
    run_effect: Tensor
    # By cell, and 0 in the first run:
    offset: Tensor
    warm_up_offset: Tensor


class Stages(NamedTuple):
    """What the first log shows of each stage."""

    mostly_first: Tensor  # whether `level` is that of a first-wave task
    # The shares of its tasks' work. The last three leave out the overhead.
    overhead_share: Tensor
    read_share: Tensor
    compute_share: Tensor
    gc_share: Tensor
    first_busy: Tensor  # its `Conditions` in that log
    first_host_load: Tensor


class Conditions(NamedTuple):
    """The circumstances in which a stage runs, in a log or in a forecast."""

    stage: Tensor
    size: Tensor  # the log of its average task's data, over that in the first run
    pressure: Tensor  # the same for that task's data over its memory
    spilled: Tensor  # the share of its tasks that spill
    busy: Tensor  # slots on the cluster
    host_load: Tensor  # tasks on a task's host, itself included
    remote_bytes: Tensor  # that a task fetches from other hosts, with their share of the latency
    cold_seconds: Tensor  # the cold start that the logs suggest for its average first-wave task
    cores: Tensor  # of an executor


class Tasks(NamedTuple):
    """`relative_size` and `relative_remote` are less their typical values in the task's stage.

    `local_load` is its cell's, plus what the task had over the others in its wave.
    """

    cell: Tensor
    in_first_wave: Tensor
    relative_size: Tensor
    relative_remote: Tensor
    local_load: Tensor


def data_effect(p: Parameters, stages: Stages, at: Conditions) -> Tensor:
    """The log factor on a task's work from its data. The overhead does not grow."""
    overhead = stages.overhead_share[at.stage]
    return np.log(overhead + (1 - overhead) * np.exp(p.stage_growth[..., at.stage] * at.size))


def load_effect(p: Parameters, stages: Stages, at: Conditions) -> Tensor:
    """The log factor on a task's time from the cluster, its host and its memory."""
    s = at.stage
    more_busy = np.log(at.busy / stages.first_busy[s])
    # Each part responds to its own cause, and the rest stays as it is.
    parts = (
        stages.read_share[s] * np.expm1(p.read_slowdown * more_busy)
        + stages.compute_share[s] * np.expm1(p.compute_slowdown * more_busy)
        + stages.gc_share[s] * np.expm1(GC_GROWTH * at.pressure)
    )
    return (
        np.log1p((1 - stages.overhead_share[s]) * parts)
        + np.log1p(p.stage_contention[..., s] * (at.host_load - 1))
        + np.log1p(p.spill_cost * at.spilled)
        + p.stage_slowdown[..., s] * np.log1p(at.busy / p.knee)
    )


def log_transfer(p: Parameters, stages: Stages, at: Conditions) -> Tensor:
    """The log seconds in which a task's shuffle data arrive from other hosts, before noise."""
    return (
        p.fetch_rate[..., at.stage]
        + np.log(at.remote_bytes)
        + p.fetch_slowdown * np.log(at.busy / stages.first_busy[at.stage])
        + FETCH_HOST_POWER * np.log(at.host_load / stages.first_host_load[at.stage])
    )


def fetch_wait(transfer: Any, work: Any) -> Any:
    """Spark fetches while it computes, so a task takes a smooth maximum of the two times."""
    return np.hypot(transfer, work) - work


def transfer_behind(wait: Any, work: Any) -> Any:
    """The inverse of `fetch_wait`."""
    return np.sqrt(wait * (wait + 2 * work))


def hidden_share(transfer: Any, work: Any) -> Any:
    """From 0 for a task that only waits for its data, to 1 for one that never does."""
    return work**2 / (work**2 + transfer**2)


def log_start_up(p: Parameters, at: Conditions) -> Tensor:
    """The log of the further seconds that are expected of a first-wave task, in a typical stage."""
    return np.log((p.warm_up + p.cold_start * at.cold_seconds) * (1 + p.crowding * at.cores))


def work_and_warm_up(
    p: Parameters, stages: Stages, cells: Conditions, tasks: Tasks
) -> tuple[Tensor, Tensor]:
    """Each task's seconds of work, and what it adds in the first wave, without its `offset`."""
    base = p.level - np.log1p(stages.mostly_first * np.exp(p.warm_up_odds))
    contention = p.stage_contention[..., cells.stage]
    cell_work = np.exp(base[..., cells.stage] + data_effect(p, stages, cells))
    cell_work /= 1 + contention * (cells.host_load - 1)  # which is in the offset
    elasticity = p.elasticity[..., cells.stage][..., tasks.cell]
    work = (
        cell_work[..., tasks.cell]
        * np.exp(elasticity * tasks.relative_size + p.locality * tasks.relative_remote)
        * (1 + contention[..., tasks.cell] * (tasks.local_load - 1))
    )
    warm_up = np.exp((base + p.warm_up_odds)[..., cells.stage] + p.warm_up_offset)
    return work, warm_up[..., tasks.cell]


def repeat(residual: Tensor, spread: Tensor, jitter: Tensor) -> tuple[Tensor, Tensor]:
    """The centre and scale of a task's residual in another run, given that in one.

    Within the jitter a residual may be chance, so it shrinks. Far beyond it, it is the task's own.
    """
    variance = (NU * spread**2 + residual**2) / (NU + 1)
    shrinkage = variance / (variance + jitter**2)
    return shrinkage * residual, np.sqrt(variance * (1 - shrinkage**2))
