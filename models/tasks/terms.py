"""The regression terms of each part's log rate, and the inputs of its Gaussian process.

A term is a part, a feature and the standard deviation of its coefficient's prior. `TREND` and
`SLOPES` list the terms, and `features` computes each feature from a task's settings. The graphs and
the forecasts both read these tables.

A fit stores its coefficients by name, and a term that it lacks counts as 0. So a term may be added,
but a feature's name and meaning must never change.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats
from forerun.data.tasks import sparsity
from forerun.data.tasks.parts import Part
from forerun.data.tasks.reader import SETTINGS

# Columns of equal length: the trace's settings, and what `with_volumes` adds.
type Settings = Mapping[str, Any] | pd.DataFrame


class Term(NamedTuple):
    part: Part
    feature: str
    prior_sd: float

    @property
    def name(self) -> str:
        return f"{self.part.name}: {self.feature}"


def _terms(table: Mapping[Part, Mapping[str, float]]) -> tuple[Term, ...]:
    return tuple(Term(part, *term) for part, terms in table.items() for term in terms.items())


# A trend term may depend only on the inputs of its part's GP, and is integrated out with that GP.
TREND = _terms(
    {
        Part.local_read: {"level": 1.5, "machines": 0.2, "slots": 0.3},
        Part.remote_read: {"level": 1.5, "machines": 0.25, "slots": 0.3, "all_local": 1.0},
        Part.write: {
            "level": 1.5,
            "copies": 0.7,
            "below_knot": 0.5,
            "above_knot": 0.2,
            "slots": 0.3,
        },
        Part.lone_write: {"level": 1.5, "slots": 0.3},
        Part.compute: {"level": 1.5, "rows": 0.2, "inner": 0.2, "cols": 0.2, "slots": 0.3},
        Part.init: {"level": 1.5, "machines": 0.2, "slots": 0.3},
    }
)
# A slope may depend on any setting, or vary within a run. NUTS samples these coefficients.
SLOPES = _terms(
    {
        Part.local_read: {"streamed": 0.5, "size": 0.3, "small": 0.1},
        Part.remote_read: {"streamed": 0.5, "size": 0.3, "small": 0.1, "bulk": 0.3},
        Part.write: {"size": 0.3, "small": 0.1, "bulk": 0.3, "write_share": 0.2},
        Part.lone_write: {"size": 0.3, "small": 0.1},
        Part.compute: {
            "machines": 0.1,
            "tile": 0.3,
            "sparse": 1.0,
            "density": 0.4,
            "right_sparse": 1.0,
            "right_density": 0.4,
        },
        Part.init: {"tiles": 0.2},
    }
)
ALL = tuple(sorted(TREND + SLOPES, key=lambda term: term.part))
MAX_TREND_TERMS = max(Counter(term.part for term in TREND).values())  # in any one part
COMPUTE_INPUTS = ("rows", "inner", "cols", "slots")
CLUSTER_INPUTS = ("machines", "slots", "replication")
# The cluster GPs only absorb the trends' misfit. Their r is fixed, because a dozen clusters are too
# few to infer it from.
CLUSTER_R = np.array([2.0, 0.5, 2.0])
MAX_RUN_SCALE = 12.0


def features(settings: Settings, knot: Any) -> dict[str, Any]:
    """Every feature that a term can name, before centring."""
    machines, replication = settings["machines"], settings["replication"]
    copies = np.minimum(machines, replication) - 1
    sent = settings["written_bytes"] * np.maximum(copies, 1)
    fetched = settings["read_bytes"] * (1 - local_share(settings))
    past_knot = np.log(machines / knot)
    dense_size = sparsity.tile_bytes(settings["tile"], 1)
    size = settings.get("bytes", dense_size)
    moved = settings["read_bytes"] + settings["written_bytes"]
    tiles = settings["reads"] + settings["writes"]
    logged = ("machines", "slots", "tile", "rows", "inner", "cols", "right_density")
    return {
        **{name: np.log(settings[name]) for name in logged},
        "level": 1.0,
        # In a fit these are a single event's bytes, and a single task's density.
        "size": np.log(size),
        "small": np.log(size / dense_size) ** 2,  # latency slows small tiles for each byte
        "bulk": np.log(moved / tiles / dense_size),  # any tile queues behind the task's large ones
        "density": np.log(settings["density"] * settings.get("relative_density", 1)),
        "sparse": 1.0 * (settings["density"] < 1),
        "right_sparse": 1.0 * (settings["right_density"] < 1),
        "streamed": settings.get("streamed", 0.0),
        "all_local": 1.0 * (machines <= replication),
        "copies": np.log(np.maximum(copies, 1)),
        "below_knot": np.minimum(past_knot, 0),
        "above_knot": np.maximum(past_knot, 0),
        "write_share": sent / (sent + fetched),
        "tiles": np.log(tiles),
    }


def knots(replication: int) -> Floats:
    """Where the write spline may bend."""
    return np.arange(replication + 1.0, 2 * replication + 1)


def core_pool(part: Any, machines: Any) -> Any:
    """The number whose power `core_sharing` multiplies a load: N for compute, and otherwise 1."""
    return np.where(part == Part.compute, machines, 1.0)


def log_run_scale(disturbed: Any, limit: float = MAX_RUN_SCALE) -> Any:
    """The log of the factor on a run's noise, bounded softly so that times have a finite mean."""
    return disturbed * (1 + (disturbed / np.log(limit)) ** 2) ** -0.5


