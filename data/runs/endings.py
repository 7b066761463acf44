"""How each run ended, from a table's flags, its column of states, or its exit codes."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools
from forerun.data.errors import counted
from forerun.data.tables import Table, column_key
from forerun.data.tables.cells import is_numeric, matches

TIMED_OUT, FAILED, OUT_OF_MEMORY = "timed_out", "failed", "out_of_memory"
_FLAGS = {
    TIMED_OUT: (TIMED_OUT,),
    FAILED: (FAILED,),
    OUT_OF_MEMORY: (OUT_OF_MEMORY, "oom", "oom_killed", "oomkilled"),
}
_STATE_NAMES = ("state", "status", "job_state", "job_status", "outcome", "result")
_EXIT_NAMES = ("exit_code", "exitcode", "exit_status", "exit", "return_code", "returncode")
_FINISHED, _INTERRUPTED = "finished", "interrupted"
_STATES = {
    _FINISHED: "completed complete success succeeded successful ok done finished passed cached",
    TIMED_OUT: "timeout timed_out time_out timedout time_limit",
    OUT_OF_MEMORY: "out_of_memory outofmemory oom oomkilled oom_killed",
    FAILED: "failed fail failure error errored crashed killed",
    # Slurm's other states, and their like. None of them says anything about a run's settings.
    _INTERRUPTED: "cancelled canceled aborted interrupted skipped queued pending running "
    "preempted node_fail boot_fail deadline requeued requeue_hold requeue_fed resizing revoked "
    "suspended completing configuring special_exit stopped signaling stage_out resv_del_hold",
}
_ENDING_OF = {word: ending for ending, words in _STATES.items() for word in words.split()}


@dataclass(frozen=True)
class Endings:
    """A run is at most one of timed out, failed and interrupted. One out of memory has failed."""

    timed_out: Bools
    failed: Bools
    out_of_memory: Bools
    interrupted: Bools
    #: The columns that these were read from, which are not settings.
    columns: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def timed(self) -> Bools:
        """The runs that have a time to learn from."""
        return ~(self.failed | self.interrupted)


def read_endings(
    table: Table, memory: str | None, settings: Collection[str], ignore: Collection[str]
) -> Endings:
    """A column among the `settings` is not read, nor are exit codes in `ignore`.

    States are read even so, since ignoring them would pass a killed run for a quick one.
    """
    reserved, ignored = set(map(column_key, settings)), set(map(column_key, ignore))

    def present(names: Collection[str]) -> list[str]:
        return [str(table.find(n)) for n in names if table.find(n) and n not in reserved]

    found = {ending: np.zeros(len(table.frame), bool) for ending in _STATES}
    columns, notes = [], []
    for ending, names in _FLAGS.items():
        for name in present(names):
            found[ending] |= table.flags(name) == 1
            columns.append(name)
    if state := next((name for name in present(_STATE_NAMES) if _has_states(table, name)), None):
        words = _state_words(table, state)
        endings = words.map({**_ENDING_OF, "": _FINISHED})
        if endings.isna().any() and column_key(state) not in ignored:
            accepted = "a state such as COMPLETED, TIMEOUT, FAILED, OUT_OF_MEMORY or CANCELLED"
            raise table.reject(int(endings.isna().argmax()), state, accepted)
        for ending in found:
            found[ending] |= (endings == ending).to_numpy(bool)
        if stopped := Counter(words[found[_INTERRUPTED]]):
            listed = ", ".join(f"{count:,} {word.upper()}" for word, count in stopped.items())
            notes.append(f"left out {counted(stopped.total(), 'run')} that did not end: {listed}")
        columns.append(state)
    for name in present(_EXIT_NAMES):
        if not state and not table.find(FAILED) and column_key(name) not in ignored:
            found[FAILED] |= ~matches(
                pd.Series(table.text(name, blank=True), dtype="str"), "|-|0|0:0"
            )
        columns.append(name)
    if memory and not is_numeric(table.frame[table.find(memory)]):
        # A run that was stopped for its time has only a lower bound on its memory too.
        found[OUT_OF_MEMORY] |= matches(table.raw(memory), "[>≥].*") & ~found[TIMED_OUT]

    interrupted = found[_INTERRUPTED]
    out_of_memory = found[OUT_OF_MEMORY] & ~interrupted
    timed_out = found[TIMED_OUT] & ~interrupted & ~out_of_memory
    failed = out_of_memory | (found[FAILED] & ~interrupted & ~timed_out)
    return Endings(timed_out, failed, out_of_memory, interrupted, tuple(columns), tuple(notes))


def _has_states(table: Table, column: str) -> bool:
    """A `state` may also be Texas, and a `result` a number."""
    if is_numeric(table.frame[column]):
        return False
    words = _state_words(table, column)
    return bool(2 * words.isin(list(_ENDING_OF)).sum() > (words != "").sum())


def _state_words(table: Table, column: str) -> pd.Series:
    codes, texts = pd.factorize(table.text(column, blank=True))
    return pd.Series(np.array(list(map(_state_word, texts)), object)[codes], dtype=object)


def _state_word(text: str) -> str:
    """sacct writes "CANCELLED by 1000", and cuts a long state short with a plus sign."""
    word = re.sub("_by(_.*)?$", "", column_key(text.removesuffix("+")))
    if text.endswith("+") and word not in _ENDING_OF:
        return next((state for state in _ENDING_OF if state.startswith(word)), word)
    return word
