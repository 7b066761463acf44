"""How forerun tells its user that something is wrong."""

import logging
import warnings
from collections.abc import Sequence


class InputError(ValueError):
    """Input that cannot be used. The message names the cause, the place and what is accepted."""


class ForerunWarning(UserWarning):
    """Something that the user should know about a result."""


def warn(message: str) -> None:
    """Tell the user something without stopping. The command line prints it to standard error."""
    warnings.warn(message, ForerunWarning, stacklevel=3)


def inform(message: str) -> None:
    """Say something that is no cause for concern. The command line prints it to standard error."""
    logging.getLogger("forerun").info(message)


def quoted(value: object) -> str:
    """A name or a cell as messages show it: on one line, and cut short if it is long."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:59] + "…")


def first_few(names: Sequence[str], limit: int = 3) -> str:
    """The first names of a list, and an ellipsis if there are more."""
    listed = ", ".join(names[:limit])
    return f"{listed}, …" if len(names) > limit else listed


def counted(count: int, noun: str) -> str:
    """A count with its noun: "1 row", "2 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
