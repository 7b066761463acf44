"""How idle slots speed up a stage's last task.

An event's speed is set by the load as it begins. So a slot that falls idle shortens only the
events still to come: the task's writes first, then its compute, and its reads only if the slot
was idle for that long.
"""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats


class Relief(NamedTuple):
    """Each array is draw × phase, with a task's last phase first."""

    seconds: Floats  # with every slot busy
    event: Floats  # the seconds of one of its events
    share: Floats  # of that time, which each idle slot saves

    @classmethod
    def none(cls, draws: int) -> "Relief":
        return cls(np.ones((draws, 1)), np.ones((draws, 1)), np.zeros((draws, 1)))

    def finish(self, draws: slice, free_at: Floats, slots: int) -> Floats:
        """When the last task ends, given when each used slot would were all busy throughout."""
        seconds, event, share = (values[draws] for values in self)
        end: Floats = free_at.max(axis=1)
        idle_for = end[:, None] - free_at
        never_used = slots - free_at.shape[1]
        saved: Floats = never_used * end * (seconds * share).sum(axis=1) / seconds.sum(axis=1)
        lag = seconds.cumsum(axis=1) - seconds + event
        for phase in np.flatnonzero(share.any(axis=0)):
            # The last task may be a long one, and its first phase takes up the difference.
            most = seconds[:, phase, None] if phase < seconds.shape[1] - 1 else np.inf
            saved += share[:, phase] * np.clip(idle_for - lag[:, phase, None], 0, most).sum(axis=1)
        return end - saved
