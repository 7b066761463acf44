"""How units are spelt, and finding the one that a header or a units row names."""

import re

_TIME_WORDS = {
    "ns": "ns nsec nsecs nanos nanosecond nanoseconds",
    "us": "us µs μs usec usecs µsec μsec micros microsecond microseconds",
    "ms": "ms msec msecs millis millisec millisecs millisecond milliseconds",
    "s": "s sec secs second seconds",
    "minutes": "m min mins minute minutes",
    "hours": "h hr hrs hour hours",
    "days": "d day days",
}
#: Each spelling of a unit of time, and its usual one.
TIME_UNITS = {word: unit for unit, words in _TIME_WORDS.items() for word in words.split()}
#: Each spelling of a unit of memory, and its power of 1,000 or 1,024.
MEMORY_POWERS = {"b": 0, "byte": 0, "bytes": 0} | {
    word: power
    for power, prefix in enumerate(("kilo", "mega", "giga", "tera", "peta"), start=1)
    for word in (f"{prefix}bytes", *(prefix[0] + end for end in ("", "b", "i", "ib", "bytes")))
}

_WORD = re.compile(r"[^\W\d_]+")
_CAMEL_CASE = re.compile(r"(?<=[a-z]{3})(?=[A-Z])")
# A unit after a number is an amount or a shape, as in time_10ms and conv2d, but not in p99ms.
_AMOUNT = re.compile(r"(?<![^\W_])[0-9]++[^\W\d_]+|(?<=[0-9])[^\W\d_](?![^\W\d_])")
_BRACKETED = re.compile(r"[(\[]([^()\[\]]*)[)\]]")
_HOURS_AND_MINUTES = re.compile(r"\bhh?:mm?\b(?!:)", re.IGNORECASE)
# Within a name these more often mean something else, as in min_time, us_east or second_run.
_ONLY_LAST = {"min", "us", "ns", "second", "day", "hour", "minute", "mi", "gi", "pi", "ti", "ki"}


def time_unit_in(text: str) -> str | None:
    """The unit of time in "runtime_h", "Time (hr)", "time/ms", "elapsedMillis" or "ms_taken"."""
    if _HOURS_AND_MINUTES.search(text):
        return "hours"
    return next((TIME_UNITS[word] for word in _unit_words(text) if word in TIME_UNITS), None)


def memory_power_in(text: str) -> int | None:
    """The power of the unit of memory in "peak_mb", "RSS (KiB)" or "bytes_used"."""
    return next((MEMORY_POWERS[word] for word in _unit_words(text) if word in MEMORY_POWERS), None)


def _unit_words(text: str) -> list[str]:
    """The words of a name that may be its unit, the likeliest first."""
    text = _AMOUNT.sub(" ", _CAMEL_CASE.sub(" ", text).lower())
    # In "ms/op" and "ms_per_run", what follows the unit is what it is counted for.
    text = re.sub(r"/(?:op|it|iter|run|call)\b|[\s_]per[\s_][a-z]+", "", text)
    parts = [*_BRACKETED.findall(text), _BRACKETED.sub(" ", text)]
    last = [word for part in parts for word in _WORD.findall(part)[-1:]]
    inner = [word for word in _WORD.findall(text) if len(word) > 1 and word not in _ONLY_LAST]
    return last + inner[::-1]
