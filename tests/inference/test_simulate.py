"""The scheduler, against its plain `heapq` twin and against closed forms."""

import heapq
import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from forerun import InputError
from forerun.data.job_graph import JobGraph
from forerun.inference.simulate import Durations, Leases, Machines, Progress, simulate
from forerun.inference.simulate.leases import lease

quick = settings(derandomize=True, max_examples=120, deadline=None, database=None)
seeds = st.integers(0, 2**32)
DRAWS = 4_000
END, LOSS, WAKE = range(3)


def filled(values, default, count):
    return np.full(count, default) if values is None else values


def lease_times(leases, draw, machine):
    """A machine's (arrival, loss) pairs, as `Leases` defines them."""
    if leases is None:
        yield 0.0, np.inf
        return
    unbroken, numbers = Leases.independent(0.0, leases.lifetime, leases.keys), itertools.count()
    windows = [(0.0, np.inf)]
    if len(leases.opens):
        shifts = (cycle * leases.period - leases.starts[draw] for cycle in itertools.count())
        pairs = list(zip(leases.opens, leases.closes, strict=True))
        windows = ((a + shift, b + shift - leases.startup) for shift in shifts for a, b in pairs)
    for opens, closes in windows:
        arrives = max(opens, 0.0)
        while arrives < closes:
            lost = min(closes, arrives + lease(unbroken, draw, machine, next(numbers), 0.0)[1])
            yield arrives, lost
            arrives = lost + leases.startup


