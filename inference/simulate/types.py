"""The inputs and results of `simulate`, other than the `JobGraph`. All times are in seconds."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from forerun.data.arrays import Floats, Ints

type Rows = slice | Ints


class Durations(NamedTuple):
    """Draws of how long a job's parts take on a machine of speed 1.

    A task takes `seconds · factor`, plus `warm_up · warm_up_factor` unless its slot comes straight
    from the same stage. The factors let many clusters share one large array of task times.
    """

    seconds: Floats  # draw × task
    warm_up: Floats | None = None  # draw × task
    # The rest are draw × stage.
    factor: Floats | None = None
    warm_up_factor: Floats | None = None
    delay: Floats | None = None  # from the finish of the stages that it waits for until it is ready
    lag: Floats | None = None  # from its last task's end to its finish, without holding a slot

    def of_draws(self, draws: Rows) -> "Durations":
        return Durations._make(None if part is None else part[draws] for part in self)

    def arrays(self, stages: int) -> tuple[Floats, Floats, Floats]:
        """For Numba: `seconds`, `warm_up` or no columns, and the rest as draw × stage × 4."""
        by_stage = np.empty((len(self.seconds), stages, 4))
        for column, (part, default) in enumerate(zip(self[2:], (1, 1, 0, 0), strict=True)):
            by_stage[..., column] = default if part is None else part
        warm_up = np.empty((len(self.seconds), 0)) if self.warm_up is None else self.warm_up
        return np.ascontiguousarray(self.seconds), np.ascontiguousarray(warm_up), by_stage


class Leases(NamedTuple):
    """When interruptible machines come and go. A lease lasts from an arrival to the next loss.

    The clock reads 0 when on-demand machines would be ready. Each machine lasts an exponential time
    with the mean `lifetime`, and is replaced `startup` later. There may also be windows, such as
    the periods when the price is within a bid. Machines then arrive `startup` after a window opens,
    and all are lost when it closes.
    """

    startup: float
    lifetime: float
    keys: NDArray[np.uint64]  # for each draw, the seed of its lifetimes
    opens: Floats  # for each window
    closes: Floats
    period: float  # after which the windows repeat
    starts: Floats  # for each draw, where among the windows the machines are asked for

    @classmethod
    def independent(cls, startup: float, lifetime: float, keys: NDArray[np.uint64]) -> "Leases":
        none = np.empty(0)
        return cls(startup, lifetime, keys, none, none, 0.0, np.zeros(len(keys)))

    def within(self, opens: Floats, closes: Floats, period: float, starts: Floats) -> "Leases":
        """There must be a window, and each must be longer than `startup`."""
        return self._replace(opens=opens, closes=closes, period=period, starts=starts)

    def of_draws(self, draws: Rows) -> "Leases":
        return self._replace(keys=self.keys[draws], starts=self.starts[draws])

    def check_draws(self, draws: int) -> None:
        """Compiled code checks no bounds."""
        if len(self.keys) < draws:
            raise ValueError(f"There are leases for {len(self.keys)} draws of {draws}.")

    def for_whole_cluster(self, machines: float) -> "Leases":
        """For a cluster that is lost as soon as any of its machines is."""
        return self._replace(lifetime=self.lifetime / machines)


class Machines(NamedTuple):
    """A cluster, with an entry for each machine in each array.

    Each core is a slot. Slots are numbered across the machines: the first of each, then the second.
    """

    cores: Ints
    memory: Ints | None = None  # in bytes, and unlimited by default
    gpus: Ints | None = None
    speed: Floats | None = None  # which divides the time of the machine's tasks
    arrives: Floats | None = None
    leaves: Floats | None = None  # when it is lost for good
    leases: Leases | None = None  # its losses and replacements between those two times
    max_running: int | None = None  # no task starts while this many run on the whole cluster

    @classmethod
    def of_slots(cls, slots: int) -> "Machines":
        return cls(np.array([slots]))

    def of_draws(self, draws: Rows) -> "Machines":
        return self if self.leases is None else self._replace(leases=self.leases.of_draws(draws))

    @property
    def interchangeable(self) -> bool:
        """Whether all slots are equally fast and there throughout, apart from the leases."""
        return all(x is None for x in (self.speed, self.arrives, self.leaves, self.max_running))


class Allocation(NamedTuple):
    """How executors come and go under dynamic allocation, and how their machines are billed."""

    floor: int  # the executors that are there at the start, and the fewest that are kept
    idle_timeout: float
    executor_startup: float  # from a request until the executor takes tasks
    executors_per_machine: int = 1
    machine_startup: float = 0.0  # a further wait, if an executor needs a new machine
    increment: float = 0.0  # each rental of a machine is billed in multiples of this, unless 0
    minimum: float = 0.0  # and for at least this long


class Progress(NamedTuple):
    """How far a run has come. `start`, `end` and `machine` are by task: give all three or none.

    A running task ends at `now` at the earliest, and pays no warm-up. Its `Durations` are for the
    whole task, so draw them given that it has lasted this long.
    """

    now: float | Floats  # one time, or one for each draw
    start: Floats | None = None  # NaN for a task that has not started
    end: Floats | None = None  # NaN for a task that has not ended
    machine: Ints | None = None  # where it runs or ran. -1 for an ended task whose output is safe


class TaskSchedule(NamedTuple):
    """Each task's last attempt, as draw × task. Its slot is -1 if `Progress` had it ended."""

    start: Floats
    end: Floats
    slot: Ints


class Schedule(NamedTuple):
    """When each stage first starts and first finishes, as draw × stage.

    Both are infinite in a draw that does not finish, as `simulate` explains.
    """

    start: Floats
    finish: Floats
    # For a single stage on slots that are alike and stay: when each slot that was used falls idle,
    # earliest first, as draw × slot.
    idle_from: Floats | None = None
    tasks: TaskSchedule | None = None

    @property
    def end(self) -> Floats:
        """When the job ends, for each draw."""
        return np.asarray(self.finish.max(axis=1))
