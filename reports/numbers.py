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


def long_duration(seconds: float) -> str:
    """From a minute up, in the two largest whole units, such as "2m 05s" or "1h 30m"."""
    if seconds < 0:
        return f"-{long_duration(-seconds)}"
    if not 59.95 <= seconds < math.inf:
        return duration(seconds) if seconds else "0 s"
    if (whole := round(seconds)) < 3600:
        return f"{whole // 60}m {whole % 60:02}s"
    if (minutes := round(seconds / 60)) < 48 * 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    hours = round(seconds / 3600)
    return f"{hours // 24}d {hours % 24:02}h"


def byte_size(size: float) -> str:
    if math.isnan(size):
        return "–"
    power = min(int(math.log2(max(size, 1)) // 10), 4)
    return f"{number(size / 1024**power)} {['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}"
