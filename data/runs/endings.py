"""How each run ended, from a table's flags, its column of states, or its exit codes."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from forerun.data.arrays import Bools
from forerun.data.errors import counted, quoted
from forerun.data.tables import Table, column_key
from forerun.data.tables.cells import is_numeric, matches

TIMED_OUT, FAILED, OUT_OF_MEMORY = "timed_out", "failed", "out_of_memory"
_FLAGS = {
    TIMED_OUT: (TIMED_OUT,),
    FAILED: (FAILED,),
    OUT_OF_MEMORY: (OUT_OF_MEMORY, "oom", "oom_killed", "oomkilled"),
}
_STATUS_NAMES = ("status", "job_status")
_STATE_NAMES = ("state", "job_state", *_STATUS_NAMES, "outcome", "result", "conclusion")
# The answer that marks a failure, in columns that may hold something other than yes and no.
_FAILS_AT = {
    **dict.fromkeys(("success", "is_success", "succeeded", "successful", "ok", "passed"), 0),
    **dict.fromkeys(("completed", "finished", "done", *_STATUS_NAMES), 0),
    **dict.fromkeys(("failure", "fail", "is_failed", "error", "crashed", "killed"), 1),
}
_EXIT_NAMES = ("exit_code", "exitcode", "exit_status", "exit", "return_code", "returncode")
_FINISHED, _INTERRUPTED = "finished", "interrupted"
_STATES = {
    _FINISHED: "completed complete success succeeded successful ok done finished pass passed "
    "cached",
    TIMED_OUT: "timeout timed_out time_out timedout time_limit",
    OUT_OF_MEMORY: "out_of_memory outofmemory oom oomkilled oom_killed",
    FAILED: "failed fail failure error errored crashed killed",
    # Slurm's other states, and their like. None of them says anything about a run's settings.
    _INTERRUPTED: "cancelled canceled aborted interrupted skipped queued pending running "
    "preempted node_fail boot_fail deadline requeued requeue_hold requeue_fed resizing revoked "
    "suspended completing configuring special_exit stopped signaling stage_out resv_del_hold",
}
_ENDING_OF = {word: ending for ending, words in _STATES.items() for word in words.split()}
_SLURM_CODES = {"cd": _FINISHED, "f": FAILED, "to": TIMED_OUT} | dict.fromkeys(
    re.findall(r"\w+", "bf ca cf cg dl nf pd pr r rd rf rh rq rs rv s se si so st"), _INTERRUPTED
)
# Without one of these, CA is more likely California.
_SURELY_SLURM = ("cd", "f", "to", "oom", "nf", "pd")
_SIGNALS = (129, 159)  # the exit codes by which a shell says that a signal ended a command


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
    """A column among the `settings` is not read, nor are exit codes and successes in `ignore`.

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
    stopped: Counter[str] = Counter()
    for state in (name for name in present(_STATE_NAMES) if _has_states(table, name)):
        words = _state_words(table, state)
        endings = words.map({**_vocabulary(words), "": _FINISHED})
        if endings.isna().any() and column_key(state) not in ignored:
            accepted = "a state such as COMPLETED, TIMEOUT, FAILED, OUT_OF_MEMORY or CANCELLED"
            raise table.reject(int(endings.isna().argmax()), state, accepted)
        stopped.update(words[(endings == _INTERRUPTED).to_numpy(bool) & ~found[_INTERRUPTED]])
        for ending in found:
            found[ending] |= (endings == ending).to_numpy(bool)
        columns.append(state)
    if stopped:
        listed = ", ".join(f"{count:,} {word.upper()}" for word, count in stopped.items())
        notes.append(f"left out {counted(stopped.total(), 'run')} that did not end: {listed}")

    # A table that says that a run did not fail is believed, since some programs succeed with a 1.
    undecided = np.isnan(table.flags(FAILED)) if present([FAILED]) else True
    for name in present([*_EXIT_NAMES, *_FAILS_AT]):
        if name in columns or column_key(name) in ignored:
            continue
        if (marked := _marked_failures(table, name)) is not None:
            found[FAILED] |= marked & undecided
            columns.append(name)
            if (marked & undecided).any() and column_key(name) not in _EXIT_NAMES:
                value = table.text(name, blank=True)[marked.argmax()]
                notes.append(
                    f"A value such as {quoted(value)} in {quoted(name)} is taken to mark a failed "
                    "run. If it does not, --ignore that column."
                )
        elif column_key(name) in _STATUS_NAMES:
            notes.append(
                f"{quoted(name)} holds neither known states nor exit codes, so no run is taken to "
                "have failed by it. If it tells that, rename it 'exit_code' or 'success'."
            )
    if memory and not is_numeric(table.frame[table.find(memory)]):
        # A run that was stopped for its time has only a lower bound on its memory too.
        found[OUT_OF_MEMORY] |= matches(table.raw(memory), "[>≥].*") & ~found[TIMED_OUT]

    interrupted = found[_INTERRUPTED]
    out_of_memory = found[OUT_OF_MEMORY] & ~interrupted
    timed_out = found[TIMED_OUT] & ~interrupted & ~out_of_memory
    failed = out_of_memory | (found[FAILED] & ~interrupted & ~timed_out)
    return Endings(timed_out, failed, out_of_memory, interrupted, tuple(columns), tuple(notes))


