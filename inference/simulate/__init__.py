"""The scheduler: from draws of task times to draws of when a job's stages start and finish.

Start with `scheduler`, which has `simulate` and its rules, and `types`, which has its arguments and
its result. `events` implements every rule as a discrete-event simulation, whose variables are in
`state` and whose machines come and go as `leases` says. `lanes` has faster code for slots that are
all alike. `allocation` runs a job on executors whose number follows its backlog.
"""

from forerun.inference.simulate.scheduler import simulate
from forerun.inference.simulate.types import (
    Allocation,
    Durations,
    Leases,
    Machines,
    Progress,
    Schedule,
)

__all__ = ["Allocation", "Durations", "Leases", "Machines", "Progress", "Schedule", "simulate"]
