"""A fit, with all that was worked out about it for a report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from forerun.inference.checks.check import Diagnosis
from forerun.inference.fits.record import Record
from forerun.inference.forecasts.accuracy import Accuracy
from forerun.reports.page import Contents


@dataclass(frozen=True)
class Reviewed:
    """`contents` are the family's, for each trace. `seed` and `options` are the report's own."""

    name: str
    record: Record
    seed: int
    options: Mapping[str, Any]
    diagnosis: Diagnosis
    contents: Mapping[str, Contents]
    accuracy: Accuracy | None
