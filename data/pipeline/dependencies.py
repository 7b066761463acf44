"""Which tasks of a trace waited for which, since a trace has no edges.

A process waits for an earlier one in one of these ways, which are tried in this order:

- by tag: each task waits for the earlier process's tasks of the same sample;
- as a whole: all its tasks wait for all of the earlier process, which is a barrier;
- by order: its k-th task waits for the k-th of the earlier process to end;
- by time: a task that is still unexplained waits for the last one that ended before it.

A DAG says which processes wait for which. Without one, any pair whose times allow it is tried.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools, Floats, Ints
from forerun.data.pipeline.occupancy import ROUNDING

BY_TAG, AS_A_WHOLE, BY_ORDER, BY_TIME = KINDS = "by tag", "as a whole", "by order", "by time"
MIN_SHARE = 0.9  # of a process's tasks that a link must fit
MIN_TRIGGERED_SHARE = 0.3
MIN_TASKS_FOR_ORDER = 4
# A submission this many seconds after an end, or this share of the run, is prompt.
PROMPT_SECONDS, PROMPT_SHARE = 30.0, 0.001
MAX_WORDS = 7  # of a tag, whose subsets are searched


type Words = tuple[str, ...]  # of a tag


class Dependencies(NamedTuple):
    """`edges` pair tasks, by position. `links` pair processes: `before`, `after` and `kind`.

    A link `AS_A_WHOLE` has no edges. `sample` numbers each task's sample, or is -1 if it is shared.
    """

    edges: Ints
    links: pd.DataFrame
    sample: Ints


def infer_dependencies(
    tasks: pd.DataFrame, held: Bools, dag: Mapping[str, set[str]] | None = None
) -> Dependencies:
    """`tasks` has `process`, `tag`, `submit`, `start` and `end`, and is in order of submission.

    `held` marks the tasks whose late submission proves nothing.
    """
    search = _Search(tasks, held)
    for process in search.members:
        search.explain(process, None if dag is None else dag.get(process))
    edges = np.array(search.edges, np.int64).reshape(-1, 2)
    links = pd.DataFrame(search.links, columns=["before", "after", "kind"])
    return Dependencies(edges, links, _samples(tasks, edges, links))


class _Search:
    def __init__(self, tasks: pd.DataFrame, held: Bools):
        self.submit, self.end, self.held = tasks["submit"].to_numpy(), tasks["end"].to_numpy(), held
        self.process = tasks["process"].to_numpy()
        self.members = {
            str(name): np.flatnonzero(self.process == name) for name in tasks["process"].unique()
        }
        self.words = [tuple(_words(tag)) for tag in tasks["tag"]]
        self.subsets = {words: _subsets(words) for words in set(self.words)}
        self.prompt = max(PROMPT_SECONDS, PROMPT_SHARE * (self.end.max() - self.submit.min()))
        self.edges: list[tuple[int, int]] = []
        self.links: list[tuple[str, str, str]] = []
        # The processes that each waits for, directly or not: in any way, and all the way through.
        self.upstream: dict[str, set[str]] = defaultdict(set)
        self.finished: dict[str, set[str]] = defaultdict(set)
        self.by_tag: dict[str, tuple[dict[Words, list[int]], ...]] = {}

    def explain(self, process: str, feeders: set[str] | None) -> None:
        """Add one process's links. `feeders` are those that a DAG names."""
        tasks, names = self.members[process], list(self.members)
        earlier = [n for n in names[: names.index(process)] if feeders is None or n in feeders]
        # The nearest come first, so that what they imply need not be linked again.
        earlier.sort(key=lambda name: (-len(self.upstream[name]), -names.index(name)))
        ready = np.full(len(tasks), self.submit.min())

        def link(name: str, kind: str, pairs: list[tuple[int, int]]) -> None:
            self.links.append((name, process, kind))
            self.edges += [(parent, tasks[place]) for parent, place in pairs]
            for parent, place in pairs:
                ready[place] = max(ready[place], self.end[parent])
            self.upstream[process] |= {name, *self.upstream[name]}
            self.finished[process] |= self.finished[name]

        for name in earlier:
            if name not in self.upstream[process] and (pairs := self._same_sample(name, tasks)):
                link(name, BY_TAG, pairs)
        for name in earlier:
            if name not in self.finished[process] and self._is_barrier(name, tasks, feeders):
                link(name, AS_A_WHOLE, [])
                ready[:] = np.maximum(ready, self.end[self.members[name]].max())
                self.finished[process] |= {name, *self.upstream[name]}
        unlinked = [name for name in earlier if name not in self.upstream[process]]
        if not any(after == process and kind == BY_TAG for _, after, kind in self.links):
            matches = {name: self._same_order(name, tasks) for name in unlinked}
            if matches := {name: pairs for name, pairs in matches.items() if pairs}:
                name = max(matches, key=lambda name: self.end[self.members[name]].mean())
                link(name, BY_ORDER, matches[name])
        for name, pairs in self._triggers(earlier, tasks, ready, bool(feeders)).items():
            link(name, BY_TIME, pairs)

    def _ended_before(self, parent: Ints | int, task: Ints | int) -> Bools:
        return np.asarray((self.end[parent] <= self.submit[task] + ROUNDING) & (parent < task))

    def _same_sample(self, name: str, tasks: Ints) -> list[tuple[int, int]]:
        """Tags are of one sample if they are equal, or if either has the other's words in order."""
        if len({self.words[task] for task in tasks}) < 2:
            return []
        exact, containing = self._index(name)
        pairs, explained = [], 0
        for place, task in enumerate(tasks):
            words = self.words[task]
            related = (words and exact.get(words)) or containing.get(words, [])
            related = related or [p for part in self.subsets[words] for p in exact.get(part, ())]
            ended = [p for p in related if self.end[p] <= self.submit[task] + ROUNDING and p < task]
            if len(related) < len(self.members[name]) and ended:
                # Where a sample has several branches, a task follows at least its own.
                explained += len(ended) == len(related) or self._is_prompt(ended, task)
                pairs += [(parent, place) for parent in ended]
            if place + 1 - explained > (1 - MIN_SHARE) * len(tasks):
                return []
        return pairs

    def _is_prompt(self, parents: list[int], task: int) -> bool:
        return bool(self.submit[task] - self.end[parents].max() <= self.prompt)

    def _index(self, name: str) -> tuple[dict[Words, list[int]], ...]:
        """A process's tasks by their tags' words, and by every subset of those."""
        if name not in self.by_tag:
            exact, containing = defaultdict(list), defaultdict(list)
            for task in self.members[name].tolist():
                exact[self.words[task]].append(task)
                for part in self.subsets[self.words[task]]:
                    containing[part].append(task)
            self.by_tag[name] = exact, containing
        return self.by_tag[name]

    def _is_barrier(self, name: str, tasks: Ints, feeders: set[str] | None) -> bool:
        """An earlier process may have ended first by chance, so that alone is not enough.

        It must be in the DAG, have a single task as an index has, or be followed promptly. A task
        that gathers everything also waits for the processes that nothing else does.
        """
        before = self.members[name]
        if not self._ended_before(before, tasks[0]).all():
            return False
        last_end = self.end[before].max()
        if self.submit[tasks[0]] - last_end <= self.prompt and not self.held[tasks[0]]:
            return True
        if name in self.upstream[self.process[tasks[0]]]:
            return False
        gathers = len(tasks) == 1 and not self.held[tasks[0]]
        return feeders is not None or len(before) == 1 or gathers

    def _same_order(self, name: str, tasks: Ints) -> list[tuple[int, int]]:
        before = self.members[name]
        before = before[np.argsort(self.end[before], kind="stable")]
        if len(before) != len(tasks) or len(tasks) < MIN_TASKS_FOR_ORDER:
            return []
        fits = self._ended_before(before, tasks).all()
        return list(zip(before.tolist(), range(len(tasks)), strict=True)) if fits else []

    def _triggers(
        self, names: list[str], tasks: Ints, ready: Floats, is_certain: bool
    ) -> dict[str, list[tuple[int, int]]]:
        """For the tasks that were submitted long after they seemed ready, by earlier process.

        A held task keeps the trigger of the task before it. A process that seldom is the trigger
        just happened to end a task then.
        """
        found, trigger = defaultdict(list), None
        others = np.concatenate([tasks[:0], *(self.members[name] for name in names)])
        others = others[np.argsort(self.end[others], kind="stable")]
        latest = np.searchsorted(self.end[others], self.submit[tasks] + ROUNDING, "right") - 1
        for place, task in enumerate(tasks):
            is_late = self.submit[task] - ready[place] > self.prompt
            is_evidence = not self.held[task] or (is_certain and not place)
            if is_late and is_evidence and latest[place] >= 0 and others[latest[place]] < task:
                trigger = others[latest[place]]
            if is_late and trigger is not None and self.end[trigger] > ready[place]:
                found[self.process[trigger]].append((int(trigger), place))
        least = 0 if is_certain else MIN_TRIGGERED_SHARE * len(tasks)
        return {name: pairs for name, pairs in found.items() if len(pairs) >= least}


