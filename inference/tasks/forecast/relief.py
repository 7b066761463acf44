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

    def finish(self, draws: slice, idle_from: Floats, slots: int) -> Floats:
        """When the last task ends, given when each used slot would were all busy throughout."""
        seconds, event, share = self.seconds[draws], self.event[draws], self.share[draws]
        end: Floats = idle_from.max(axis=1)
        so_far = seconds.cumsum(axis=1)
        # For how long each slot was idle in each phase, as draw × phase × slot.
        idle = (end[:, None] - so_far + seconds - event)[:, :, None] - idle_from[:, None]
        np.maximum(idle, 0, out=idle)
        # The last task may be a long one, and its first phase takes up the difference.
        np.minimum(idle[:, :-1], seconds[:, :-1, None], out=idle[:, :-1])
        saved: Floats = np.einsum("dps,dp->d", idle, share)
        if never_used := slots - idle_from.shape[1]:
            saved += never_used * end * np.vecdot(seconds, share) / so_far[:, -1]
        return end - saved
