"""What the figures of a plan share."""

from matplotlib.axes import Axes

from forerun.inference.planning.goal import Goal
from forerun.reports import style

COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PINK, style.SKY, style.RED)
WIDE = 5  # an axis whose ends differ by more than this factor is logarithmic


def time_axis(axes: Axes, goal: Goal, low: float, high: float) -> None:
    """Over these times, and out to the deadline unless that would squeeze them flat."""
    if goal.deadline is not None and low / WIDE < goal.deadline < high * WIDE:
        axes.axvline(goal.deadline, color=style.INK, linewidth=1, linestyle="--", label="deadline")
        low, high = min(low, goal.deadline), max(high, goal.deadline)
    margin = max((high / low) ** 0.04, 1.01)
    axes.set_xlim(low / margin, high * margin)
    if high > WIDE * low:
        style.log_scale(axes, "x")
