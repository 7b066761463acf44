"""What the benchmark scripts share: the data, a stopwatch and the table."""

import resource
import sys
import time
from pathlib import Path

import joblib

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"


def shared(name):
    """A folder of data that the project does not carry. Without it, the script ends here."""
    if not (SHARED / name).is_dir():
        print(f"Skipped: this needs the data in {SHARED / name}, which is absent.")
        sys.exit()
    return SHARED / name


def clusters():
    """Each measured cluster's trace and jobs."""
    folder = shared("matmul")
    return {
        "first": (folder / "trace.csv", folder / "jobs.csv"),
        "second": (folder / "second-trace.csv", folder / "second-jobs.csv"),
        "third": (folder / "third-trace.csv", folder / "third-jobs.csv"),
    }


def in_processes(function, items):
    """The function's result for each item, with a process on each core."""
    return joblib.Parallel(n_jobs=-1)(joblib.delayed(function)(item) for item in items)


def panels_in_row(count):
    """A figure for the docs, in the reports' style."""
    from forerun.reports import style

    with style.house_style():
        picture = style.blank(2.8)
        picture.set_figwidth(2.5 * count)
        return picture, picture.subplots(1, count, sharey=True)


def save_figure(picture, name):
    picture.savefig(IMAGES / f"{name}.png", dpi=110)


def peak_bytes(who=resource.RUSAGE_SELF):
    """The most memory that this process has held, or any of its children."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(who).ru_maxrss * unit


def timed(function, *arguments, **options):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


def fastest(functions, repeats):
    """Each function's best time. They take turns, so that a busy moment favours none."""
    rounds = [[timed(function)[0] for function in functions] for _ in range(repeats)]
    return [min(seconds) for seconds in zip(*rounds, strict=True)]


def figure(name, value, form, *, at_most=None, at_least=None, within=None):
    """A row of the table: a measured value, and its target if it has one."""
    if at_most is not None:
        target, met = f"≤ {form.format(at_most)}", value <= at_most
    elif at_least is not None:
        target, met = f"≥ {form.format(at_least)}", value >= at_least
    elif within is not None:
        target, met = " to ".join(map(form.format, within)), within[0] <= value <= within[1]
    else:
        return name, form.format(value), "", ""
    return name, form.format(value), target, "met" if met else "MISSED"


def show(title, figures):
    rows = [(title, "measured", "target", ""), *figures]
    a, b, c, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, measured, target, verdict in rows:
        print(f"{name:<{a}}  {measured:>{b}}  {target:>{c}}  {verdict}".rstrip())
    print(flush=True)
