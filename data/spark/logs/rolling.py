"""Whether some streams are all the parts of one application's log.

Events carry their own times, so the parts need no order. It only matters that none is missing.
"""

import re
from itertools import pairwise

from forerun.data.errors import InputError, first_few
from forerun.data.spark.logs.part import METADATA, Part

_NUMBERED = re.compile(r"events_([0-9]{1,9})_")  # Spark's own layout, which counts from 1


def whole_log(name: str, parts: list[Part]) -> list[Part]:
    """The parts, without any that is another's copy, or an earlier and shorter one."""
    parts = list({_identity(part): part for part in sorted(parts, key=lambda p: p.lines)}.values())
    starts = [part.name for part in parts for _ in part.events["ApplicationStart"]]
    contexts = {event.context for part in parts for event in part.events[METADATA]}
    if (count := max(len(starts), len(contexts))) > 1:
        raise InputError(
            f"{name} holds the logs of {count} applications ({first_few(starts)}). "
            "Name each log on its own, after unpacking any archive that holds several."
        )
    if not _check_numbers(name, parts):
        _check_task_ids(name, parts)
    first_task = min((part.first_started for part in parts if part.first_started >= 0), default=0)
    if first_task and not starts and not any(part.events["LogStart"] for part in parts):
        raise _missing(name, "the first one, in which the application starts")
    return parts


def _identity(part: Part) -> tuple[object, ...]:
    started = [event.time for event in part.events["ApplicationStart"] + part.events[METADATA]]
    if started or part.first_started >= 0:
        return *started[:1], _rollover(part), not started and part.first_started
    return part.lines, part.last_time, len(part.tasks)


def _rollover(part: Part) -> int | None:
    return next((event.rollover for event in part.events[METADATA]), None)


def _check_numbers(name: str, parts: list[Part]) -> bool:
    """Whether the parts are numbered, by their content or else by their names."""
    numbers, first = {n for part in parts if (n := _rollover(part)) is not None}, 0
    if not numbers:
        numbers, first = {int(m[1]) for part in parts if (m := _NUMBERED.match(part.name))}, 1
    for before, after in pairwise([first - 1, *sorted(numbers)]):
        if after > before + 1:
            found = first_few([str(number) for number in sorted(numbers)], 8)
            raise _missing(name, f"number {before + 1} (found {found})")
    return len(numbers) == len(parts)


def _check_task_ids(name: str, parts: list[Part]) -> None:
    started = sorted((p for p in parts if p.first_started >= 0), key=lambda p: p.first_started)
    for before, after in pairwise(started):
        unread = len(before.broken) + before.cut_off + len(after.broken)
        if after.first_started > before.last_started + 1 + unread:
            raise _missing(name, f"the one between {before.name} and {after.name}")


def _missing(name: str, which: str) -> InputError:
    return InputError(
        f"{name}: a rolled part of the log is missing: {which}. "
        "Give the folder or archive that holds all the parts."
    )
