"""Which stage of one run is which stage of another."""

import re
from collections import defaultdict

import numpy as np

from forerun.data.arrays import Bools, Ints
from forerun.data.errors import InputError, counted, quoted
from forerun.data.spark.run import Run

_CHANGEABLE = re.compile(r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9]+")  # run IDs and line numbers


def match(first: Run, other: Run, *, allow_mismatch: bool) -> Ints:
    """The position in `first` of each stage of `other`, or -1."""
    places, count = _places(first, other, by_name=True), len(first.stages)
    # PySpark's threads can take each other's call sites, so the shape may do if most names agree.
    if count == len(places) > (places >= 0).sum() > count / 2:
        by_shape = _places(first, other, by_name=False)
        places = by_shape if (by_shape >= 0).all() else places
    if not allow_mismatch and not count == len(places) == (places >= 0).sum():
        raise _mismatch(first, other, places)
    return places


def _places(first: Run, other: Run, *, by_name: bool) -> Ints:
    """Stages of one kind pair up in order. Jobs that overlap may have been submitted in any order,
    so those pair up by size if that fits better.
    """
    places, kinds = np.full(len(other.stages), -1), _kinds(first, by_name)
    our_size, their_size = (np.log(run.stages["tasks"].to_numpy()) for run in (first, other))
    our_overlap, their_overlap = _overlapping(first), _overlapping(other)
    for kind, found in _kinds(other, by_name).items():
        pairs = list(zip(kinds[kind], found, strict=False))
        ours, theirs = np.array(pairs, int).reshape(-1, 2).T
        racing = our_overlap[ours] | their_overlap[theirs]
        a, b = ours[racing], theirs[racing]
        x, y = a[our_size[a].argsort(kind="stable")], b[their_size[b].argsort(kind="stable")]
        places[theirs] = ours
        if abs(our_size[x] - their_size[y]).sum() < abs(our_size[a] - their_size[b]).sum() - 1e-9:
            places[y] = x
    return places


def _kinds(run: Run, by_name: bool) -> defaultdict[tuple[object, ...], list[int]]:
    """The stages with the same name, number of parents and depth."""
    kinds, depth = defaultdict(list), np.zeros(len(run.stages), int)
    for position, (name, parents) in enumerate(zip(run.stages["name"], run.parent.T, strict=True)):
        depth[position] = depth[parents].max(initial=0) + 1
        words = " ".join(word.rpartition("/")[2] for word in name.split())
        kind: tuple[object, ...] = (
            by_name * _CHANGEABLE.sub("", words),
            parents.sum(),
            depth[position],
        )
        kinds[kind].append(position)
    return kinds


def _overlapping(run: Run) -> Bools:
    """Whether each stage's job ran beside another."""
    start, end = run.stages[["job_submitted", "job_completed"]].to_numpy().T
    beside = (start[:, None] < end) & (start < end[:, None]) & (end[:, None] != end)
    return np.asarray(beside.any(axis=1))


def _mismatch(first: Run, other: Run, places: Ints) -> InputError:
    lacking = np.setdiff1d(first.stages.index, places)
    run, position = (first, lacking[0]) if len(lacking) else (other, places.argmin())
    odd = run.stages.iloc[position]
    return InputError(
        f"The stage graphs of {first.log.name} ({counted(len(first.stages), 'stage')}) and "
        f"{other.log.name} ({len(places):,}) do not match: stage {odd['id']:.0f} of "
        f"{run.log.name}, {quoted(odd['name'])}, has no counterpart. Give logs of one "
        "application, or use --allow-mismatch to keep the first log's graph."
    )
