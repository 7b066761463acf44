"""Each program's measured range of settings, and rows of settings as seen from that range.

Without `by`, all the runs are of one program.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.runs.space import Space
from forerun.models.runs.observations import Points

# A number that can be negative has no ratios. One standard deviation counts as this log ratio.
SIGNED_LOG_RATIO = 0.5
MARGIN = 1e-7  # a log ratio by which a range is widened, so that even a single value spans one


class Inputs(NamedTuple):
    """Rows of settings. Log ratios are to the smallest value at which the program was measured."""

    x: Floats  # row × setting, standardised for the GP. The program is not among them
    log_ratio: Floats  # row × number
    centre: Floats  # row × number: that of the program's centre
    span: Floats  # row × number: that of its largest measured value
    beyond: Floats  # for each row, its distance from the measured range


@dataclass(frozen=True)
class Ranges:
    """The arrays have a row for each program, and a last one for a program that no run had.

    `level` is the mean of the points. The others are program × number, in the units of `Space`.
    """

    space: Space
    level: Floats
    centre: Floats
    scale: Floats
    low: Floats
    high: Floats

    @classmethod
    def of(cls, points: Points) -> "Ranges":
        space, programs = points.space, range(len(points.space.programs) + 1)
        numbers = pd.DataFrame(points.x[:, ~space.is_category])
        grouped = numbers.groupby(points.program)
        centre, low, high = (
            grouped.agg(how).reindex(programs).fillna(numbers.agg(how)).to_numpy(float)
            if len(numbers.columns)
            else np.zeros((len(programs), 0))
            for how in ("mean", "min", "max")
        )
        level = pd.Series(points.y).groupby(points.program).mean().reindex(programs)
        if not space.by:  # `Space` has standardised the numbers for this program
            centre, scale = np.zeros_like(centre), np.ones_like(centre)
        else:
            # A program that was run at one value takes the scale of the others.
            spread = grouped.std(ddof=0).reindex(programs).where(high > low)
            scale = spread.fillna(spread.median()).fillna(1).to_numpy(float)
        low = np.minimum(low, centre) - MARGIN / _log_ratio_per_unit(space)
        high = np.maximum(high, centre) + MARGIN / _log_ratio_per_unit(space)
        return cls(space, np.asarray(level.fillna(level.mean())), centre, scale, low, high)

    @property
    def centre_ratio(self) -> Floats:
        return _log_ratio_per_unit(self.space) * (self.centre - self.low)

    @property
    def span(self) -> Floats:
        return _log_ratio_per_unit(self.space) * (self.high - self.low)

    def inputs(self, x: Floats, *, clipped: bool = True) -> Inputs:
        """Of encoded settings. If `clipped`, the GP keeps its edge value beyond the range."""
        space, program = self.space, self.space.program(x)
        logged = np.array([axis.logged for axis in space.axes if not axis.levels], bool)
        numbers, centre = x[:, ~space.is_category], self.centre[program]
        log_ratio = _log_ratio_per_unit(space) * (numbers - self.low[program])
        span = self.span[program]

        # Above the range, distance counts from the smallest value and not from 0. A size that is
        # mostly a fixed part has then been extrapolated as far as the part that varies has.
        gap, width = (np.where(logged, np.expm1(z * logged), z) for z in (log_ratio, span))
        above = np.where(span > 4 * MARGIN, np.log(np.maximum(gap / width, 1)), log_ratio - span)
        if clipped:
            numbers = numbers.clip(self.low[program], self.high[program])
        standard = x.copy()
        standard[:, ~space.is_category] = (numbers - centre) / self.scale[program]
        return Inputs(
            x=standard[:, ~space.is_program],
            log_ratio=log_ratio,
            centre=self.centre_ratio[program],
            span=span,
            beyond=np.linalg.norm(np.maximum(np.maximum(above, -log_ratio), 0), axis=1),
        )


def _log_ratio_per_unit(space: Space) -> Floats:
    numbers = [axis for axis in space.axes if not axis.levels]
    return np.array([axis.scale if axis.logged else SIGNED_LOG_RATIO for axis in numbers])


def category_levels(space: Space) -> list[str]:
    """The labels of the effects that programs share, such as "machine=a1"."""
    axes = [axis for axis in space.axes if axis.levels and axis.name != space.by]
    return [f"{axis.name}={level}" for axis in axes for level in axis.levels]
