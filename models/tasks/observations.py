"""A trace, reduced to what the task model's graphs read.

Each event belongs to a run, each run to a distinct setting, and each setting to one of the nodes at
which a part's Gaussian process is evaluated. For sampling, events are reduced to sufficient
statistics:

    cell   the events of one part and run that are alike in streaming, load and size,
           and so share a mean
    pool   the events of a cell that are about equally likely to be stalls and, if they are
           unlabelled reads, to be local. Those reads' pool belongs to two cells, local and remote

Events are pooled by a first guess at those chances, which `guess.py` makes.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.load import loads
from forerun.data.tasks.parts import UNLABELLED, Part, nominal_work, split_into_parts
from forerun.data.tasks.reader import SETTINGS, Trace
from forerun.models.tasks import locality, terms
from forerun.models.tasks.guess import first_guess
from forerun.models.tasks.priors import TaskPriors, term_sds, with_default_rates

LOAD_LEVELS = 3  # events share a cell when log(1 + load) is alike, with this many levels to a unit,
SIZE_LEVELS = 1  # and their volumes are alike, with this many levels to a doubling
MAX_NODES = 36  # which the default design of a benchmark fills
# Events are pooled by a first guess at their log odds of being stalls, and of being local.
STALL_ODDS_RANGE, STALL_ODDS_STEP = (-4.5, 3.0), 1.5
MAX_LOG_ODDS, LEVELS_PER_LOG_ODDS = 12, 12  # the second holds near even odds


@dataclass(frozen=True)
class TaskObservations:
    """One machine type's events and runs."""

    events: pd.DataFrame
    runs: pd.DataFrame
    priors: TaskPriors  # with every `rate` filled in
    centre: dict[str, float]
    knots: Ints
    node_of_setting: Ints  # part × setting
    nodes: list[Floats]  # each part's GP inputs, as node × input
    trend_design: Floats  # knot × setting × term, for every knot from 0 up
    cells: pd.DataFrame
    pools: pd.DataFrame

    @property
    def has_unlabelled(self) -> bool:
        return bool((self.events["part"] == UNLABELLED).any())

    def trend_basis(self, part: Part, knot: int) -> Floats:
        """A part's regressors times their priors' sds, as node × term, padded with zeros."""
        belongs = terms.part_indicators(terms.TREND)[part].astype(bool)
        first = np.unique(self.node_of_setting[part], return_index=True)[1]
        scaled = (self.trend_design[knot, first] * term_sds(self.priors, terms.TREND))[:, belongs]
        return np.pad(scaled, [(0, 0), (0, terms.MAX_TREND_TERMS - belongs.sum())])


def observe(trace: Trace, priors: TaskPriors) -> TaskObservations:
    """Reduce the trace of one machine type."""
    events = split_into_parts(trace)
    return observe_events(events.assign(load=loads(events)), priors)


def observe_events(events: pd.DataFrame, priors: TaskPriors) -> TaskObservations:
    """Reduce the events that `split_into_parts` gives, with their `load`."""
    events = events.copy()
    events.loc[_surely_local(events), ["part", "local"]] = Part.local_read, 1
    is_read = events["phase"] == "read"
    events["position"] = locality.positions(events[is_read]).reindex(events.index, fill_value=0)
    events["rate"] = events["seconds"] / events["volume"]
    events["size_level"] = np.round(SIZE_LEVELS * np.log2(events["volume"]))
    events = _with_cell_loads(events.join(first_guess(events)))

    runs = events.groupby("run")[list(SETTINGS)].first()
    runs["setting"] = runs.groupby(list(SETTINGS), sort=False).ngroup()
    guessed = np.where(events["log_odds"] > 0, Part.local_read, Part.remote_read)
    priors = with_default_rates(
        priors, events.assign(part=np.where(is_read, guessed, events["part"]))
    )
    distinct = runs.groupby("setting").first()
    settings = terms.with_volumes({name: distinct[name].to_numpy() for name in SETTINGS})
    inputs = [terms.gp_inputs(part, settings) for part in Part]
    node_of_setting = np.array([_merge_neighbours(points) for points in inputs])
    centre = terms.centre_of(runs)
    knots = terms.knots(int(runs["replication"].mode()[0])).astype(np.int64)
    every_knot = np.arange(knots[-1] + 1).clip(1)[:, None]
    design = terms.design(terms.TREND, settings, centre, every_knot)
    # Settings that share a node share its trend.
    for column, term in enumerate(terms.TREND):
        node = node_of_setting[term.part]
        design[..., column] = _mean_by(design[..., column].T, node)[node].T
    cells, pools = _summarise(events)
    return TaskObservations(
        events=events,
        runs=runs,
        priors=priors,
        centre=centre,
        knots=knots,
        node_of_setting=node_of_setting,
        nodes=[_mean_by(*pair) for pair in zip(inputs, node_of_setting, strict=True)],
        trend_design=design,
        cells=cells,
        pools=pools,
    )


def _surely_local(events: pd.DataFrame) -> "pd.Series[bool]":
    """The unlabelled reads on clusters where every machine holds every tile.

    A slow one among them is a stall, and must not be taken for a remote read. Only if a label shows
    that this system passes over local copies are they left open, on more than one machine.
    """
    has_all = events["machines"] <= events["replication"]
    passes_over = (has_all & (events["part"] == Part.remote_read)).any()
    return (events["part"] == UNLABELLED) & (events["machines"] == 1 if passes_over else has_all)


