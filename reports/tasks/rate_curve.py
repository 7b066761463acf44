"""Drawing a rate along one setting."""

from matplotlib.axes import Axes

from forerun.inference.tasks.review.curves import Curve
from forerun.reports import style

MS_PER_MB = 1e9  # from seconds for a byte
MOST_ON_EVEN_AXIS = 24


def draw_curve(
    axes: Axes, curve: Curve, scale: float, colour: str, label: str, marker: str = "o"
) -> None:
    style.band(axes, curve.x, scale * curve.band, colour, label=label)
    axes.plot(curve.run_x, scale * curve.run_rate, marker, color=colour, ms=3.5, alpha=0.7, mew=0)


def machines_axis(axes: Axes, curve: Curve) -> None:
    if curve.x[-1] > MOST_ON_EVEN_AXIS:
        style.log_scale(axes, "x")
    else:
        style.whole_numbers(axes, "x")
