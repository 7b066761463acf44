"""Many arrays as two, and back again inside compiled code.

Compile time grows with the square of the number of `pm.Data` when a user samples a model with
`pm.sample`, and is paid in every process.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from forerun.data.arrays import Floats, Ints

FEWEST_ENTRIES = 32


def pack(arrays: Sequence[Any]) -> tuple[Floats, Ints]:
    """The floats and the integers. The integers begin with each array's start and three sizes.

    Single-precision arrays travel among the integers, bit for bit.
    """
    kinds: dict[bool, list[Any]] = {False: [], True: []}
    layout, ends = [], {False: 1, True: 4 * len(arrays)}
    for given in arrays:
        array = given.view(np.int32) if given.dtype == np.float32 else given
        whole = array.dtype.kind == "i"
        layout += [ends[whole], *[1] * (3 - array.ndim), *array.shape]
        ends[whole] += array.size
        kinds[whole].append(array.ravel())
    floats = np.concatenate([[0.0], *kinds[False]], dtype=float)
    ints = np.concatenate([layout, *kinds[True]], dtype=np.int32)  # as `pm.Data` would make them
    floats.flags.writeable = ints.flags.writeable = False
    return floats, ints  # type: ignore[return-value]


@numba.extending.register_jitable(_nrt=True)  # type: ignore[untyped-decorator]
def view(values: Any, ints: Ints, position: int) -> Any:
    """The array at this position, with leading axes of length 1 to make it three-dimensional."""
    start, a, b, c = (
        ints[4 * position],
        ints[4 * position + 1],
        ints[4 * position + 2],
        ints[4 * position + 3],
    )
    return values[start : start + a * b * c].reshape((a, b, c))


@numba.extending.register_jitable  # type: ignore[untyped-decorator]
def with_spares(needed: int, fewest: int = FEWEST_ENTRIES) -> int:
    """A variable's length, rounded up to a power of 2 so that like sizes share compiled code."""
    length = fewest
    while length < needed:
        length *= 2
    return length
