"""The priors of the whole-run model."""

from dataclasses import dataclass, field

from forerun.models.priors import POSITIVE, REAL, LogNormal, Prior, check_fields

SLOPE_NU = 3


@dataclass(frozen=True, kw_only=True)
class RunPriors:
    """Priors for `fit_runs`, on the scale of log time. A pair is a log-normal's median and spread.

    noise: the standard deviation between repeats.
    amplitude: the size of the GP, which is what the power law misses.
    length_scale: the GP's typical one, in standard deviations of a setting.
    length_spread: the standard deviation of each setting's log length scale around that.
    slope: the scale of the Student t on the power law's slopes, for a standard deviation.
    floor_odds: the part of a central run's time that no setting removes, over the rest.
    category_sd: the standard deviation of a category's effect.

    Every field also takes a PyMC distribution, such as `pm.HalfNormal.dist(0.1)`. For `slope` it
    replaces the Student t, and for `length_spread` it makes that number a variable.
    """

    noise: Prior = field(default=LogNormal(0.04, 0.7))
    amplitude: Prior = field(default=LogNormal(0.25, 0.8))
    length_scale: Prior = field(default=LogNormal(3.3, 0.6))
    length_spread: float | Prior = field(default=0.8, metadata={"support": POSITIVE})
    slope: float | Prior = field(default=0.25, metadata={"support": REAL})
    floor_odds: Prior = field(default=LogNormal(0.35, 1.0))
    category_sd: Prior = field(default=LogNormal(0.25, 0.6))

    def __post_init__(self) -> None:
        check_fields(self)