def _words(tag: str) -> list[str]:
    return re.findall(r"[^\W_]+", tag)


def _subsets(words: Words) -> list[Words]:
    if len(words) > MAX_WORDS:
        return [words, *((word,) for word in words)]
    sizes = range(1, len(words) + 1)
    return list({part: None for size in sizes for part in combinations(words, size)})


def _samples(tasks: pd.DataFrame, edges: Ints, links: pd.DataFrame) -> Ints:
    """Samples start at the processes of several tasks that follow no other such process.

    Each of their tags is a sample, or without tags each task. A later task is of the sample that
    its tag names first, or else of its first parent's.
    """
    size = tasks.groupby("process")["process"].transform("size")
    following = links["after"][links["before"].isin(tasks["process"][size > 1])]
    is_entry = ((size > 1) & ~tasks["process"].isin(following)).to_numpy()
    place = tasks.groupby("process").cumcount().astype(str)
    is_tagged = tasks.groupby("process")["tag"].transform("nunique") > 1
    sample = np.full(len(tasks), -1)
    sample[is_entry], tags = pd.factorize(tasks["tag"].where(is_tagged, place)[is_entry])
    numbers = {tag: number for number, tag in enumerate(tags) if not tag.isdigit()}
    for task in np.flatnonzero(~is_entry & is_tagged):
        tag = tasks["tag"].iloc[task]
        sample[task] = next((numbers[w] for w in [tag, *_words(tag)] if w in numbers), -1)
    may_inherit = (size > 1).to_numpy()
    for parent, task in edges.tolist():
        if sample[task] < 0 and may_inherit[task]:
            sample[task] = sample[parent]

    # Entry processes may count different things, such as samples and chromosomes.
    work = (tasks["end"] - tasks["start"]).groupby(sample).sum()
    groups = pd.Series(sample[is_entry]).groupby(tasks["process"].to_numpy()[is_entry]).unique()
    kept: Ints = max(groups, key=lambda group: work[group].sum(), default=sample[:0])
    return np.asarray(pd.Index(kept).get_indexer(pd.Index(sample)), np.int64)
