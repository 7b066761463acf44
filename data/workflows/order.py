"""The order of a workflow's steps."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from forerun.data.errors import InputError


def in_order(after: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """The steps, each with those just before it. The next is always the first that is ready.

    A dependency that another one implies is left out.
    """
    sorter = TopologicalSorter(after)
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " after ".join(reversed(error.args[1]))
        raise InputError(
            f"the steps form a cycle: {cycle}. Take one out of an 'after'. "
            "A step that iterates has 'repeat'."
        ) from None
    ready: set[str] = set()
    earlier: dict[str, set[str]] = {}
    direct = {}
    while sorter.is_active():
        ready.update(sorter.get_ready())
        name = next(name for name in after if name in ready)
        implied = {step for before in after[name] for step in earlier[before]}
        earlier[name] = implied.union(after[name])
        direct[name] = [before for before in after[name] if before not in implied]
        ready.remove(name)
        sorter.done(name)
    return direct
