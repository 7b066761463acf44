"""A few points that stand for a frontier."""

import numpy as np

from forerun.data.arrays import Floats, Ints
from forerun.inference.planning.goal import TINY


def cover(measures: Floats, count: int, groups: Ints | None = None) -> Ints:
    """Up to `count` points of measure × point, where less is better in every measure.

    The next point is always the one with the greatest lead over those already taken from its
    group. So each group comes once, then the frontiers fill in evenly, and then come the points
    that are beaten by least.
    """
    logs = np.log(np.maximum(measures, TINY))
    order = np.argsort(logs.sum(axis=0), kind="stable")  # ties go to the better point
    logs, group = np.ascontiguousarray(logs[:, order]), None if groups is None else groups[order]
    lead, taken = np.full(len(order), np.inf), []
    for _ in range(min(count, len(order))):
        taken.append(best := int(lead.argmax()))
        rivals = slice(None) if group is None else np.flatnonzero(group == group[best])
        lead[rivals] = np.minimum(lead[rivals], (logs[:, [best]] - logs[:, rivals]).max(axis=0))
        lead[best] = -np.inf
    return order[taken]
