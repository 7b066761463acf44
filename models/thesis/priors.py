"""The priors of the thesis's model, for joint inference. Its closed forms have flat ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from forerun.data.errors import InputError
from forerun.models.priors import LogNormal, as_priors, check_fields
from forerun.models.thesis import terms


@dataclass(frozen=True)
class ThesisPriors:
    """All but `rate` and `r` are multiples of a part's rate. A pair is a median and a spread.

    rate: each part's typical rate, on which its level is centred. The trace fills in the rest.
    transfer_sd: of the coefficients of reads and writes, with machines in units of their mean.
    compute_sd: of the coefficients of the GP's mean.
    noise: the standard deviation of single events.
    amplitude: the standard deviation of the GP.
    r: the GP's kernel is exp(−Σ r_d Δ_d²), over log inputs.

    The last three may be PyMC distributions. The first three describe the Normal prior of the
    coefficients, which is integrated out, so they must be numbers.
    """

    rate: Mapping[str, float] = field(default_factory=dict)
    transfer_sd: float = 2.0
    compute_sd: float = 0.5
    noise: tuple[float, float] = LogNormal(0.3, 1.5)
    amplitude: tuple[float, float] = LogNormal(0.1, 0.8)
    r: tuple[float, float] = LogNormal(0.3, 1.0)

    def __post_init__(self) -> None:
        check_fields(self)
        if unknown := sorted(self.rate.keys() - set(terms.PARTS)):
            raise InputError(
                f"priors, rate: found {unknown[0]!r}, expected one of {list(terms.PARTS)}."
            )


def thesis_priors(given: Any) -> ThesisPriors:
    if given is not None and not isinstance(given, Mapping):
        raise InputError(
            f"priors: found a {type(given).__name__}, expected a dict. The thesis's likelihood "
            f"has different priors: {', '.join(ThesisPriors.__dataclass_fields__)}."
        )
    return as_priors(ThesisPriors, given)
