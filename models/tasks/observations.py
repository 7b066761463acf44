"""A trace, reduced to what the task model's graphs read.

Each event belongs to a run, each run to a distinct setting, and each setting to one of the nodes at
which a part's Gaussian process is evaluated. For sampling, events are reduced to sufficient
statistics:

    cell   the events of one part and run that are alike in streaming, load and size,
           and so share a mean
    pool   the events of a cell whose part is certain, or else unlabelled reads that are about
           equally likely to be local. A pool of such reads belongs to two cells, local and remote

Those reads are pooled by a first guess at their locality. The guess only groups them and guides
the sampler, and never enters the posterior.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, gammaln, logit

from forerun.data.arrays import Floats, Ints
from forerun.data.tasks.parts import UNLABELLED, Part, nominal_work, split_into_parts
from forerun.data.tasks.reader import SETTINGS, Trace
from forerun.models.tasks import terms
from forerun.models.tasks.priors import TaskPriors, term_sds, with_default_rates

LOAD_LEVELS = 8  # events share a cell when their load is in the same eighth of the full load
SIZE_LEVELS = 1  # and their volumes are alike, with this many levels to a doubling
MAX_NODES = 32
EM_ROUNDS = 25
PRIOR_READS = 3.0  # the weight, in reads, that shrinks a run's mean towards the overall mean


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
    # A single machine has no other to fetch from. Unless its reads were labelled local, the slow
    # ones would be taken for fast remote reads, and would bias the trend of those in N.
    on_one_machine = (events["part"] == UNLABELLED) & (events["machines"] == 1)
    events.loc[on_one_machine, ["part", "local"]] = Part.local_read, 1
    events["rate"] = events["seconds"] / events["volume"]
    capacity = events["machines"] * events["slots"]
    busy = events["busy"].fillna(capacity)
    events["load"] = terms.load(busy, events["machines"])
    events["load_level"] = LOAD_LEVELS * (busy - 1) // np.maximum(capacity - 1, 1)
    events["size_level"] = np.round(SIZE_LEVELS * np.log2(events["volume"]))
    is_read = events["phase"] == "read"
    events.loc[is_read, "log_odds"] = _guess_log_odds(events[is_read])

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
    unlabelled. `guess` is the first guess at the share of it that belongs to the first of them.
    """
    alike = events.groupby(["phase", "run", "streamed", "load_level", "size_level"], observed=True)
    is_unlabelled = events["part"] == UNLABELLED
    events = events.assign(
        group=alike.ngroup(),
        log_rate=np.log(events["rate"]),
        log_volume=np.log(events["volume"]),
        guess=np.where(is_unlabelled, expit(events["log_odds"]), 1.0),
        # Pools are narrow where the kind of read is uncertain.
        odds_level=is_unlabelled
        * np.round(5 * np.arcsinh(events["log_odds"].fillna(0).clip(-12, 12))),
    )
    groups = events.groupby("group").agg(
        {"run": "first", "streamed": "first", "load": "mean", "log_volume": "mean"}
    )
    grouped = events.groupby(["group", "part", "odds_level"])
    pools = grouped[["rate", "log_rate", "guess"]].mean().assign(count=grouped.size()).reset_index()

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


def _guess_log_odds(reads: pd.DataFrame) -> Floats:
    """The log odds that each read was local, by EM on two Gamma components. Labels give ±∞."""
    rate, label = reads["rate"].to_numpy(), reads["local"].to_numpy()
    run = pd.factorize(reads["run"])[0]
    streamed = reads["streamed"].to_numpy(np.int64)
    share = 0.99 * terms.local_share({k: reads[k].to_numpy() for k in ("machines", "replication")})
    is_labelled = ~np.isnan(label)
    if is_labelled.all():
        return np.where(label == 1, np.inf, -np.inf)

    # Starting with the fastest reads as the local ones settles which component is which.
    fastest = reads.groupby(["run", "streamed"])["rate"].rank(pct=True).to_numpy() <= share / 0.99
    odds = np.where(fastest, 30.0, -30.0)
    for _ in range(EM_ROUNDS):
        local = np.where(is_labelled, label, expit(odds))
        fits = [_fit_component(rate, weight, run, streamed) for weight in (local, 1 - local)]
        odds = logit(share) + fits[0] - fits[1]
    return np.where(is_labelled, np.where(label == 1, np.inf, -np.inf), odds)


def _fit_component(rate: Floats, weight: Floats, run: Ints, streamed: Ints) -> Floats:
    """Each read's log density under a Gamma fitted with these weights."""
    # A component with no members yet starts broad and slow, as the remote one would be.
    mean = np.full_like(rate, (weight @ rate + 0.01 * rate.max()) / (weight.sum() + 0.01))
    for group in (streamed, run):
        total = np.bincount(group, weight * rate / mean) + PRIOR_READS
        mean *= (total / (np.bincount(group, weight) + PRIOR_READS))[group]
    ratio = rate / mean
    gap = (weight @ (ratio - 1 - np.log(ratio)) + 0.1 * PRIOR_READS) / (weight.sum() + PRIOR_READS)
    shape = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)  # Minka's estimate
    return gamma_log_density(shape, np.log(mean), rate)


def gamma_log_density(shape: Floats | float, log_mean: Floats, value: Floats) -> Floats:
    """The density of log(value) for a Gamma `value`, on the log scale. It is free of units."""
    ratio = np.log(value) - log_mean
    return shape * (np.log(shape) + ratio - np.exp(ratio)) - gammaln(shape)
