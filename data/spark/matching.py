"""Which stages of one run of an application are the same as which of another."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.errors import InputError, counted, quoted
from forerun.data.spark.log import ADAPTIVE_READS
from forerun.data.spark.run import SparkRun

# Two plans of one application: the fewer scans over the more, and the ratio of their task seconds.
MIN_SCANS, MAX_WORK_RATIO = 0.65, 5
MAX_SIZE_RATIO = 10  # between the data of a stage in two plans, after allowing for the runs' input
SMALL_BYTES = 1e6  # amounts well below this count as alike

_CHANGEABLE = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]+")  # run IDs, dates and line numbers
_INCIDENTAL = ADAPTIVE_READS | {"WholeStageCodegen"}  # operators that come and go with the data


def match_stages(first: SparkRun, other: SparkRun, *, allow_mismatch: bool) -> Ints:
    """The position in `first` of each stage of `other`, or -1."""
    if was_replanned(first, other):
        return _pair_by_operators(first, other)
    positions, count = _pair_stages(first, other, by_name=True), len(first.stages)
    # PySpark's threads can take each other's call sites, so if most names agree, match by shape.
    if count == len(positions) > (positions >= 0).sum() > count / 2:
        by_shape = _pair_stages(first, other, by_name=False)
        positions = by_shape if (by_shape >= 0).all() else positions
    may_lack_stages = other.is_broken or not other.log.ended
    is_alike = (positions >= 0).all() and (may_lack_stages or len(positions) == count)
    if not allow_mismatch and not is_alike:
        raise _mismatch(first, other, positions)
    return positions


def was_replanned(first: SparkRun, other: SparkRun) -> bool:
    """Whether these are runs of one application to which adaptive execution gave other plans.

    Another plan still scans the same tables, and does a like amount of work.
    """
    runs = first, other
    names = {_CHANGEABLE.sub("", run.log.application) for run in runs}
    if len(names) > 1 or not any(run.log.adaptive for run in runs):
        return False
    shorter, longer = sorted(map(_signatures, runs), key=len)
    if shorter == longer[: len(shorter)]:  # the same plan, as far as both go
        return False
    if other.is_broken:
        return not set(shorter).isdisjoint(longer)
    fewer, more = sorted((run.stages["shuffle_read"] == 0).sum() for run in runs)
    work, data = (
        np.log((first.stages[c].sum() + 1) / (other.stages[c].sum() + 1)) for c in ("work", "input")
    )
    return bool(
        fewer >= MIN_SCANS * more and min(abs(work), abs(work - data)) < np.log(MAX_WORK_RATIO)
    )


def cut_short(runs: Sequence[SparkRun]) -> list[SparkRun]:
    """The runs that ended, with no sign of failure, partway through a plan that more runs have.

    Before Spark 4, that is all that an exception in the driver leaves in a log.
    """
    plans = [tuple(_signatures(run)) for run in runs]
    counts = Counter(plans)
    return [
        run
        for run, plan in zip(runs, plans, strict=True)
        if run.log.ended
        and not run.is_broken
        and sum(counts[p] for p in counts if p != plan and p[: len(plan)] == plan) > counts[plan]
    ]


def _signatures(run: SparkRun) -> list[tuple[object, ...]]:
    """What each stage does: its call, its operators, and whether it reads and writes a shuffle."""
    columns = run.stages[["name", "operators", "shuffle_read", "shuffle_written"]]
    return [
        (call_of(name), operators - _INCIDENTAL, read > 0, written > 0)
        for name, operators, read, written in columns.itertuples(index=False)
    ]


def _pair_by_operators(first: SparkRun, other: SparkRun) -> Ints:
    """Pair stages that do the same, by the data that they move, and if that ties, in order."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and seldom needed

    def sizes(run: SparkRun, scale: float) -> Floats:
        each = run.stages[["input_bytes", "shuffle_read", "shuffle_written"]].to_numpy()
        return np.asarray(np.log(each * run.stages[["tasks"]].to_numpy() / scale + SMALL_BYTES))

    scale = (other.stages["input"].sum() + 1) / (first.stages["input"].sum() + 1)
    # A stage's data may have grown with the input, or stayed as they were.
    gaps = [np.abs(sizes(other, s)[:, None] - sizes(first, 1)).max(axis=2) for s in (1, scale)]
    kinds = {signature: n for n, signature in enumerate(_signatures(first))}
    ours, theirs = (np.array([kinds.get(s, -1) for s in _signatures(r)]) for r in (first, other))
    limit = np.log(MAX_SIZE_RATIO)
    cost = np.where(theirs[:, None] == ours, np.minimum(*gaps), limit)
    places = np.linspace(0, 1, len(theirs))[:, None] - np.linspace(0, 1, len(ours))
    rows, columns = linear_sum_assignment(np.minimum(cost + 0.1 * places**2, limit))
    positions = np.full(len(theirs), -1)
    positions[rows] = np.where(cost[rows, columns] < limit, columns, -1)
    return positions