def twin(graph, machines, durations, draw, progress=None):
    """One draw by the rules of `simulate`, with whatever can be derived worked out afresh.

    Returns each stage's start and finish, and each task's last (start, end).
    """
    stages, size = range(len(graph.task_counts)), len(machines.cores)
    stage_of = np.repeat(stages, graph.task_counts)
    members = [set(np.flatnonzero(stage_of == stage)) for stage in stages]
    need = [filled(*pair, len(stages)) for pair in [(graph.cores, 1), (graph.memory, 0)]]
    need = np.column_stack([*need, filled(graph.gpus, 0, len(stages))])
    capacity = [machines.cores, filled(machines.memory, np.inf, size)]
    capacity = np.column_stack([*capacity, filled(machines.gpus, 0, size)])
    gang = filled(graph.gang, False, len(stages))
    shuffles = graph.edges[filled(graph.reads, False, len(graph.edges))]
    speed, first_arrives, leaves = (
        filled(getattr(machines, name), default, size)
        for name, default in [("speed", 1), ("arrives", 0), ("leaves", np.inf)]
    )
    seconds, warm_up, factor, warm_up_factor, delay, lag = (
        np.full(len(stage_of), default) if part is None else part[draw]
        for part, default in zip(durations, (0, 0, 1, 1, 0, 0), strict=True)
    )
    host = [
        m for rank in range(max(machines.cores)) for m in range(size) if rank < machines.cores[m]
    ]
    now = 0.0 if progress is None else np.broadcast_to(progress.now, len(durations.seconds))[draw]
    leases = [lease_times(machines.leases, draw, machine) for machine in range(size)]
    events, idle_from, last_stage = [], {}, {}
    running, ended, lost_outputs = {}, {}, set()  # a task's slot, and a task's machine
    spans, start, finish = {}, {}, {}

    def renew(machine, lost):
        arrives, ends = next(leases[machine]) if lost < leaves[machine] else (np.inf, np.inf)
        arrives = max(arrives, first_arrives[machine], now)
        heapq.heappush(events, (arrives, WAKE, 0))
        if lost < leaves[machine]:
            heapq.heappush(events, (min(ends, leaves[machine]), LOSS, machine))
        for slot in np.flatnonzero(np.equal(host, machine)):
            idle_from[slot], last_stage[slot] = arrives, None

    def waiting(stage):
        return sorted(members[stage] - running.keys() - ended.keys())

    def ready_at(stage):
        earlier = [finish.get(before, np.inf) for before, after in graph.edges if after == stage]
        return max(earlier, default=0) + delay[stage]

    def can_start(stage):
        inputs = [members[before] for before, after in shuffles if after == stage]
        complete = all(tasks <= ended.keys() for tasks in inputs)
        return waiting(stage) and complete and (stage in start or ready_at(stage) <= now)

    def places(stage):
        if len(running) >= (machines.max_running or np.inf):
            return {}
        taken = dict(running)
        for task in waiting(stage)[: None if gang[stage] else 1]:
            free = capacity.astype(float)
            for other, slot in taken.items():
                free[host[slot]] -= need[stage_of[other]]
            idle = [
                (since, slot)
                for slot, since in idle_from.items()
                if since <= now
                and slot not in taken.values()
                and (need[stage] <= free[host[slot]]).all()
            ]
            if not idle:
                return {}
            taken[task] = min(idle)[1]
        return {task: slot for task, slot in taken.items() if task not in running}

    def launch(stage, slots, begun, ends):
        start[stage] = min(start.get(stage, np.inf), *begun)
        for (task, slot), since, end in zip(slots.items(), begun, ends, strict=True):
            running[task], last_stage[slot] = slot, stage
            spans[task] = since, max(ends) if gang[stage] else end
            heapq.heappush(events, (spans[task][1], END, task))

    def end_task(task, machine):
        stage, ended[task] = stage_of[task], machine
        if stage not in finish and members[stage] <= ended.keys():
            finish[stage] = max(spans[member][1] for member in members[stage]) + lag[stage]

    def redo(lost):
        for task in members[stage_of[lost]] if gang[stage_of[lost]] else [lost]:
            if task in running:
                idle_from[running.pop(task)] = now
            ended.pop(task, None)
            lost_outputs.discard(task)

    def needed_outputs():
        inputs = [members[before] for before, after in shuffles if waiting(after)]
        return lost_outputs & set().union(*inputs)

    for machine in range(size):
        renew(machine, -np.inf)
    if progress is not None and progress.start is not None:
        for task in np.flatnonzero(~np.isnan(progress.end)):
            spans[task] = progress.start[task], progress.end[task]
            start[stage_of[task]] = min(start.get(stage_of[task], np.inf), spans[task][0])
            end_task(task, progress.machine[task])
        free = [list(np.flatnonzero(np.equal(host, machine))) for machine in range(size)]
        for stage in stages:
            if tasks := [task for task in waiting(stage) if progress.start[task] >= 0]:
                begun, where = progress.start[tasks], progress.machine[tasks]
                ends = np.maximum(begun + seconds[tasks] * factor[stage] / speed[where], now)
                slots = {task: free[m].pop(0) for task, m in zip(tasks, where, strict=True)}
                launch(stage, slots, begun, ends)

    while len(finish) < len(stages):
        assert now < 1e6, "The generated job should have ended long ago."
        if events and events[0][0] <= now:
            time, kind, number = heapq.heappop(events)
            if kind == END and number in running and spans[number][1] == time:
                slot = running.pop(number)
                idle_from[slot] = now
                end_task(number, host[slot])
            elif kind == LOSS:
                for task in [task for task, slot in running.items() if host[slot] == number]:
                    redo(task)
                lost_outputs.update(task for task, machine in ended.items() if machine == number)
                while needed_outputs():
                    redo(min(needed_outputs()))
                renew(number, time)
        elif startable := [stage for stage in stages if can_start(stage) and places(stage)]:
            stage, ends = startable[0], []
            slots = places(stage)
            for task, slot in slots.items():
                taken = seconds[task] * factor[stage]
                if last_stage[slot] != stage:
                    taken += warm_up[task] * warm_up_factor[stage]
                ends.append(now + taken / speed[host[slot]])
            launch(stage, slots, [now] * len(slots), ends)
        else:
            times = [event[0] for event in events[:1]] + [ready_at(stage) for stage in stages]
            now = min([np.inf, *(time for time in times if time > now)])
            if now == np.inf:
                return None
    return [[found[key] for key in sorted(found)] for found in (start, finish, spans)]


def assert_same_as_twin(graph, machines, durations, progress=None):
    plain = simulate(graph, machines, durations, progress=progress, workload=np.inf)
    detailed = simulate(graph, machines, durations, progress=progress, by_task=True)
    for draw in range(len(durations.seconds)):
        expected = twin(graph, machines, durations, draw, progress)
        if expected is None:
            assert np.isinf([plain.end[draw], detailed.end[draw]]).all()
            continue
        for found in (plain, detailed):
            np.testing.assert_allclose([found.start[draw], found.finish[draw]], expected[:2], 1e-11)
        spans = np.column_stack([detailed.tasks.start[draw], detailed.tasks.end[draw]])
        np.testing.assert_allclose(spans, expected[2], rtol=1e-11)