def _with_cell_loads(events: pd.DataFrame) -> pd.DataFrame:
    """The events with the `group` that forms their cells, its mean load, and their rates at that.

    Without this adjustment, which uses the guessed contention, the spread of the loads within a
    cell would pass for noise.
    """
    users = events["load"] * terms.core_pool(events["part"], events["machines"])
    level = np.round(LOAD_LEVELS * np.log1p(users))
    alike = events.groupby(["phase", "run", "streamed", "size_level", level], observed=True)
    cell_load = alike["load"].transform("mean")
    change = (1 + events["contention"] * cell_load) / (1 + events["contention"] * events["load"])
    return events.assign(
        group=alike.ngroup(), cell_load=cell_load, cell_rate=events["rate"] * change
    )


def labelled_counts(observed: TaskObservations) -> tuple[Ints, Ints]:
    """The labelled reads, and the local ones among them, as locality of the read before × run.

    The read before was remote (row 0), local (row 1), or absent or unlabelled (row 2).
    """
    reads = observed.events.query("phase == 'read'")
    before = locality.label_before(reads).fillna(2).astype(int)
    labelled, local = np.zeros((2, 3, len(observed.runs)), np.int64)
    np.add.at(labelled, (before, reads["run"]), reads["part"] != UNLABELLED)
    np.add.at(local, (before, reads["run"]), reads["part"] == Part.local_read)
    return labelled, local


def unlabelled_pairs(observed: TaskObservations) -> pd.DataFrame:
    """Consecutive reads that are not both labelled, pooled by their guessed chances of being local.

    The columns are the `run`, those chances `first` and `second`, and the `count` of such pairs.
    """
    reads = observed.events.query("phase == 'read'")
    previous, chance = locality.previous_reads(reads), expit(reads["log_odds"].to_numpy())
    is_open = (reads["part"] == UNLABELLED).to_numpy()
    pairs = pd.DataFrame({"run": reads["run"], "first": chance[previous], "second": chance})
    pairs = pairs[(previous >= 0) & (is_open | is_open[previous])]
    alike = pairs.groupby(
        ["run", *(np.round(4 * pairs[c].to_numpy()) for c in ("first", "second"))]
    )
    return alike.mean().assign(count=alike.size()).reset_index("run")


def slope_design(rows: pd.DataFrame, runs: pd.DataFrame, centre: terms.Settings) -> Floats:
    """The regressors of `terms.SLOPES`, for rows with `run`, `streamed` and `volume`."""
    settings = {name: runs[name].to_numpy()[rows["run"]] for name in SETTINGS}
    settings["streamed"] = rows["streamed"].to_numpy(float)
    settings["bytes"] = volume = rows["volume"].to_numpy(float)
    settings["relative_density"] = volume / nominal_work(settings)
    return terms.design(terms.SLOPES, terms.with_volumes(settings), centre)


def _summarise(events: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells, and the pools with their `count`, mean `rate` and mean `log_rate`.

    A pool's cells are `local_cell` and `remote_cell`, which are the same one unless its reads are
    unlabelled. `guess` is the first guess at the share of it that belongs to the first of them, and
    `stall_guess` at the share that are stalls.
    """
    is_unlabelled = events["part"] == UNLABELLED
    # Pools are narrow where the kind of event is uncertain.
    stall_odds = events["stall_log_odds"].clip(*STALL_ODDS_RANGE) - STALL_ODDS_RANGE[0]
    stall_level = np.ceil(stall_odds / STALL_ODDS_STEP)
    local_odds = np.arcsinh(events["log_odds"].clip(-MAX_LOG_ODDS, MAX_LOG_ODDS))
    events = events.assign(
        rate=events["cell_rate"],
        log_rate=np.log(events["cell_rate"]),
        log_volume=np.log(events["volume"]),
        guess=np.where(is_unlabelled, expit(events["log_odds"]), 1.0),
        stall_guess=expit(events["stall_log_odds"]),
        odds_level=is_unlabelled * np.round(LEVELS_PER_LOG_ODDS * local_odds),
        stall_level=stall_level.where(events["slow"], -stall_level),
    )
    groups = events.groupby("group").agg(
        {"run": "first", "machines": "first", "streamed": "first", "load": "mean"}
        | {"log_volume": "mean"}
    )
    grouped = events.groupby(["group", "part", "odds_level", "stall_level"])
    pools = grouped[["rate", "log_rate", "guess", "stall_guess"]].mean()
    pools = pools.assign(count=grouped.size()).reset_index()

    candidates = [
        np.column_stack([pools["group"], pools["part"].replace(UNLABELLED, int(part))])
        for part in (Part.local_read, Part.remote_read)
    ]
    keys, cell = np.unique(np.concatenate(candidates), axis=0, return_inverse=True)
    cells = groups.iloc[keys[:, 0]].reset_index(drop=True)
    cells = cells.assign(part=keys[:, 1], volume=np.exp(cells["log_volume"]))
    return cells, pools.assign(local_cell=cell[: len(pools)], remote_cell=cell[len(pools) :])


def _merge_neighbours(inputs: Floats) -> Ints:
    """The node of each row. Distinct rows share a node only where there are too many of them."""
    width = 1e-6
    while True:
        distinct, index = np.unique(np.round(inputs / width), axis=0, return_inverse=True)
        if len(distinct) <= MAX_NODES:
            return index
        width = max(0.02, 1.1 * width)


def _mean_by(values: Floats, group: Ints) -> Floats:
    return pd.DataFrame(values).groupby(group).mean().to_numpy()
