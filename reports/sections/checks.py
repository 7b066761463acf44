"""Every check behind the verdict."""

from collections import Counter

from forerun.inference.checks.check import Diagnosis, Status
from forerun.reports.page import Section


def checks(diagnosis: Diagnosis) -> Section:
    counts = Counter(check.status for check in diagnosis.checks)
    tally = ", ".join(f"{counts[status]} {status}" for status in reversed(Status) if counts[status])
    text = (
        f"{tally}. The verdict is the worst result among them. REVIEW asks for a look before you "
        "rely on the fit, and FAIL means that you should not rely on it."
    )
    if counts[Status.NA]:
        text += " N/A marks a check that does not apply to this fit."
    return Section("Checks", [text], checks=diagnosis.checks)
