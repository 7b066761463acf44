"""Which of a job's runs were on the same cluster, and which cluster is the usual one."""

from collections.abc import Sequence

from forerun.data.spark.history import Run

RECENT = 5  # the latest runs, which say what is usual today
PEAK_RATIO = 1.5  # within which two peaks are alike, if executors come and go


def is_same_cluster(one: Run, other: Run) -> bool:
    a, b = one.summary, other.summary
    fewer, more = sorted([a.executors, b.executors])
    tolerance = PEAK_RATIO if a.dynamic or b.dynamic else 1
    return more <= tolerance * fewer and round(a.cores) == round(b.cores)


def usual_cluster(runs: Sequence[Run]) -> Run:
    """A run of median size on the commonest cluster of the last few. The later one wins a tie."""
    recent = runs[-RECENT:]
    groups = [[run for run in recent if is_same_cluster(run, one)] for one in reversed(recent)]
    alike = max(groups, key=len)
    alike.sort(key=slots)
    return alike[len(alike) // 2]


def on_usual_cluster(runs: Sequence[Run]) -> list[Run]:
    usual = usual_cluster(runs)
    return [run for run in runs if is_same_cluster(run, usual)]


def last_move(runs: Sequence[Run]) -> tuple[Run, Run] | None:
    """A run on the cluster that was usual before today's, and the first on today's after it."""
    today = usual_cluster(runs)
    for end in range(len(runs) - 1, RECENT // 2, -1):
        before = usual_cluster(runs[:end])
        if not is_same_cluster(before, today):
            later = [run for run in runs[runs.index(before) :] if is_same_cluster(run, today)]
            return (before, later[0]) if later else None
    return None


def slots(run: Run) -> float:
    return run.summary.executors * run.summary.cores
