"""The checks that belong to pipeline fits. Each trace is replayed, and any gap is explained."""

import numpy as np
import pandas as pd
import xarray as xr

from forerun.data.errors import counted, quoted
from forerun.inference.checks.check import Check, Rule
from forerun.inference.pipeline.new_runs import NewRuns

REPLAY = Rule(
    "replay",
    "Give --dag, --machines, --cores and --memory if you know them. Other users' jobs, or limits "
    "such as maxForks, are not in a trace.",
    review=0.1,
    fail=0.5,
)
WHOLE = Rule("whole traces", "Give the trace of a run that went to its end.", review=0)


def pipeline_checks(idata: xr.DataTree, seed: int) -> list[Check]:
    new_runs = NewRuns(idata, seed)
    return [_replay(new_runs), _whole(new_runs.pipeline.traces)]


def _whole(traces: pd.DataFrame) -> Check:
    """Only the template's tasks are forecast, so only its defect matters."""
    name, defect = traces.iloc[0][["name", "defect"]]
    return WHOLE.judge(
        bool(defect),
        "Nothing shows that the trace which forecasts replay was cut short.",
        f"{name} {defect}. Forecasts leave out whatever the run never reached.",
    )


def _replay(new_runs: NewRuns) -> Check:
    traces = new_runs.pipeline.traces
    errors = (traces["replayed"] / traces["seconds"] - 1)[traces["defect"] == ""].dropna()
    if errors.empty:
        return REPLAY.not_applicable("No trace is of a whole run, with the times of its tasks.")
    worst = int(errors.index[int(errors.abs().argmax())])
    found = (
        f"Simulated on its cluster, {traces['name'][worst]} takes {abs(errors[worst]):.1%} "
        f"{'longer' if errors[worst] > 0 else 'less time'} than it did."
    )
    others = f" No other of the {counted(len(errors), 'trace')} is further off."
    passed = found + others if len(errors) > 1 else found
    is_off = abs(errors[worst]) > REPLAY.review
    return REPLAY.judge(
        abs(errors[worst]), passed, f"{found} {_cause(new_runs, worst) if is_off else ''}"
    )


def _cause(new_runs: NewRuns, trace: int) -> str:
    """The process during which the trace and its replay drifted furthest apart, and why."""
    pipeline, schedule = new_runs.pipeline, new_runs.replay(trace)
    tasks = pipeline.tasks[pipeline.tasks["trace"] == trace]
    tasks = tasks.assign(replay_start=schedule.start[0], replay_end=schedule.finish[0])
    by_process = tasks[~tasks["cached"]].groupby("process")
    ends = by_process[["end", "replay_end"]].max().sort_values("end")
    gap = (ends["replay_end"].cummax() - ends["end"]).to_numpy()
    growth = np.diff(gap, prepend=0) * np.sign(gap[-1])
    process = ends.index[growth.argmax()]
    its = by_process.get_group(process)
    real, simulated = (
        its["hold"].sum() / max(its[end].max() - its[start].min(), 1e-9)
        for start, end in [("start", "end"), ("replay_start", "replay_end")]
    )
    where = (
        f"{growth.max():,.0f} s of the gap opens before {quoted(pipeline.processes[process])} ends"
    )
    if abs(np.log(real / simulated)) > REPLAY.review:
        return (
            f"{where}: it ran {real:.3g} tasks at a time on average, and {simulated:.3g} when "
            "simulated, so the cluster's room was not as inferred."
        )
    if gap[-1] < 0:
        return f"{where}: its tasks were kept waiting by something that the trace does not show."
    return f"{where}: when simulated, it waits longer for other tasks than it really did."
