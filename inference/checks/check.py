"""One record for every check, shared by the terminal, JSON, the fit file and the report."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum

import pandas as pd


class Status(StrEnum):
    """From best to worst."""

    NA = "N/A"
    PASS = "PASS"
    REVIEW = "REVIEW"
    FAIL = "FAIL"


@dataclass(frozen=True)
class Check:
    """`message` says what was found, and `remedy` what to do if that is not a PASS.

    `model` is the machine type or resource, where a fit has several.
    """

    name: str
    status: Status
    value: float | None
    threshold: str
    message: str
    remedy: str
    model: str = ""

    @property
    def title(self) -> str:
        return f"{self.name} ({self.model})" if self.model else self.name

    @property
    def warning(self) -> str:
        return f"{self.status} on {self.title}. {self.message} {self.remedy}"


@dataclass(frozen=True)
class Rule:
    """A check's thresholds: a value beyond `review` gets REVIEW, and one beyond `fail` FAIL."""

    name: str
    remedy: str
    review: float
    fail: float | None = None
    higher_is_better: bool = False

    def judge(self, value: float, good: str, bad: str) -> Check:
        """The check, with the message that fits. A value that is NaN gets the worst status."""
        sign = -1 if self.higher_is_better else 1
        status = Status.PASS
        for limit, beyond in [(self.review, Status.REVIEW), (self.fail, Status.FAIL)]:
            if limit is not None and not sign * value <= sign * limit:
                status = beyond
        return self._check(status, value, good if status is Status.PASS else bad)

    def not_applicable(self, why: str) -> Check:
        return self._check(Status.NA, math.nan, why)

    def _check(self, status: Status, value: float, message: str) -> Check:
        within, beyond = ("≥", "below") if self.higher_is_better else ("≤", "above")
        threshold = f"{within} {round(self.review, 3):g}"
        if self.fail is not None:
            threshold += f"; FAIL {beyond} {round(self.fail, 3):g}"
        shown = float(value) if math.isfinite(value) else None
        return Check(self.name, status, shown, threshold, message, self.remedy)


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """A verdict, which is the worst status among the checks, and the checks behind it."""

    checks: tuple[Check, ...]

    @property
    def verdict(self) -> Status:
        return worst(check.status for check in self.checks)

    @property
    def problems(self) -> list[Check]:
        """The checks that did not pass, failures first."""
        return [
            c for status in (Status.FAIL, Status.REVIEW) for c in self.checks if c.status is status
        ]

    @property
    def headline(self) -> str:
        names = ", ".join(dict.fromkeys(c.name for c in self.problems if c.status is self.verdict))
        if self.verdict is Status.FAIL:
            return f"Do not rely on this fit's forecasts. It failed on {names}."
        if self.verdict is Status.REVIEW:
            return f"This fit can be used with care. Look at {names} first."
        return "This fit passed every check that applies to it."

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            [asdict(check) | {"status": str(check.status)} for check in self.checks]
        )

    def __repr__(self) -> str:
        lines = [f"{self.verdict}: {self.headline}"]
        for check in self.checks:
            figure = (
                "" if check.value is None else f": {check.value:.4g} (wanted {check.threshold})"
            )
            lines += ["", f"{check.status:<7}{check.title}{figure}", f"       {check.message}"]
            if check in self.problems:
                lines.append(f"       Remedy: {check.remedy}")
        return "\n".join(lines)


def worst(statuses: Iterable[Status]) -> Status:
    return max([Status.PASS, *statuses], key=list(Status).index)
