"""How forerun tells its user that something is wrong."""

import warnings


class InputError(ValueError):
    """Input that cannot be used. The message names the cause, the place and what is accepted."""


class ForerunWarning(UserWarning):
    """Something that the user should know about a result."""


def warn(message: str) -> None:
    """Tell the user something without stopping. The command line prints it to standard error."""
    warnings.warn(message, ForerunWarning, stacklevel=3)