def _marked_failures(table: Table, column: str) -> Bools | None:
    """The failures in a column of exit codes or of yes and no, or None if it is neither."""
    key = column_key(column)
    text = pd.Series(table.text(column, blank=True), dtype="str").str.lower()
    filled = ~matches(text, "|-")
    if key in _EXIT_NAMES or (key in _STATUS_NAMES and _has_exit_codes(table, column, filled)):
        return filled & ~matches(text, "0+(:0+)*|" + _STATES[_FINISHED].replace(" ", "|"))
    in_words = 2 * matches(text, "true|false|yes|no|[tfyn]").sum() > filled.sum()
    in_digits = key not in _STATUS_NAMES and filled.any() and matches(text, "[01]?").all()
    return table.flags(column) == _FAILS_AT[key] if in_words or in_digits else None


def _has_exit_codes(table: Table, column: str, filled: Bools) -> bool:
    """A `status` may also be HTTP's 200, or 1 for a success."""
    codes = table.numbers_or_nan(column)[filled]
    if not (codes == np.round(codes)).all():
        return False
    if np.isin(codes, (0, 1)).all():
        return bool(2 * codes.sum() <= len(codes))
    return bool(((codes == 0) | ((_SIGNALS[0] <= codes) & (codes <= _SIGNALS[1]))).any())


def _has_states(table: Table, column: str) -> bool:
    """A `state` may also be Texas, and a `result` a number. A `status` is seldom anything else."""
    if is_numeric(table.frame[column]):
        return False
    words = _state_words(table, column)
    known = words.isin(list(_vocabulary(words))).sum()
    return bool(known if column_key(column) in _STATUS_NAMES else 2 * known > (words != "").sum())


def _vocabulary(words: pd.Series) -> dict[str, str]:
    return _ENDING_OF | _SLURM_CODES if words.isin(_SURELY_SLURM).any() else _ENDING_OF


def _state_words(table: Table, column: str) -> pd.Series:
    codes, texts = pd.factorize(table.text(column, blank=True))
    return pd.Series(np.array(list(map(_state_word, texts)), object)[codes], dtype=object)


def _state_word(text: str) -> str:
    """sacct writes "CANCELLED by 1000", and cuts a long state short with a plus sign."""
    word = re.sub("_by(_.*)?$", "", column_key(text.removesuffix("+")))
    if text.endswith("+") and word not in _ENDING_OF:
        return next((state for state in _ENDING_OF if state.startswith(word)), word)
    return word
