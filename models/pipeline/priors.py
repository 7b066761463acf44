"""The priors of the pipeline model."""

from dataclasses import dataclass, field

from forerun.models.priors import LogNormal, Normal, Prior, check_fields


@dataclass(frozen=True, kw_only=True)
class PipelinePriors:
    """Priors for `fit_pipeline`. Each is for the typical process, around which the others vary.

    A pair is a log-normal's median and spread, or for a log odds a Normal's mean and standard
    deviation. Every field also takes a PyMC distribution.

    spread: the standard deviation of log time between the tasks of one process.
    tail: by how much the longest or largest tasks pass their threshold on average, as a share.
    retry_log_odds: of an attempt failing and being tried again.
    delay, handover: the mean seconds until a task starts: with room, and once room is made.
    slowdown_log_odds: of the share of a fully exposed task's time that grows with the load.
    load_power: the power of the load with which that share grows.
    run_sd, process_sd, jitter: the standard deviations of log time from one run to the next: of all
        the tasks together, of those of one process, and of each task.
    """

    spread: Prior = field(default=LogNormal(0.4, 0.7))
    tail: Prior = field(default=LogNormal(0.08, 1.0))
    retry_log_odds: Prior = field(default=Normal(-6.0, 1.5))
    delay: Prior = field(default=LogNormal(5.0, 1.5))
    handover: Prior = field(default=LogNormal(2.0, 1.0))
    slowdown_log_odds: Prior = field(default=Normal(-2.0, 1.0))
    load_power: Prior = field(default=LogNormal(1.0, 0.15))
    run_sd: Prior = field(default=LogNormal(0.02, 0.6))
    process_sd: Prior = field(default=LogNormal(0.03, 0.6))
    jitter: Prior = field(default=LogNormal(0.08, 0.5))

    def __post_init__(self) -> None:
        check_fields(self)
