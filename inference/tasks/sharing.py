"""The load on each part of a stage's tasks, while every slot is busy.

`data/tasks/load.py` measures loads in a trace. In a job they are not known beforehand, because the
other tasks' use of the links and cores depends on how much the load slows those tasks. So the loads
are found as a fixed point, as in the mean value analysis of a closed queueing network.

A task prepares (it reads, computes and initialises) and then writes. The tasks of the first wave
start together, so they prepare together and write together. Later tasks are taken to be out of
step, so that another task is writing for the share of its time that its writes take.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from forerun.data.arrays import Floats
from forerun.data.tasks.load import copies_sent
from forerun.data.tasks.parts import Part
from forerun.inference.tasks.posterior import TaskPosterior

ROUNDS = 6  # of the fixed-point iteration, which leave a task's time within about 0.1% of its limit
READS, WRITES = slice(0, Part.write), slice(Part.write, Part.compute)


def full_loads(posterior: TaskPosterior, stages: Mapping[str, Any], alone: Floats) -> Floats:
    """The loads, as draw × part × stage, given each part's seconds in a task that runs `alone`.

    `stages` has the columns `machines`, `slots`, `replication` and `tasks`.
    """
    count, machines = len(alone), stages["machines"]
    slots = machines * stages["slots"]
    others = (slots - 1) / machines
    # Nothing suggests that more machines than were measured would share the same cores.
    pool = np.minimum(machines, posterior.runs["machines"].max())
    on_cores = others * pool ** posterior.parameters.core_sharing[:count]
    loads = np.broadcast_to(others, alone.shape).copy()
    loads[:, Part.compute] = on_cores
    if not posterior.load_by_resource:
        return loads

    out_of_step = 1 - np.minimum(slots / stages["tasks"], 1)
    delay = alone * posterior.parameters.contention[:count, :, None]
    on_links = others * copies_sent(stages)
    for _ in range(ROUNDS):
        seconds = alone + delay * loads
        total, writing = seconds.sum(axis=1), seconds[:, WRITES].sum(axis=1)
        # The chance that another task has a core: if it is preparing, at a random moment, and
        # while this task prepares. While this task writes, one that is in step has none.
        on_core = seconds[:, Part.compute :].sum(axis=1)
        if_preparing, at_random = on_core / (total - writing), on_core / total
        meanwhile = if_preparing + out_of_step * (at_random - if_preparing)
        loads[:, READS] = (others * (1 - meanwhile))[:, None]
        loads[:, WRITES] = (on_links * (1 - out_of_step * at_random))[:, None]
        loads[:, Part.compute] = on_cores * meanwhile
    return loads
