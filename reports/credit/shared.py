"""The figures that a fit's report and an evaluation's share. All take plain arrays.

Call them inside `style.house_style()`, and pass the sections made from simulated data through
`marked_simulated`.
"""

from forerun.inference.credit.fitting import SIMULATED
from forerun.reports.credit.calibration import calibration_by_band, calibration_chart
from forerun.reports.credit.caution import caution, marked_simulated
from forerun.reports.credit.exploration import exploration
from forerun.reports.credit.groups import by_group
from forerun.reports.credit.ranking import roc_chart

__all__ = [
    "SIMULATED",
    "by_group",
    "calibration_by_band",
    "calibration_chart",
    "caution",
    "exploration",
    "marked_simulated",
    "roc_chart",
]
