"""The priors of the Spark model."""

from dataclasses import dataclass, field

from forerun.models.priors import POSITIVE, REAL, LogNormal, Normal, Prior, check_fields


@dataclass(frozen=True, kw_only=True)
class SparkPriors:
    """Priors for `fit_spark`. Spreads and standard deviations are on the scale of log time.

    A pair is a log-normal's median and spread, or where the default is a `Normal` a mean and sd.
    All but `brevity` and `slowdown_spread` also take a PyMC distribution.

    What load does to a task:
        host_contention: the share of its time that each further task on its host adds.
        read_slowdown, compute_slowdown: the powers of the cluster's busy slots to which the times
            of reading input and of computing are proportional.
        fetch_slowdown: the same for the time in which its shuffle data arrive.
        slowdown: the log of how much longer a task of one second takes on 100 busy slots than
            alone, for want of a better cause. Where `Task Metrics` are logged, it bears only on
            short tasks. It and the next three come from `benchmarks/spark_tpch.py`.
        knee: on N busy slots, that log is in proportion to log(1 + N / knee).
        brevity: tasks of t seconds slow down t^−brevity times as much.
        slowdown_spread: the standard deviation of a stage's own factor on the slowdown.

    What data do to it:
        growth: the power of its data to which a long task's time is proportional.
        spill_cost: the share of its time that spilling to disk adds.
        locality: the standard deviation of what reading from another machine adds.

    Starting up:
        warm_up: the seconds that a stage's first task on each slot takes over the others.
        cold_start: a task's further seconds on an executor that has just started, over what the
            logged overhead of such tasks suggests.
        crowding: the share of both which each of an executor's cores adds, as all start at once.

    Noise:
        skew: the typical spread of the tasks within a stage.
        jitter: the mean of a Gamma, for how much one task differs between runs at most.
        stage_noise: the same for a whole stage of one-second tasks.
        run_ratio: how much whole runs differ, over `stage_noise`.
        day_noise: how much days differ. Runs that are made close together share this.
        fetch_noise, network_noise: how much the time in which shuffle data arrive differs between
            runs, and between days.
        driver_noise: how much the driver's own time differs between runs.
        failure_rate: the failed attempts for each task.
    """

    host_contention: Prior = LogNormal(0.025, 2.0)
    read_slowdown: Prior = LogNormal(0.005, 1.5)
    compute_slowdown: Prior = LogNormal(0.003, 1.6)
    fetch_slowdown: Prior = Normal(0.4, 0.3)
    slowdown: Prior = Normal(0.49, 0.24)
    knee: Prior = LogNormal(75, 0.8)
    brevity: float = 0.35
    slowdown_spread: float = 0.49
    growth: Prior = Normal(0.9, 0.15)
    spill_cost: Prior = LogNormal(0.4, 1.0)
    locality: Prior | float = field(default=0.15, metadata={"support": REAL})
    warm_up: Prior = LogNormal(0.15, 1.2)
    cold_start: Prior = LogNormal(1.0, 0.6)
    crowding: Prior = LogNormal(0.02, 1.3)
    skew: Prior = LogNormal(0.2, 0.8)
    jitter: Prior | float = field(default=0.08, metadata={"support": POSITIVE})
    stage_noise: Prior | float = field(default=0.035, metadata={"support": POSITIVE})
    run_ratio: Prior = LogNormal(0.4, 0.6)
    day_noise: Prior = LogNormal(0.035, 0.4)
    fetch_noise: Prior = LogNormal(0.08, 0.5)
    network_noise: Prior = LogNormal(0.28, 0.3)
    driver_noise: Prior = LogNormal(0.05, 0.6)
    failure_rate: Prior = LogNormal(3e-4, 1.5)

    def __post_init__(self) -> None:
        check_fields(self)
