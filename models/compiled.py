"""Numba, as forerun uses it."""

from contextlib import suppress
from typing import Any, cast

import numba

from forerun.models.caches import tolerate_full_disk

tolerate_full_disk()

_NOT_FROM_PYTHON: Any = {
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "error_model": "numpy",
}


def compiled[F](function: F) -> F:
    """Compile on first use and keep the result on disk. The code runs outside the GIL.

    Numba notices changes to the function's own file only, and not to others that it calls.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # there is no folder to keep it in
        dispatcher.enable_caching()
    return cast(F, dispatcher)


def allocating[F](function: F) -> F:
    """A function that only compiled code calls, and that makes or returns arrays."""
    return cast(F, numba.njit(_nrt=True, **_NOT_FROM_PYTHON)(function))


def inner[F](function: F) -> F:
    """A function that only compiled code calls, and that makes no arrays of its own.

    It then needs no reference counting, which halves both its compile time and its run time.
    """
    return cast(F, numba.njit(_nrt=False, **_NOT_FROM_PYTHON)(function))
