"""The priors of the Spark model."""

from dataclasses import dataclass

from forerun.models.priors import LogNormal, Normal, check_fields


@dataclass(frozen=True, kw_only=True)
class SparkPriors:
    """Priors for `fit_spark`, on the scale of log time.

    A pair is a log-normal's median and spread, or for `slowdown` and `growth` a mean and sd.
    The first four come from TPC-H, through `benchmarks/spark_tpch.py`.

    slowdown: the log of how much longer a task of one second takes on 100 slots than alone.
    knee: on N slots, that log is in proportion to log(1 + N / knee).
    brevity: tasks of t seconds slow down t^−brevity times as much.
    slowdown_spread: the standard deviation of a stage's own factor on the slowdown.
    warm_up: the seconds that a stage's first task on each slot takes over the others.
    crowding: the share of that which each of an executor's cores adds, as all warm up at once.
    skew: the typical spread of the tasks within a stage.
    jitter: the mean of a Gamma, for how much one task differs between runs at most.
    stage_noise: the same for a whole stage of one-second tasks.
    run_ratio: how much whole runs differ, over `stage_noise`.
    driver_noise: how much the driver's own time differs between runs.
    locality: the standard deviation of what reading from another machine adds.
    growth: the power of its data to which a long task's time is proportional.
    failure_rate: the failed attempts for each task.
    """

    slowdown: tuple[float, float] = Normal(0.49, 0.24)
    knee: tuple[float, float] = LogNormal(75, 0.8)
    brevity: float = 0.35
    slowdown_spread: float = 0.49
    warm_up: tuple[float, float] = LogNormal(0.15, 1.2)
    crowding: tuple[float, float] = LogNormal(0.02, 1.3)
    skew: tuple[float, float] = LogNormal(0.2, 0.8)
    jitter: float = 0.08
    stage_noise: float = 0.04
    run_ratio: tuple[float, float] = LogNormal(0.8, 0.5)
    driver_noise: tuple[float, float] = LogNormal(0.08, 0.6)
    locality: float = 0.15
    growth: tuple[float, float] = Normal(0.9, 0.15)
    failure_rate: tuple[float, float] = LogNormal(3e-4, 1.5)

    def __post_init__(self) -> None:
        check_fields(self, distributions=False)
