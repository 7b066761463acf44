"""Finding the runs of a later table that a fit already has."""

import numpy as np
import pandas as pd

from forerun.data.arrays import Floats, Ints


def positions_among(
    earlier: pd.DataFrame, later: pd.DataFrame, *values: tuple[Floats, Floats]
) -> Ints:
    """For each later row, the position of an equal earlier one, or -1.

    Rows are compared by their settings and by each pair of earlier and later `values`. An earlier
    row is matched only once, since two real runs may be alike.
    """
    if not len(earlier) or not len(later):
        return np.full(len(later), -1)
    columns = [np.concatenate([earlier[name], later[name]]) for name in earlier]
    rows = pd.DataFrame(dict(enumerate([*columns, *map(np.concatenate, values)])))
    kinds = rows.groupby(list(rows), dropna=False, sort=False).ngroup()
    before, after = (
        pd.MultiIndex.from_arrays([part, part.groupby(part).cumcount()])
        for part in (kinds.iloc[: len(earlier)], kinds.iloc[len(earlier) :])
    )
    return np.asarray(before.get_indexer(after), np.int64)