def random_job(rng, draws=3):
    """Stages whose priority need not follow their dependencies. Whole times make ties."""
    stages = rng.integers(1, 7)
    edges = rng.permutation(stages)[np.argwhere(np.triu(rng.random((stages, stages)) < 0.5, 1))]
    graph = JobGraph(rng.integers(1, 7, stages), edges, reads=rng.random(len(edges)) < 0.7)
    by_task, by_stage = (draws, graph.task_counts.sum()), (draws, stages)
    if rng.random() < 0.3:
        return graph, Durations(rng.integers(0, 4, by_task).astype(float))
    extras = [rng.random(by_task), *rng.uniform(0.2, 1.2, (4, *by_stage))]
    return graph, Durations(rng.uniform(0.1, 2, by_task), *(maybe(rng, part) for part in extras))


def maybe(rng, value):
    return value if rng.random() < 0.6 else None


def with_needs(rng, graph):
    """Any task fits on the first machine, and any gang on the first two."""
    stages, size = len(graph.task_counts), rng.integers(2, 5)
    gang = (graph.task_counts <= 2) & (rng.random(stages) < 0.7)
    needs = rng.integers([1, 0, 0], [4, 9, 2], (stages, 3)).T
    names = ("cores", "memory", "gpus", "gang")
    given = {name: maybe(rng, need) for name, need in zip(names, (*needs, gang), strict=True)}
    capacity = rng.integers([1, 1, 0], [6, 12, 3], (size, 3))
    capacity[:2] = np.maximum(capacity[:2], needs.max(axis=1))
    machines = Machines(*capacity.T, maybe(rng, rng.uniform(0.5, 2, size)))
    return replace(graph, **given), machines._replace(max_running=maybe(rng, rng.integers(1, 5)))


def with_leases(rng, graph, machines, durations):
    """Losses are frequent, on the scale of the job's own time, but leave it room to finish."""
    scale, startup = 1 + simulate(graph, machines, durations).end.max(), rng.choice([0.0, 0.7])
    kind = rng.choice(["random", "windows", "both"], p=[0.5, 0.25, 0.25])
    lifetime = np.inf if kind == "windows" else scale * rng.uniform(0.8, 3)
    leases = Leases.independent(startup, lifetime, keys(rng, 3))
    if kind != "random":
        opens, closes = scale * np.array([[-3, 0.6, 1.5], [0.5, 1.4, 2.3]])
        leases = leases.within(opens, closes, 5.5 * scale, rng.uniform(0, 3 * scale, 3))
    return machines._replace(leases=leases)


def keys(rng, draws):
    return rng.integers(2**63, size=draws, dtype=np.uint64)


def progress_at(graph, machines, durations, share):
    """What a log of the first draw would show after this share of its time."""
    whole = simulate(graph, machines, durations, by_task=True)
    now, (start, end, slot) = share * whole.end[0], (part[0] for part in whole.tasks)
    host = np.nonzero(np.arange(machines.cores.max())[:, None] < machines.cores)[1]
    start, end = (np.where(times <= now, times, np.nan) for times in (start, end))
    return Progress(now, start, end, host[slot])


@quick
@given(
    st.lists(st.floats(0, 1e4) | st.sampled_from([0.0, 1.0, 2.0]), min_size=1, max_size=30),
    st.integers(1, 20),
)
def test_the_paths_for_one_stage_match_the_twin_to_the_last_bit(seconds, slots):
    job = JobGraph.single_stage(len(seconds)), Machines.of_slots(slots)
    durations = Durations(np.array([seconds]))
    in_numpy, compiled = (simulate(*job, durations, workload=size) for size in (0, np.inf))
    by_events = simulate(*job, durations, progress=Progress(0.0))
    assert in_numpy.end == compiled.end == by_events.end == twin(*job, durations, 0)[1]
    np.testing.assert_array_equal(in_numpy.idle_from, compiled.idle_from)


def test_idle_times_match_the_twin_in_every_draw():
    seconds = np.random.default_rng(1).exponential(size=(20, 30))
    job = JobGraph.single_stage(30), Machines.of_slots(7), Durations(seconds)
    last_ends = [sorted(end for _, end in twin(*job, draw)[2])[-7:] for draw in range(20)]
    for workload in (0, np.inf):
        np.testing.assert_array_equal(simulate(*job, workload=workload).idle_from, last_ends)


@settings(quick, max_examples=60)
@given(seeds, st.integers(1, 12), st.sampled_from([1, 2, 11]))
def test_graphs_on_plain_slots(seed, slots, draws):
    graph, durations = random_job(np.random.default_rng(seed), draws)
    assert_same_as_twin(graph, Machines.of_slots(slots), durations)


