"""The priors of the whole-run model."""

from dataclasses import dataclass, field

from forerun.models.priors import POSITIVE, REAL, LogNormal, Prior, check_fields

# The degrees of freedom of the Student t distributions.
SLOPE_NU, BEND_NU, PROGRAM_NU = 3, 2, 4
# With `by`, how much programs usually differ in each parameter, on the log scale if it is positive.
PROGRAM_SD = {"slope": 0.4, "bend": 0.08, "floor_odds": 1.0, "scatter": 0.7}


@dataclass(frozen=True, kw_only=True)
class RunPriors:
    """Priors for `fit_runs`, on the scale of log time. A pair is a log-normal's median and spread.

    noise: the standard deviation between repeats.
    short_noise: a further one, at a central run, whose variance grows as runs get shorter.
    amplitude: the size of the GP, which is what the curve misses.
    length_scale: the GP's typical one, in standard deviations of a setting.
    length_spread: the standard deviation of each setting's log length scale around that.
    slope: the scale of the Student t on the slopes of log time on each log setting.
    bend: the scale of the Student t on how far each exponent's size lies from 1.
        With k numbers among the settings, `slope` is divided by √k and `bend` multiplied by it.
    floor_odds: with several numbers, the part of a short run that none removes, over the rest.
    category_sd: the standard deviation of a category's effect.
    program_spread: with `by`, a multiplier of how much the programs differ in each parameter.

    Every field also takes a PyMC distribution, such as `pm.HalfNormal.dist(0.1)`. For `slope` and
    `bend` it replaces the Student t, and for `length_spread` it makes that number a variable.
    """

    noise: Prior = field(default=LogNormal(0.04, 0.7))
    short_noise: Prior = field(default=LogNormal(0.02, 1.0))
    amplitude: Prior = field(default=LogNormal(0.15, 0.9))
    length_scale: Prior = field(default=LogNormal(2.8, 0.6))
    length_spread: float | Prior = field(default=0.8, metadata={"support": POSITIVE})
    slope: float | Prior = field(default=1.0, metadata={"support": REAL})
    bend: float | Prior = field(default=0.11, metadata={"support": REAL})
    floor_odds: Prior = field(default=LogNormal(0.2, 1.2))
    category_sd: Prior = field(default=LogNormal(0.25, 0.6))
    program_spread: Prior = field(default=LogNormal(1.0, 0.4))

    def __post_init__(self) -> None:
        check_fields(self)
