"""Numba, as forerun uses it."""

from typing import cast

import numba


def compiled[F](function: F) -> F:
    """Compile on first use and keep the result on disk. The code runs outside the GIL.

    Numba notices changes to a function's own file only, so compiled functions that call each
    other must share a file.
    """
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=True)(function))


def inner[F](function: F) -> F:
    """A function that only compiled code calls, and that makes no arrays of its own.

    It then needs no reference counting, which halves both its compile time and its run time.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(F, numba.njit(error_model="numpy", **options)(function))
