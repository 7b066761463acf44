"""Numbers as people read them. Unlike `style`, this does not load matplotlib."""

import math


def number(value: float, digits: int = 3) -> str:
    """Rounded, with an exponent only where it is very small or very large."""
    if not math.isfinite(value):
        return "–"
    whole = 10**digits - 0.5 <= abs(value) < 1e9
    return (f"{value:,.0f}" if whole else f"{value:.{digits}g}").replace("-", "−")


def duration(seconds: float) -> str:
    if math.isnan(seconds):
        return "–"
    units = [("h", 3600, 7200), ("min", 60, 120), ("s", 1, 1), ("ms", 1e-3, 1e-3)]
    for unit, size, threshold in units:
        if seconds >= threshold:
            return f"{number(seconds / size)} {unit}"
    return f"{number(seconds * 1e6)} µs"


def byte_size(size: float) -> str:
    if math.isnan(size):
        return "–"
    power = min(int(math.log2(max(size, 1)) // 10), 4)
    return f"{number(size / 1024**power)} {['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"
