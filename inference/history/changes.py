"""Steps, trends and unusual runs in the series of a job's run times.

All tests are on log seconds. Steps are found by binary segmentation, with an F test at each split
that is corrected for the number of splits tried. A stretch between steps is level or a line.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import fdtrc, stdtrit

from forerun.data.arrays import Bools, Floats, Ints

FALSE_ALARMS = 0.01  # for a steady job: of a change, and again of any unusual run
MIN_SIDE = 3  # runs on each side of a step
MIN_RUNS = 5  # to call one of them unusual
MIN_CHANGE, MIN_UNUSUAL = np.log(1.05), np.log(1.1)  # less is of no interest, however certain
MIN_SD = 0.002
MAD_TO_SD = 1.4826
SUSPECT = 4  # robust standard deviations from its neighbours, past which a run sets no level


class Series(NamedTuple):
    """`expected` seconds and whether it is `unusual`, for each run.

    steps: the positions of the runs that begin a new level.
    trend: the relative change over the runs since the last step, or 0.
    """

    expected: Floats
    unusual: Bools
    steps: list[int]
    trend: float


def find_changes(started: Floats, seconds: Floats) -> Series:
    """The runs are in order of time."""
    y = np.log(np.maximum(seconds, 1e-3))
    x = (started - started[0]) / max(np.ptp(started), 1)
    kept = np.flatnonzero(~_suspects(y))
    stretches = _segment(x, y, kept)
    steps = [int(rows[0]) for rows, _ in stretches[1:]]
    expected, leverage = np.empty(len(y)), np.empty(len(y))
    for (rows, slope), start, end in zip(stretches, [0, *steps], [*steps, len(y)], strict=True):
        centred = x - x[rows].mean()
        expected[start:end] = y[rows].mean() + slope * centred[start:end]
        leverage[start:end] = 1 / len(rows)
        if slope:
            leverage[start:end] += centred[start:end] ** 2 / (centred[rows] ** 2).sum()
    parameters = sum(1 + bool(slope) for _, slope in stretches)
    unusual = _outliers(y - expected, leverage, kept, len(kept) - parameters)
    rows, slope = stretches[-1]
    return Series(np.exp(expected), unusual, steps, float(np.expm1(slope * np.ptp(x[rows]))))


def _suspects(y: Floats) -> Bools:
    """The runs that are far from the median of their neighbours, which a step leaves alone."""
    if len(y) < MIN_RUNS:
        return np.zeros(len(y), bool)
    sd = MAD_TO_SD * np.median(np.abs(np.diff(y))) / np.sqrt(2)
    gap = np.abs(y - median_filter(y, 2 * MIN_SIDE - 1, mode="mirror"))
    # Mirroring counts the last run's two neighbours twice, so they alone would set its level.
    gap[0], gap[-1] = abs(y[0] - np.median(y[:5])), abs(y[-1] - np.median(y[-5:]))
    gap[1], gap[-2] = abs(y[1] - np.median(y[:5])), abs(y[-2] - np.median(y[-5:]))
    suspects = gap > max(SUSPECT * sd, MIN_UNUSUAL)
    return np.asarray(suspects & (suspects.sum() < len(y) / 2))


def _segment(x: Floats, y: Floats, rows: Ints) -> list[tuple[Ints, float]]:
    """The stretches between steps, each with its slope."""
    count = len(rows)
    if count < 2 * MIN_SIDE:
        return [(rows, 0.0)]
    u, v = x[rows] - x[rows].mean(), y[rows] - y[rows].mean()
    before = np.arange(MIN_SIDE, count - MIN_SIDE + 1)
    jumps = -np.cumsum(v)[before - 1] * count / (before * (count - before))
    by_step = jumps**2 * before * (count - before) / count  # the sum of squares that it explains
    best, slope = int(by_step.argmax()), float(u @ v / max(float(u @ u), 1e-12))

    def p_value(explained: float) -> float:
        variance = max((float(v @ v) - explained) / (count - 2), MIN_SD**2)
        return float(fdtrc(1, count - 2, explained / variance))

    p_step, p_trend = p_value(by_step[best]) * len(before), p_value(slope * float(u @ v))
    is_step = p_step < FALSE_ALARMS / 2 and abs(jumps[best]) >= MIN_CHANGE
    is_trend = p_trend < FALSE_ALARMS / 2 and abs(slope) * np.ptp(u) >= MIN_CHANGE
    if is_step or is_trend:
        split = _segment(x, y, rows[: before[best]]) + _segment(x, y, rows[before[best] :])
        if not is_trend or _bic(x, y, split) < _bic(x, y, [(rows, slope)]):
            return split
    return [(rows, slope if is_trend else 0.0)]


def _bic(x: Floats, y: Floats, stretches: list[tuple[Ints, float]]) -> float:
    """Each stretch has a start, a level and perhaps a slope."""
    residuals = [y[rows] - slope * x[rows] for rows, slope in stretches]
    count = sum(map(len, residuals))
    variance = max(sum(len(part) * part.var() for part in residuals) / count, MIN_SD**2)
    parameters = sum(2 + bool(slope) for _, slope in stretches)
    return float(count * np.log(variance) + parameters * np.log(count))


def _outliers(residuals: Floats, leverage: Floats, kept: Ints, df: int) -> Bools:
    """Bonferroni's test of each run's residual from a fit that leaves that run out."""
    if len(residuals) < MIN_RUNS or df < 3:
        return np.zeros(len(residuals), bool)
    fitted = np.isin(np.arange(len(residuals)), kept)
    spread = np.where(fitted, 1 - leverage, 1 + leverage).clip(1e-9)
    others = (residuals[kept] ** 2).sum() - fitted * residuals**2 / spread
    variance = np.maximum(others / (df - fitted), MIN_SD**2)
    limit = stdtrit(df - fitted, 1 - FALSE_ALARMS / 2 / len(residuals))
    return np.asarray(
        np.abs(residuals) > np.maximum(limit * np.sqrt(variance * spread), MIN_UNUSUAL)
    )
