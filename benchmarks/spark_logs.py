"""Event logs of made-up applications, scheduled in plain Python. The tests use them too."""

import heapq
import json
from dataclasses import dataclass, field

START = 1_700_000_000_000


@dataclass
class Stage:
    """`first` are the times for tasks on a slot that is new to the stage, while they last.

    With `metrics`, the arguments of `task_metrics`, its tasks log what their time was spent on.
    """

    seconds: list
    parents: tuple = ()
    first: list = field(default_factory=list)
    warm_up: float = 0.0
    input_bytes: int = 0  # of each task
    name: str = "collect at job.py:1"
    metrics: dict | None = None


def schedule(stages, slots, start=0.0):
    """Each free slot takes the next task of the first stage that is ready.

    Returns when each stage was ready, and each task's (stage, index, slot, launch, finish).
    """
    left = [(list(stage.first), list(stage.seconds)) for stage in stages]
    free, last = [(start, slot) for slot in range(slots)], {}
    ends, ready, tasks, now = {}, {}, [], start
    while any(first or rest for first, rest in left):
        waiting = [number for number, (first, rest) in enumerate(left) if first or rest]
        for number in waiting:
            if not set(stages[number].parents) & set(waiting):
                ready[number] = max([start, *(ends[p] for p in stages[number].parents)])
        since, slot = heapq.heappop(free)
        now, number = min((max(now, since, ready[n]), n) for n in waiting if n in ready)
        stage, (first, rest), new = stages[number], left[number], last.get(slot) != number
        index = len(stage.first) + len(stage.seconds) - len(first) - len(rest)
        finish = now + ((first or rest) if new else (rest or first)).pop(0) + new * stage.warm_up
        last[slot], ends[number] = number, max(finish, ends.get(number, 0))
        heapq.heappush(free, (finish, slot))
        tasks.append((number, index, slot, now, finish))
    return ready, tasks


def makespan(stages, slots):
    return max(task[-1] for task in schedule(stages, slots)[1])


def moment(seconds):
    return START + round(1000 * seconds)


def event(kind, **fields):
    return {"Event": f"SparkListener{kind}"} | {k.replace("_", " "): v for k, v in fields.items()}


def executor_added(name, cores, seconds=0.0, host=None):
    info = {"Host": f"host-{name if host is None else host}", "Total Cores": cores}
    return event("ExecutorAdded", Timestamp=moment(seconds), Executor_ID=name, Executor_Info=info)


def task_end(stage, index, launch, finish, reason="Success", attempt=0, read=0, **info):
    times = {"Launch Time": moment(launch), "Finish Time": moment(finish)}
    return event(
        "TaskEnd",
        Stage_ID=stage,
        Stage_Attempt_ID=attempt,
        Task_End_Reason={"Reason": reason},
        Task_Info={"Task ID": 0, "Index": index, "Executor ID": "0", **times}
        | {name.replace("_", " "): value for name, value in info.items()},
        Task_Metrics={"Input Metrics": {"Bytes Read": read}},
    )


def task_metrics(seconds, fetch=0.0, gc=0.0, write=0.0, read=0, written=0, spilled=0, peak=0):
    """`fetch`, `gc` and `write` are shares of the task's time, and the rest are bytes."""
    return {
        "Executor Run Time": 1e3 * seconds,
        "Executor CPU Time": 1e9 * seconds * (1 - fetch - gc - write),
        "JVM GC Time": 1e3 * seconds * gc,
        "Memory Bytes Spilled": spilled,
        "Disk Bytes Spilled": spilled // 4,
        "Peak Execution Memory": peak,
        "Shuffle Read Metrics": {
            "Remote Bytes Read": read,
            "Fetch Wait Time": 1e3 * seconds * fetch,
        },
        "Shuffle Write Metrics": {
            "Shuffle Bytes Written": written,
            "Shuffle Write Time": 1e9 * seconds * write,
        },
    }


def stage_completed(stage, tasks, submitted, completed, parents=(), attempt=0, name=""):
    info = {"Stage ID": stage, "Stage Attempt ID": attempt, "Stage Name": name}
    info |= {"Number of Tasks": tasks, "Parent IDs": list(parents)}
    info |= {"Submission Time": moment(submitted), "Completion Time": moment(completed)}
    return event("StageCompleted", Stage_Info=info)


def job(number, stages, submitted, completed):
    return [
        event("JobStart", Job_ID=number, Submission_Time=moment(submitted), Stage_IDs=stages),
        event("JobEnd", Job_ID=number, Completion_Time=moment(completed)),
    ]


def opening(executors, cores, name="", per_host=1):
    return [
        event("LogStart", Spark_Version="3.5.0"),
        event("ApplicationStart", Timestamp=START, App_Name=name),
        *(executor_added(str(n), cores, host=n // per_host) for n in range(executors)),
    ]


def environment(**properties):
    """Names are written with underscores, as in `executor_memory`."""
    named = {f"spark.{name.replace('_', '.')}": str(value) for name, value in properties.items()}
    return event("EnvironmentUpdate", Spark_Properties=named)


def later(events, seconds):
    """The same run, made this much later."""

    def moved(name, value):
        if isinstance(value, dict):
            return {key: moved(key, inner) for key, inner in value.items()}
        is_moment = name.endswith(("Timestamp", " Time")) and value >= START
        return value + 1000 * seconds if is_moment else value

    return [moved("", one) for one in events]


def application(jobs, executors, cores=1, gap=0.0, **about):
    """The events of jobs, each a list of stages, with `gap` seconds before, between and after."""
    events, now, base, count = opening(executors, cores, **about), gap, 0, 0
    for number, stages in enumerate(jobs):
        ready, tasks = schedule(stages, executors * cores, now)
        end = max(task[-1] for task in tasks)
        started, ended = job(number, list(range(base, base + len(stages))), now, end)
        events.append(started)
        for stage, index, slot, launch, finish in tasks:
            where = {"Task_ID": count, "Executor_ID": str(slot % executors)}
            read = stages[stage].input_bytes
            done = task_end(base + stage, index, launch, finish, read=read, **where)
            if stages[stage].metrics is not None:
                done["Task Metrics"] |= task_metrics(finish - launch, **stages[stage].metrics)
            info = done["Task Info"] | {"Finish Time": 0}
            events += [event("TaskStart", Stage_ID=base + stage, Task_Info=info), done]
            count += 1
        for place, stage in enumerate(stages):
            own, parents = (
                [t[-1] for t in tasks if t[0] == place],
                [base + p for p in stage.parents],
            )
            span = ready[place], max(own)
            events.append(stage_completed(base + place, len(own), *span, parents, name=stage.name))
        events.append(ended)
        now, base = end + gap, base + len(stages)
    return [*events, event("ApplicationEnd", Timestamp=moment(now))]


def as_bytes(events):
    return "".join(json.dumps(one, separators=(",", ":")) + "\n" for one in events).encode()


def write_log(path, events):
    path.write_bytes(as_bytes(events))
    return path
