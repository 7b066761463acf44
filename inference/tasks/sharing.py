"""The load on each part of a stage's tasks, while every slot is busy.

`data/tasks/load.py` measures loads in a trace. In a job they are not known beforehand, because the
other tasks' use of the links and cores depends on how much the load slows those tasks. So the loads
are found as a fixed point, as in the mean value analysis of a closed queueing network.

A task prepares (it reads, computes and initialises) and then writes. At any moment it uses either
a core or its machine's link. The tasks of the first wave start together, so they prepare together
and write together. Later tasks are taken to be out of step. With N machines (at most as many as
were measured), and `others` other slots for each of them:

    load on a read  = others · P(another task is on a link | this one is preparing)
    load on a write = others · copies sent · P(another task is on a link | this one is writing)
    load on compute = others · N^core_sharing · P(another task is on a core | this one is preparing)
    seconds         = seconds alone · (1 + contention · load), from which those chances follow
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
        while_preparing, while_writing = _chances_on_core(alone + delay * loads, out_of_step)
        loads[:, READS] = (others * (1 - while_preparing))[:, None]
        loads[:, WRITES] = (on_links * (1 - while_writing))[:, None]
        loads[:, Part.compute] = on_cores * while_preparing
    return loads


def _chances_on_core(seconds: Floats, out_of_step: Floats) -> tuple[Floats, Floats]:
    """The chance that another task has a core while this one prepares, and while it writes.

    A task that is out of step is at a random moment of its time. One that is in step is preparing
    too, or else is writing, which needs no core.
    """
    total, writing = seconds.sum(axis=1), seconds[:, WRITES].sum(axis=1)
    on_core = seconds[:, Part.compute :].sum(axis=1)
    at_random, if_preparing = on_core / total, on_core / (total - writing)
    return (1 - out_of_step) * if_preparing + out_of_step * at_random, out_of_step * at_random
