"""A job's blocks, as `dask.array` is told them."""

import pandas as pd

from forerun.data.tasks.jobs import SIDES, SPLITS, cut_side

COLUMNS = ("left_chunks", "right_chunks")


def dask_chunks(jobs: pd.DataFrame) -> pd.DataFrame:
    """The text of `chunks=` for each job's left and right operand."""
    rows, inner, cols = (
        list(map(_side, jobs[side], jobs[split], jobs["tile"]))
        for side, split in zip(SIDES, SPLITS, strict=True)
    )
    pairs = dict(zip(COLUMNS, [(rows, inner), (inner, cols)], strict=True))
    return pd.DataFrame({name: map(str, zip(*both, strict=True)) for name, both in pairs.items()})


def without_chunks(plans: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """For people: the plans without these wide columns, and a sentence on the first plan's.

    A workflow has a pair of them for each step, with the step's name and a dot in front.
    """
    left, right = COLUMNS
    first = plans.iloc[0]
    steps = [str(name).removesuffix(left) for name in plans if str(name).endswith(left)]
    steps = [step for step in steps if step + right in plans]
    sentences = [
        f"In dask.array, the first plan's operands{f' in {step[:-1]}' if step else ''} have "
        f"chunks={first[step + left]} and chunks={first[step + right]}."
        for step in steps
        if pd.notna(first[step + left])
    ]
    return plans.drop(columns=[step + name for step in steps for name in COLUMNS]), sentences


def _side(side: int, pieces: int, tile: int) -> int | tuple[int, ...]:
    """One length if Dask would cut the same pieces by it, and otherwise every length."""
    distinct, index = cut_side(side, pieces, tile)
    lengths: list[int] = distinct[index].astype(int).tolist()
    return lengths[0] if set(lengths[:-1]) <= {lengths[0]} else tuple(lengths)
