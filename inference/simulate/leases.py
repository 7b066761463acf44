"""When interruptible machines arrive and are lost, in each draw of their `Leases`.

A lease's times are computed on demand from its draw, its machine and its number. So every plan and
every stage sees the same losses (common random numbers), however many each of them needs.
"""

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.inference.simulate.types import Leases
from forerun.models.compiled import compiled, inner


@compiled
def lease(leases: Leases, draw: int, machine: int, number: int, lost: float) -> tuple[float, float]:
    """When a machine's lease with this number begins and ends, given when the last was `lost`."""
    arrives, closes = lost + leases.startup if number else 0.0, np.inf
    if len(leases.opens):
        arrives, closes = _window(leases, draw, arrives)
    bits = _hash(_hash(leases.keys[draw] + np.uint64(machine)) + np.uint64(number))
    uniform = ((bits >> np.uint64(12)) + 0.5) / 2.0**52
    return arrives, min(closes, arrives - leases.lifetime * np.log(uniform))


@inner
def _window(leases: Leases, draw: int, earliest: float) -> tuple[float, float]:
    """When a machine arrives that could be there at `earliest`, and when its window closes."""
    cycle = (earliest + leases.starts[draw]) // leases.period
    while True:
        shift = cycle * leases.period - leases.starts[draw]
        low, high = 0, len(leases.closes)
        while low < high:
            middle = (low + high) // 2
            if leases.closes[middle] + shift - leases.startup <= earliest:
                low = middle + 1
            else:
                high = middle
        if low < len(leases.closes):
            closes = leases.closes[low] + shift - leases.startup
            return max(leases.opens[low] + shift, earliest), closes
        cycle += 1


@inner
def _hash(bits: np.uint64) -> np.uint64:
    """SplitMix64, as a counter-based generator. Seeding NumPy's for each lease is far slower."""
    bits += np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def disturbed_draws(leases: Leases, machines: int, until: Floats) -> Ints:
    """The draws in which some machine is missing at some time from 0 to the draw's `until`."""
    leases.check_draws(len(until))
    return np.flatnonzero(_first_absence(leases, machines, len(until)) < until)


@compiled
def _first_absence(leases: Leases, machines: int, draws: int) -> Floats:
    first = np.empty(draws)
    for draw in range(draws):
        first[draw] = np.inf
        for machine in range(machines):
            arrives, lost = lease(leases, draw, machine, 0, 0.0)
            first[draw] = min(first[draw], -np.inf if arrives > 0 else lost)
    return first
