"""What a fit of the thesis's model leaves out, and what its trace is too thin to teach."""

import numpy as np

from forerun.models.thesis import terms
from forerun.models.thesis.measurements import Measurements

MISSING = (
    "skewed times, differences between runs, the effect of busy slots on reads and writes, "
    "and variation in initialisation"
)
LEFT_OUT = {
    "conditional": "The conditional method fixes the knot, the GP's r and nugget, and which reads "
    f"were local, so it leaves out the doubt about them. It also leaves out {MISSING}. "
    "Expect its intervals to be too narrow.",
    "joint": f"The thesis's likelihood leaves out {MISSING}. "
    "Expect its intervals to be too narrow.",
}
UNMEASURED = {
    "conditional": "is taken to be nil, and intervals do not allow for it",
    "joint": "comes from the priors",
}


def gaps(measured: Measurements, method: str) -> list[str]:
    notes, runs, reads = [], measured.runs, measured.reads
    unmeasured = UNMEASURED[method]
    if runs["machines"].nunique() == 1:
        notes.append(
            f"The trace has one cluster size (machines={runs['machines'].iloc[0]}). "
            f"The effect of size on the rates of reads and writes {unmeasured}."
        )
    if np.linalg.matrix_rank(terms.compute_rows(measured.inputs)) <= len(terms.INPUTS):
        notes.append(
            f"The trace does not vary each of {', '.join(terms.INPUTS)} on its own. "
            f"The trend of compute speed in a direction that it misses {unmeasured}."
        )
    all_copies = reads["local"].isna() & (reads["machines"] <= reads["replication"])
    if ((reads["local"] == 1) | all_copies).all():
        notes.append("The trace's reads are local, so the time of a remote read is a guess.")
    elif (reads["local"] == 0).all():
        notes.append("The trace's reads are remote, so the time of a local read is a guess.")
    if runs["replication"].nunique() > 1:
        notes.append(
            "The trace has several values of replication. The thesis's writes do not depend on "
            f"it, and the knot's range is that of the commonest ({len(measured.knots)})."
        )
    if measured.init < 0:
        notes.append(
            "Tasks are shorter than the sum of their reads, compute and writes. "
            "Initialisation is taken to cost nothing, and forecasts will be too long."
        )
    return notes
