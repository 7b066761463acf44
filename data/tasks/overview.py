"""What a trace holds, for `forerun inspect`."""

from typing import Any

from forerun.data.tasks.trace import BLOCK, PHASES, Trace, shown_settings


def overview(trace: Trace) -> dict[str, Any]:
    events = trace.events
    reads = events[events["phase"] == "read"]
    given = {
        "streamed": events["streamed"].any(),
        "local": reads["local"].notna().any(),
        "host": (events["host"] >= 0).any(),
        "start": events["start"].notna().any(),
        "machine_type": (events["machine_type"] != "").any(),
    }
    return {
        "rows": len(events),
        "runs": events["run"].nunique(),
        "tasks": events["task"].nunique(),
        **{f"{phase}_rows": int((events["phase"] == phase).sum()) for phase in PHASES},
        "local_reads": int((reads["local"] == 1).sum()),
        "remote_reads": int((reads["local"] == 0).sum()),
        "unlabelled_reads": int(reads["local"].isna().sum()),
        **{
            name: sorted(events[name].unique().tolist())
            for name in shown_settings(events)
            if name not in BLOCK
        },
        "block_shapes": len(events.drop_duplicates(list(BLOCK))),
        "machine_types": sorted(set(events["machine_type"].unique()) - {""}),
        "optional_columns": [name for name, present in given.items() if present],
    }
