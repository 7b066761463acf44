"""The run plan: which runs a benchmark makes, decided from the user's settings at the start."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist

from forerun.data.collect.matmul.runs import DEFAULTS, JOB_SETTINGS, job_settings, read_runs
from forerun.data.errors import InputError
from forerun.data.settings import as_values, check_names, grid_table, settings_grid
from forerun.data.tables import Source, column_key, read_table
from forerun.data.tasks.jobs import SIDES, SPLITS
from forerun.data.tasks.reader import BLOCK, SETTINGS
from forerun.data.tasks.sparsity import DENSE
from forerun.inference.seeds import stream
from forerun.inference.tasks.forecast import usual_settings

type Space = dict[str, list[Any]]

SIDE_TILES = (1, 2, 3, 4, 6)
MIN_DESIGN_RUNS, MAX_DESIGN_RUNS = 16, 24
CENTRE_TILES = 3
SHAPE_TILES = (1, 5, 8, 16)
REPEATED_SHARE = 1 / 6
MAX_VALUES = 200
RANDOM_DESIGNS = 200


def as_lists(settings: Mapping[str, Any]) -> Space:
    return {column_key(name): as_values(values) for name, values in settings.items()}


def read_space(settings: Mapping[str, Any]) -> Space:
    """The checked values of each setting. Block sides that are left out stay out."""
    check_names(settings, SETTINGS)
    space = {name: [value] for name, value in (DEFAULTS | DENSE).items()}
    for name, values in as_lists(settings).items():
        # Skew is read as 0 for a dense operand, so it is checked beside a sparse one.
        grid = settings_grid({"density": [0.5], name: values})
        space[name] = sorted(set(read_runs(grid_table(grid))[name].tolist()))
        if len(space[name]) > MAX_VALUES:
            raise InputError(
                f"{name}: found {len(values):,} values, expected at most {MAX_VALUES}."
            )
    if max(space["skew"]) > 0 and min(space["density"]) == 1:
        raise InputError("skew: only a sparse operand can be uneven. Give a density below 1 too.")
    return space


def cluster_sizes(workers: int) -> list[int]:
    """Every small size, where the share of local reads changes fast, and then a few up to all."""
    larger = np.geomspace(6, max(workers, 6), 4).round().astype(int).tolist()
    return sorted({size for size in (1, 2, 3, 4, 5, *larger) if size <= max(workers, 1)})


def replications(machines: int) -> list[int]:
    """Where the usual count would put every tile on every machine, a third of runs have one copy.

    Otherwise no read would be remote.
    """
    usual = DEFAULTS["replication"]
    return [1, usual, usual] if 1 < machines <= usual else [usual]


def design(space: Space, share: float = 1.0) -> pd.DataFrame:
    """Distinct runs and a few repeats. It depends only on the settings, so that it can resume."""
    combinations = np.prod([float(len(space[name])) for name in space if name not in BLOCK])
    count = int(
        share
        * max(
            np.clip(2 * combinations, MIN_DESIGN_RUNS, MAX_DESIGN_RUNS), *map(len, space.values())
        )
    )
    runs = latin_hypercube(space, count).sort_values(["machines", "slots"], kind="stable")
    repeats = max(2, round(count * REPEATED_SHARE))
    again = ((np.arange(repeats) + 0.5) * len(runs) / repeats).astype(int)
    return pd.concat([runs, runs.iloc[again]], ignore_index=True)


def shape_runs(space: Space, runs: pd.DataFrame) -> pd.DataFrame:
    """More block shapes, on the smallest cluster of the `runs`, where they cost the least.

    The compute GP's r is learned from shapes that differ along one side alone. So these are lines
    through one block, along each side that the user has left open, and reach further than the runs.
    """
    first = runs[runs["replication"] == runs["replication"].mode()[0]].iloc[[0]]
    tile, sides = first["tile"].item(), [name for name in BLOCK if name not in space]
    centre = first.assign(**dict.fromkeys(sides, CENTRE_TILES * tile))
    lines = [centre.assign(**{side: tiles * tile}) for tiles in SHAPE_TILES for side in sides]
    return pd.concat([runs.iloc[:0], *lines])


def latin_hypercube(space: Space, count: int) -> pd.DataFrame:
    """A Latin hypercube of up to `count` runs: each setting's values come equally often.

    Of many random hypercubes, it is the one that fills the space best.
    """
    values = {name: np.array(space.get(name, SIDE_TILES)) for name in SETTINGS}
    sizes = np.array([len(levels) for levels in values.values()])
    rng = stream(0, "design")
    even = np.linspace(0, sizes - 1e-9, count).astype(int)
    designs = (rng.permuted(even, axis=0) for _ in range(RANDOM_DESIGNS))
    best = min(designs, key=lambda levels: _crowding(levels / np.maximum(sizes - 1, 1)))
    runs = pd.DataFrame({name: values[name][best[:, i]] for i, name in enumerate(SETTINGS)})
    for name in set(BLOCK) - space.keys():
        runs[name] *= runs["tile"]
    runs["skew"] *= runs["density"] < 1
    return runs.drop_duplicates(ignore_index=True)


def _crowding(points: Any) -> float:
    """Large if two runs are close, overall or in their machines and slots alone."""
    distances = (pdist(columns, "sqeuclidean") for columns in (points, points[:, :2]))
    return float(sum((1 / (0.05 + squared)).sum() for squared in distances))


FIRST_SHARE = 0.6  # of the design, which is run before a budget's first fit
CANDIDATES = 100


def runs_to_make(
    settings: Source | Mapping[str, Any],
    default_machines: Callable[[], list[int]],
    choosing: bool,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs that are fixed from the start, in order, and those that may be chosen later.

    `default_machines` gives the numbers of machines, and is called only if the settings have none.
    """
    if not isinstance(settings, Mapping):
        table = read_table(settings, expect=SETTINGS)
        table.require("machines")
        runs = read_runs(table)
        return runs, runs.iloc[:0]
    space, given = read_space(settings), as_lists(settings)
    if "machines" not in given:
        space["machines"] = default_machines()
    if "replication" not in given:
        space["replication"] = replications(max(space["machines"]))
    runs = design(space, FIRST_SHARE if choosing else 1)
    if not choosing:
        runs = pd.concat([runs, shape_runs(space, runs)], ignore_index=True)
    runs = runs.iloc[stream(seed, "order").permutation(len(runs))]
    return runs, latin_hypercube(space, CANDIDATES) if choosing else runs.iloc[:0]


def job_to_plan(job: Mapping[str, Any], runs: pd.DataFrame) -> Space:
    """The job, checked now rather than after the first runs, on the benchmark's clusters."""
    if not isinstance(job, Mapping):
        raise InputError(f"job: found {type(job).__name__}, expected a dict of settings.")
    check_names(job, JOB_SETTINGS)
    wanted = {name: sorted(set(runs[name].tolist())) for name in ("machines", "slots")}
    wanted |= as_lists(usual_settings(runs)) | as_lists(job)
    for side in SIDES:
        if side not in wanted:
            raise InputError(f"job: {side!r} is missing. Give the sides m, l and n.")
    unsplit = settings_grid({name: [1] for name in SPLITS} | wanted)
    job_settings(grid_table(unsplit))
    return wanted
