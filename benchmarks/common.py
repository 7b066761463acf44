"""What the benchmark scripts share: the measured clusters, a stopwatch and the table."""

import sys
import time
from pathlib import Path

MATMUL = Path(__file__).resolve().parents[2] / "shared" / "data" / "matmul"


def clusters():
    """Each measured cluster's trace and jobs. Without them, the script ends here."""
    if not MATMUL.is_dir():
        print(f"Skipped: this needs the measurements in {MATMUL}, which is absent.")
        sys.exit()
    return {
        "first": (MATMUL / "trace.csv", MATMUL / "jobs.csv"),
        "second": (MATMUL / "second-trace.csv", MATMUL / "second-jobs.csv"),
    }


def timed(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def fastest(functions, repeats):
    """Each function's best time. They take turns, so that a busy moment favours none."""
    rounds = [[timed(function)[0] for function in functions] for _ in range(repeats)]
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def figure(name, value, form, *, at_most=None, at_least=None):
    """A row of the table: a measured value, and its target if it has one."""
    if at_most is not None:
        target, met = f"≤ {form.format(at_most)}", value <= at_most
    elif at_least is not None:
        target, met = f"≥ {form.format(at_least)}", value >= at_least
    else:
        return name, form.format(value), "", ""
    return name, form.format(value), target, "met" if met else "MISSED"


def show(title, figures):
    rows = [(title, "measured", "target", ""), *figures]
    a, b, c, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, measured, target, verdict in rows:
        print(f"{name:<{a}}  {measured:>{b}}  {target:>{c}}  {verdict}".rstrip())
    print(flush=True)