@quick
@given(seeds)
def test_graphs_on_machines_that_are_lost_and_replaced(seed):
    rng = np.random.default_rng(seed)
    graph, durations = random_job(rng)
    machines = with_leases(rng, graph, Machines(rng.integers(1, 4, rng.integers(1, 5))), durations)
    assert_same_as_twin(graph, machines, durations, maybe(rng, Progress(rng.uniform(0, 20, 3))))


@quick
@given(seeds)
def test_needs_on_machines_that_differ_arrive_and_leave(seed):
    rng = np.random.default_rng(seed)
    graph, durations = random_job(rng)
    graph, machines = with_needs(rng, graph)
    if rng.random() < 0.6:
        machines = with_leases(rng, graph, machines, durations)
    size = len(machines.cores)
    leaves = np.where(rng.random(size) < 0.4, rng.integers(1, 12, size), np.inf)
    machines = machines._replace(
        arrives=maybe(rng, rng.integers(0, 5, size).astype(float)),
        leaves=maybe(rng, leaves),
    )
    if machines.leaves is not None and machines.leases is not None:
        machines.leaves[:2] = np.inf  # or the twin could wait for ever
    assert_same_as_twin(graph, machines, durations)


@quick
@given(seeds, st.floats(0, 1))
def test_runs_that_are_part_done(seed, share):
    rng = np.random.default_rng(seed)
    graph, durations = random_job(rng)
    graph, machines = with_needs(rng, graph)
    progress = progress_at(graph, machines, durations, share)
    leaves = np.append(progress.now + rng.uniform(-1, 3), np.full(len(machines.cores) - 1, np.inf))
    assert_same_as_twin(graph, machines._replace(leaves=maybe(rng, leaves)), durations, progress)


@settings(quick, max_examples=50)
@given(seeds, st.floats(0, 1))
def test_a_run_taken_up_part_way_ends_as_it_would_have(seed, share):
    graph, durations = random_job(np.random.default_rng(seed), draws=1)
    job = graph, Machines(np.array([2, 1])), durations._replace(warm_up=None)
    resumed = simulate(*job, progress=progress_at(*job, share))
    np.testing.assert_allclose(resumed.finish, simulate(*job).finish, rtol=1e-12)


def finishes(graph, machines, seconds, **by_stage):
    rows = {name: np.array([values], float) for name, values in by_stage.items()}
    return (
        simulate(graph, machines, Durations(np.array([seconds], float), **rows)).finish[0].tolist()
    )


def test_a_slot_is_not_kept_for_a_stage_that_is_delayed():
    graph = JobGraph.from_names({"a": 1, "b": 1, "c": 1}, {"c": ["a", "b"]})
    assert finishes(graph, Machines.of_slots(1), [1, 3, 1], delay=[1, 0, 2]) == [4, 3, 7]


def test_a_lag_holds_up_a_stages_followers_and_no_slot():
    graph = JobGraph.from_names({"a": 1, "b": 1, "c": 1}, {"c": ["a"]})
    assert finishes(graph, Machines.of_slots(1), [1, 1, 1], lag=[5, 0, 0]) == [6, 2, 7]


def test_only_a_slots_first_task_of_a_stage_warms_up():
    graph = JobGraph.from_names({"a": 6, "b": 2}, {"b": ["a"]})
    assert finishes(graph, Machines.of_slots(2), [1] * 8, warm_up=[10] * 8) == [13, 24]


@pytest.mark.parametrize(("need", "waves"), [("cores", 6), ("memory", 3), ("gpus", 12)])
def test_the_scarcest_resource_sets_the_number_of_waves(need, waves):
    machines = Machines(np.array([5, 5]), memory=np.array([7, 8]), gpus=np.array([2, 3]))
    graph = JobGraph(np.array([12]), **{need: np.array([3])})
    assert finishes(graph, machines, [1] * 12) == [waves]


def test_a_gang_waits_for_all_its_slots_and_holds_them():
    graph = JobGraph(np.array([1, 2, 1]), np.array([[0, 2]]), gang=np.array([False, True, False]))
    assert finishes(graph, Machines.of_slots(2), [3, 1, 5, 1]) == [3, 8, 9]


@pytest.mark.parametrize("need", [{"cores": [3]}, {"gpus": [1]}, {"gang": [True]}])
def test_a_need_that_the_cluster_cannot_meet_is_refused(need):
    graph = JobGraph(np.array([5]), **{name: np.array(value) for name, value in need.items()})
    with pytest.raises(InputError, match=r"The cluster has room for [04]"):
        finishes(graph, Machines(np.array([2, 2])), [1] * 5)


