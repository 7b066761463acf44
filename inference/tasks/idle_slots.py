"""How a stage's last task speeds up as the other slots run out of work.

The scheduler runs every task as if all slots stayed busy. In truth a slot that falls idle takes its
load off the last task. It can shorten only what is still to come: the task's writes first, then its
compute, and its reads only if the slot was idle for that long. So the stage ends earlier by

    Σ over phases p and slots k of   share[p] · weight[k] · overlap[p, k]

where `share` is the part of a phase's time that an average slot's load causes, `overlap` is the
seconds of the phase for which the slot was idle, less the lag before that is felt, and `weight`
says how many average slots it counts for.
"""

from typing import NamedTuple

import numpy as np

from forerun.data.arrays import Floats


class IdleSlotSpeedup(NamedTuple):
    """Each array is draw × phase, and runs backwards from a task's last phase."""

    seconds: Floats  # of the phase, with every slot busy
    event: Floats  # the seconds before a change of load is felt, such as those of one event
    share: Floats  # of the phase's time that each idle slot saves, on average
    power: float = 1.0  # see `_slot_weights`

    @classmethod
    def none(cls, draws: int) -> "IdleSlotSpeedup":
        return cls(np.ones((draws, 1)), np.ones((draws, 1)), np.zeros((draws, 1)))

    def finish(self, draws: slice, idle_from: Floats, slots: int) -> Floats:
        """When the last task ends. `idle_from` is when each used slot would end at full load."""
        seconds, event, share = self.seconds[draws], self.event[draws], self.share[draws]
        idle_from = np.sort(idle_from, axis=1)
        end, unused = idle_from[:, -1], slots - idle_from.shape[1]
        weight = _slot_weights(slots, unused, self.power)

        phase_end = end[:, None] - seconds.cumsum(axis=1) + seconds
        overlap = (phase_end - event)[:, :, None] - idle_from[:, None]  # draw × phase × slot
        np.maximum(overlap, 0, out=overlap)
        # The last task may be longer than usual, so its earliest phase has no limit.
        np.minimum(overlap[:, :-1], seconds[:, :-1, None], out=overlap[:, :-1])
        saved = np.vecdot(overlap @ weight[unused:], share)
        if unused:  # a slot that never had a task was idle in every phase
            mean_share = np.vecdot(seconds, share) / seconds.sum(axis=1)
            saved += weight[:unused].sum() * mean_share * end
        return np.asarray(end - saved)


def _slot_weights(slots: int, unused: int, power: float) -> Floats:
    """For the slots in the order in which they fall idle, which starts with the `unused` ones.

    The last task tends to be on one of the more crowded machines, so the first slots to fall idle
    help it least. While a share b of the other used slots is still busy, it keeps b^`power` of the
    slow-down that they cause. With a power of 1, each of them has a weight of 1.
    """
    slowdown = np.linspace(1, 0, slots)  # that is left with 0, 1, 2, … slots idle
    if unused < slots - 1:
        still_busy = slowdown[unused:] / slowdown[unused]
        slowdown[unused:] = slowdown[unused] * still_busy**power
    return -np.diff(slowdown, append=0) * (slots - 1)
