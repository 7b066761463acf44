"""What a fit of the thesis's model adds to its report."""

import xarray as xr

from forerun.data.tasks.trace import shown_settings
from forerun.inference.checks.comparison import fingerprint
from forerun.inference.thesis.emulators import Emulators
from forerun.inference.thesis.notes import LEFT_OUT
from forerun.reports.page import Contents, Section
from forerun.reports.thesis.charts import by_cluster_size, compute, knot
from forerun.reports.words import counted, duration, span

WATCHED = ("sigma[write]", "amplitude")
READS = "Local reads cost the same on any cluster. Remote ones follow a line in its size."
WRITES = "Writes follow one line in the cluster's size up to the knot, and another beyond it."
COMPUTE = "Compute follows a Gaussian process over the block's sides and the slots on a machine."


def thesis_contents(trace: xr.DataTree, method: str, seed: int) -> Contents:
    emulators = Emulators(trace, seed)
    runs, cells = emulators.runs, trace["cells"].to_dataset()
    reads = [by_cluster_size(emulators, part) for part in ("local_read", "remote_read")]
    chance = trace["constant_data"]["knot_probability"].to_series()
    writes = [by_cluster_size(emulators, "write"), knot(chance, fixed=method == "conditional")]
    init = f"Every task takes a further {duration(emulators.init)} to initialise."
    return Contents(
        findings=[LEFT_OUT[method]],
        sections=[
            Section("Reads", [READS], reads),
            Section("Writes", [WRITES], writes),
            Section("Compute", [COMPUTE, init], [compute(emulators)]),
        ],
        fingerprint=fingerprint(cells["rate"][cells["part"] >= len(reads)]),
        watched=WATCHED,
        facts={
            "measured": f"{counted(len(runs), 'run')}, "
            f"{counted(int(emulators.repeats.sum()), 'task')}",
            **{name: span(runs[name].min(), runs[name].max()) for name in shown_settings(runs)},
        },
    )