def local_share(settings: Settings) -> Any:
    """The chance that a tile has a copy on the machine that reads it."""
    return np.minimum(1, settings["replication"] / settings["machines"])


def with_volumes(settings: Settings) -> dict[str, Any]:
    """The settings of product tasks, with the tiles and the bytes that each reads and writes."""
    rows, inner, cols = (settings[side] / settings["tile"] for side in ("rows", "inner", "cols"))
    left, right, skew = (settings[name] for name in sparsity.SPARSITY)
    output = sparsity.product_density(settings["inner"], left, right, skew)
    left, right, output = (sparsity.tile_bytes(settings["tile"], d) for d in (left, right, output))
    return {
        **dict(settings),
        "reads": inner * (rows + cols),
        "writes": rows * cols,
        "read_bytes": inner * (rows * left + cols * right),
        "written_bytes": rows * cols * output,
    }


def centre_of(runs: pd.DataFrame) -> dict[str, Any]:
    """The settings at which regressors are centred: the geometric means over the runs."""
    logged = [name for name in SETTINGS if name != "skew"]
    return with_volumes(
        np.exp(np.log(runs[logged]).mean()).to_dict() | {"skew": runs["skew"].mean()}
    )


def positions(terms: tuple[Term, ...]) -> list[int]:
    """Where these terms are among `ALL`."""
    return [ALL.index(term) for term in terms]


def slope_of(feature: str, *parts: Part) -> list[int]:
    """Where these parts' slopes on a feature are among `SLOPES`."""
    return [[term[:2] for term in SLOPES].index((part, feature)) for part in parts]


def gp_inputs(part: Part, settings: Settings) -> Floats:
    """The log inputs of the part's GP, along a last axis."""
    names = COMPUTE_INPUTS if part == Part.compute else CLUSTER_INPUTS
    return np.log(
        np.stack(np.broadcast_arrays(*(settings[n] for n in names)), axis=-1), dtype=float
    )


def design(
    terms: tuple[Term, ...], settings: Settings, centre: Settings, knot: Any = 1.0
) -> Floats:
    """The terms' regressors along a last axis, centred at the settings `centre`."""
    values, at_centre = features(settings, knot), features(centre, knot)
    at_centre |= {"level": 0, "streamed": 0}
    columns = [values[term.feature] - at_centre[term.feature] for term in terms]
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def part_indicators(terms: tuple[Term, ...]) -> Floats:
    """Which terms (columns) belong to which part (rows)."""
    return np.array([[term.part == part for term in terms] for part in Part], dtype=float)


def sum_by_part(coefficients: Floats, regressors: Floats, terms: tuple[Term, ...]) -> Floats:
    """Each part's sum over its terms, as draw × part × row."""
    by_part = part_indicators(terms)[:, None, :] * regressors
    return np.tensordot(coefficients, by_part, axes=(-1, -1))


def trend_by_part(
    coefficients: Floats, knot: Floats, settings: Settings, centre: Settings
) -> Floats:
    """The trends under draws of their coefficients and of the knot, as draw × part × row."""
    total = np.empty((len(knot), len(Part), len(settings["machines"])))
    for value in np.unique(knot):
        regressors = design(TREND, settings, centre, value)
        total[knot == value] = sum_by_part(coefficients[knot == value], regressors, TREND)
    return total