def call_of(name: str) -> str:
    """A stage's name without its folders and numbers."""
    return _CHANGEABLE.sub("", " ".join(word.rpartition("/")[2] for word in name.split()))


def _pair_stages(first: SparkRun, other: SparkRun, *, by_name: bool) -> Ints:
    """Pair up the stages of each kind in order.

    Jobs that overlap may have been submitted in any order, so their stages pair up by size if that
    fits better. Size is the number of tasks, and among equals the data.
    """
    positions, kinds = np.full(len(other.stages), -1), _kinds(first, by_name)
    our_size, their_size = (
        np.log(run.stages["tasks"].to_numpy()) + np.log1p(run.stages["volume"].to_numpy()) / 100
        for run in (first, other)
    )
    our_overlap, their_overlap = _overlapping(first), _overlapping(other)
    for kind, found in _kinds(other, by_name).items():
        pairs = list(zip(kinds[kind], found, strict=False))
        ours, theirs = np.array(pairs, int).reshape(-1, 2).T
        concurrent = our_overlap[ours] | their_overlap[theirs]
        a, b = ours[concurrent], theirs[concurrent]
        x, y = a[our_size[a].argsort(kind="stable")], b[their_size[b].argsort(kind="stable")]
        positions[theirs] = ours
        if abs(our_size[x] - their_size[y]).sum() < abs(our_size[a] - their_size[b]).sum() - 1e-9:
            positions[y] = x
    return positions


def _kinds(run: SparkRun, by_name: bool) -> defaultdict[tuple[object, ...], list[int]]:
    """The stages with the same name, number of parents and depth."""
    kinds, depth = defaultdict(list), np.zeros(len(run.stages), int)
    for position, (name, parents) in enumerate(zip(run.stages["name"], run.parent.T, strict=True)):
        depth[position] = depth[parents].max(initial=0) + 1
        kind: tuple[object, ...] = call_of(name) if by_name else "", parents.sum(), depth[position]
        kinds[kind].append(position)
    return kinds


def _overlapping(run: SparkRun) -> Bools:
    """Whether each stage's job ran beside another."""
    start, end = run.stages[["job_submitted", "job_completed"]].to_numpy().T
    beside = (start[:, None] < end) & (start < end[:, None]) & (end[:, None] != end)
    return np.asarray(beside.any(axis=1))


def _mismatch(first: SparkRun, other: SparkRun, positions: Ints) -> InputError:
    lacking = np.setdiff1d(first.stages.index, positions)
    run, position = (first, lacking[0]) if len(lacking) else (other, positions.argmin())
    unmatched = run.stages.iloc[position]
    return InputError(
        f"The stage graphs of {first.log.name} ({counted(len(first.stages), 'stage')}) and "
        f"{other.log.name} ({len(positions):,}) do not match: stage {unmatched['id']:.0f} of "
        f"{run.log.name}, {quoted(unmatched['name'])}, has no counterpart. Give logs of one "
        "application, or use --allow-mismatch to keep the first log's graph."
    )
