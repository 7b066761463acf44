"""What a benchmark is to do, settled from the user's settings before any run starts."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from forerun.data.errors import InputError
from forerun.data.matmul.jobs import JOB_SETTINGS, job_settings
from forerun.data.matmul.runs import read_runs
from forerun.data.settings import check_names, grid_table, settings_grid
from forerun.data.tables import Source, read_table
from forerun.data.tasks.jobs import SIDES, SPLITS
from forerun.data.tasks.reader import SETTINGS
from forerun.inference.benchmarking import design
from forerun.inference.seeds import stream
from forerun.inference.tasks.forecast import usual_settings

FIRST_SHARE = 0.6  # of the design, which is run before a budget's first fit
CANDIDATES = 100


def runs_to_make(
    settings: Source | Mapping[str, Any],
    usual_sizes: Callable[[], list[int]],
    choosing: bool,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs that are settled from the start, in order, and those that may be chosen later.

    `usual_sizes` gives the numbers of machines, and is called only if the settings have none.
    """
    if not isinstance(settings, Mapping):
        table = read_table(settings, expect=SETTINGS)
        table.require("machines")
        runs = read_runs(table)
        return runs, runs.iloc[:0]
    space, given = design.read_space(settings), design.listed(settings)
    if "machines" not in given:
        space["machines"] = usual_sizes()
    if "replication" not in given:
        space["replication"] = design.replications(max(space["machines"]))
    runs = design.design(space, FIRST_SHARE if choosing else 1)
    runs = runs.iloc[stream(seed, "order").permutation(len(runs))]
    return runs, design.spread(space, CANDIDATES) if choosing else runs.iloc[:0]


def job_to_plan(job: Mapping[str, Any], runs: pd.DataFrame) -> design.Space:
    """The job, checked now rather than after the first runs, on the benchmark's clusters."""
    if not isinstance(job, Mapping):
        raise InputError(f"job: found {type(job).__name__}, expected a dict of settings.")
    check_names(job, JOB_SETTINGS)
    wanted = {name: sorted(set(runs[name].tolist())) for name in ("machines", "slots")}
    wanted |= design.listed(usual_settings(runs)) | design.listed(job)
    for side in (side for side in SIDES if side not in wanted):
        raise InputError(f"job: {side!r} is missing. Give the sides m, l and n.")
    unsplit = settings_grid({name: [1] for name in SPLITS} | wanted)
    job_settings(grid_table(unsplit))
    return wanted