def test_a_fast_machine_that_arrives_late_takes_its_share():
    machines = Machines(np.array([1, 1]), speed=np.array([1, 4.0]), arrives=np.array([0, 2.0]))
    assert finishes(JobGraph.single_stage(12), machines, [1] * 12) == [4]


@pytest.mark.parametrize(
    ("reads", "lost_at", "expected"),
    [
        ([False, False], 25, 20 + 10 + 10),  # only the running task of the last stage
        ([False, True], 25, 25 + 5 + 10 + 10),  # and the output that it reads
        ([True, True], 25, 25 + 5 + 10 + 10 + 10),  # and what that output was made from
        ([True, False], 25, 20 + 10 + 10),  # but no output that nothing needs any more
        ([True, True], 30, 30),
    ],
)
def test_a_loss_costs_the_running_tasks_and_the_outputs_still_needed(reads, lost_at, expected):
    """Three stages in a row, each with a task of 10 s on each of two machines."""
    graph = JobGraph(np.full(3, 2), np.array([[0, 1], [1, 2]]), np.array(reads))
    machines = Machines(np.array([1, 1]), leaves=np.array([np.inf, lost_at]))
    assert finishes(graph, machines, [10] * 6) == [10, 20, expected]


def test_a_draw_that_runs_out_of_machines_leaves_the_other_draws_alone():
    machines = Machines(np.array([1]), leaves=np.array([5.0]))
    found = simulate(JobGraph.single_stage(1), machines, Durations(np.array([[4.0], [6], [3]])))
    assert found.end.tolist() == [4, np.inf, 3]


@pytest.mark.parametrize(
    ("warm_up", "progress", "message"),
    [
        (np.ones((1, 1)), None, "Expected durations of shape"),
        (None, Progress(1.0, np.zeros(2)), "needs all of"),
        (None, Progress(1.0, np.zeros(2), np.ones(2), np.array([0, 1])), "outside the cluster"),
    ],
)
def test_arguments_that_do_not_match_are_refused(warm_up, progress, message):
    job = JobGraph.single_stage(2), Machines.of_slots(2), Durations(np.ones((1, 2)), warm_up)
    with pytest.raises(ValueError, match=message):
        simulate(*job, progress=progress)


def assert_mean(draws, expected):
    assert draws.mean() == pytest.approx(expected, abs=4.5 * stats.sem(draws))


def mean_with_restarts(seconds, lifetime):
    return lifetime * np.expm1(seconds / lifetime)


@pytest.mark.parametrize(
    ("graph", "machines", "expected"),
    [
        (JobGraph.single_stage(4), 1, 4 * mean_with_restarts(1, 3)),
        # A chain of shuffles on one machine loses everything with it.
        (
            JobGraph(np.array([3, 1]), np.array([[0, 1]]), np.array([True])),
            1,
            mean_with_restarts(4, 3),
        ),
        (JobGraph(np.array([4]), gang=np.array([True])), 4, mean_with_restarts(1, 3 / 4)),
    ],
)
def test_mean_times_under_exponential_lifetimes(graph, machines, expected):
    leases = Leases.independent(0.0, 3.0, keys(np.random.default_rng(3), DRAWS))
    cluster = Machines(np.ones(machines, int), leases=leases)
    assert_mean(simulate(graph, cluster, Durations(np.ones((DRAWS, 4)))).end, expected)


def test_lifetimes_are_exponential_and_independent():
    leases = Leases.independent(0.0, 5.0, keys(np.random.default_rng(2), 1_000))
    pairs = [(0, 0), (1, 0), (0, 1)]
    lives = np.array([[lease(leases, d, *pair, 0.0)[1] for d in range(1_000)] for pair in pairs])
    assert stats.kstest(lives.ravel(), "expon", (0, 5)).pvalue > 1e-4
    assert np.abs(np.corrcoef(lives) - np.eye(3)).max() < 4.5 / np.sqrt(1_000)


@pytest.mark.parametrize("delay", [0.0, 100.0])
def test_a_hopeless_run_is_given_up(delay):
    leases = Leases.independent(0.0, 1e-9, keys(np.random.default_rng(1), 5))
    durations = Durations(np.ones((5, 3)), delay=np.full((5, 1), delay))
    found = simulate(JobGraph.single_stage(3), Machines(np.array([2]), leases=leases), durations)
    assert np.isinf(found.end).all()
