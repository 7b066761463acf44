"""What a trace is too thin to teach, in words."""

import pandas as pd

from forerun.data.tasks.parts import Part
from forerun.data.tasks.trace import BLOCK

WIDER = "comes from the priors, so such forecasts have wide intervals"


def gaps(events: pd.DataFrame) -> list[str]:
    """`events` are one machine type's, as `split_into_parts` gives them."""
    notes = []
    for name, thing in [("machines", "cluster size"), ("slots", "slot count")]:
        if events[name].nunique() == 1:
            notes.append(
                f"The trace has one {thing} ({name}={events[name].iloc[0]}). "
                f"What happens at any other {WIDER}."
            )
    if len(events.drop_duplicates(list(BLOCK))) == 1:
        notes.append(f"The trace has one block shape. Compute speed at any other {WIDER}.")

    reads = events[events["phase"] == "read"]
    all_copies = reads["local"].isna() & (reads["machines"] <= reads["replication"])
    if ((reads["local"] == 1) | all_copies).all():
        notes.append(f"Every read in the trace is local. The time of a remote read {WIDER}.")
    elif (reads["local"] == 0).all():
        notes.append(f"Every read in the trace is remote. The time of a local read {WIDER}.")

    untimed = events["busy"].isna().groupby(events["run"]).all()
    if untimed.any():
        which = "The tasks" if untimed.all() else f"In {untimed.sum()} runs, the tasks"
        notes.append(
            f"{which} have no 'start', so all slots are taken as busy throughout. "
            "Jobs with a short last wave may finish sooner than forecast."
        )

    is_init = events["part"] == Part.init
    if zeros := int((events["measured"][~is_init] == 0).sum()):
        floor = events["seconds"].min()
        notes.append(
            f"A time of exactly 0 is too short to measure. The trace has {zeros:,}, "
            f"taken as {floor:.3g} s."
        )
    if events["measured"][is_init].sum() < -0.01 * events["measured"][~is_init].sum():
        notes.append(
            "Tasks are shorter than the sum of their reads, compute and writes. The model takes "
            "these to happen one after another, so its forecasts will be too long."
        )
    return notes
