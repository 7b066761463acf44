"""The whole loop on a real Dask cluster: benchmark, fit, plan, run the plans, and compare.

The hosts are network namespaces with shaped links, so this needs root. They share this machine's
cores, which is why links are slow and tiles small: the work must be bound by the network.
Name any of dense, clocks and sparse to run only those.
"""

import sys
import tempfile
import warnings
from ast import literal_eval
from pathlib import Path
from types import SimpleNamespace

import namespaces
import numpy as np
import pandas as pd
from common import fastest, figure, show, timed

import forerun
from forerun.data.collect.matmul.engine import open_engine
from forerun.data.collect.matmul.worker import Task
from forerun.data.tasks.jobs import Job

HOSTS, MEGABITS, TILE, SEED = 7, 25, 128, 1
CLUSTER = {"machines": [2, 3, 4, 6], "slots": [1, 2], "replication": 2, "tile": TILE}
BLOCKS = {side: [TILE, 2 * TILE, 3 * TILE] for side in ("rows", "inner", "cols")}
SIDE, DENSE_JOBS, SPARSE_JOBS = 12 * TILE, 20, 10
FILLS = {"density": [0.02, 0.1], "right_density": [0.02, 1], "skew": [0, 1]}


def random_jobs(count, side, rng, **choices):
    """On 3 to 7 machines, of which 5 and 7 are never benchmarked."""
    choices |= {"fm": [3, 4, 6], "fl": [1, 2, 2, 3], "fn": [2, 3, 4], "slots": [1, 2]}
    jobs = pd.DataFrame({name: rng.choice(values, count) for name, values in choices.items()})
    sides = dict.fromkeys(["m", "l", "n"], side)
    return jobs.assign(
        **sides, machines=np.resize([5, 7, 4, 6, 3], count), replication=2, tile=TILE
    )


def bench_and_fit(address, settings, path):
    seconds, trace = timed(
        forerun.bench_matmul, settings | BLOCKS, path, scheduler=address, seed=SEED
    )
    return seconds, forerun.fit_tasks(trace, seed=SEED, chains=2, draws=500)


def accuracy(fit, jobs, most):
    found = fit.predict(jobs)
    error = found["median"] / found["seconds"] - 1
    held = found["seconds"].between(found["lower"], found["upper"]).mean()
    return [
        figure("mean error", error.abs().mean(), "{:.1%}", at_most=most),
        figure("bias", error.mean(), "{:+.1%}"),
        figure("worst error", error.abs().max(), "{:.1%}"),
        figure("held by the 90% interval", held, "{:.0%}", at_least=0.8),
        figure(
            "its mean width",
            ((found["upper"] - found["lower"]) / found["seconds"]).mean(),
            "{:.0%}",
        ),
    ]


def dask_array(client, left_chunks, right_chunks):
    """The seconds of a plain product, whose operands are already in the workers' memory."""
    import dask.array as da
    from distributed import wait

    rng = da.random.default_rng(SEED)
    a, b = client.persist([rng.random((SIDE, SIDE), chunks=c) for c in (left_chunks, right_chunks)])
    wait([a, b])
    return timed(lambda: wait(client.persist(a @ b)))[0]


def planned(client, fit):
    search = dict.fromkeys(["m", "l", "n"], SIDE) | {"machines": HOSTS, "slots": 2, "stream": 1}
    plans = fit.plan(search | {"replication": 2, "tile": TILE}, memory="10MB")
    jobs = plans[[*search, "fm", "fl", "fn", "replication", "tile"]]
    seconds = forerun.time_matmul(jobs, scheduler=client.scheduler.address, seed=SEED)["seconds"]
    chunks = [literal_eval(plans[name][0]) for name in ("left_chunks", "right_chunks")]
    ours, auto = dask_array(client, *chunks), dask_array(client, "auto", "auto")
    return [
        figure(
            "the chosen plan, over the fastest",
            seconds.iloc[0] / seconds.min() - 1,
            "{:.1%}",
            at_most=0.03,
        ),
        figure("the slowest, over it", seconds.max() / seconds.min() - 1, "{:.1%}"),
        figure(f'dask.array with its chunks, over "auto" ({auto:.1f} s)', ours / auto, "{:.2f}×"),
    ]


def cost_of_clocks(address, rng):
    """On one machine, where tasks are shortest. The two kinds of run come in shuffled pairs."""
    job = Job(512 * 12, 512, 512, 12, 1, 1, machines=1, slots=1, replication=1, tile=256)
    with open_engine(address, [job]) as engine:
        timing = rng.permuted([[True, False]] * 400, axis=1).ravel()
        runs = [engine.run(job, rng, bands=True, time_events=bool(on)).events for on in timing]
    tasks = np.log([events.query("phase == 'task'")["seconds"].median() for events in runs])
    extra = tasks[timing] - tasks[~timing]
    return [
        figure("added to a task's time", extra.mean(), "{:+.1%}", at_most=0.02),
        figure("its standard error", extra.std() / np.sqrt(len(extra)), "{:.1%}"),
        figure("the clocks alone, over it", clocks_alone(runs[0]), "{:.1%}", at_most=0.02),
    ]


def clocks_alone(events):
    """Whole tasks vary by more than the clocks cost, so time reads that do nothing else.

    Every row of a run's events is charged twice that, to cover the pieces of its compute.
    """
    tile = np.zeros((2, 2))
    store = SimpleNamespace(layout=None, read=lambda key, writer: (tile, True))

    def reads(on):
        task = Task(store, on)
        return [task._read(()) for _ in range(10_000)]

    timing, plain = fastest([lambda: reads(True), lambda: reads(False)], 5)
    seconds = events.query("phase == 'task'")["seconds"]
    return 2 * (timing - plain) / 10_000 * len(events) / len(seconds) / seconds.median()


def dense(client, folder, rng):
    address = client.scheduler.address
    benchmarking, fit = bench_and_fit(address, CLUSTER, folder / "dense.csv")
    jobs = forerun.time_matmul(random_jobs(DENSE_JOBS, SIDE, rng), scheduler=address, seed=SEED)
    share = benchmarking / jobs["seconds"].sum()
    cost = figure(f"benchmarking ({benchmarking:.0f} s), over these", share, "{:.0%}", at_most=0.15)
    show(f"{len(jobs)} dense jobs", [*accuracy(fit, jobs, 0.05), cost])
    show("The planner's ten best", planned(client, fit))


def sparse(client, folder, rng):
    address = client.scheduler.address
    _, fit = bench_and_fit(address, CLUSTER | FILLS, folder / "sparse.csv")
    jobs = random_jobs(SPARSE_JOBS, 8 * TILE, rng, **FILLS | {"density": [0.02, 0.05, 0.1]})
    jobs = forerun.time_matmul(jobs, scheduler=address, seed=SEED)
    show(f"{len(jobs)} sparse jobs", accuracy(fit, jobs, 0.1))


def clocks(client, folder, rng):
    show("Timing the events", cost_of_clocks(client.scheduler.address, rng))


def main(parts):
    hosts = namespaces.enter(HOSTS, MEGABITS)
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    with namespaces.dask_cluster(hosts, threads=2) as client, tempfile.TemporaryDirectory() as kept:
        for part in (dense, clocks, sparse):
            if part.__name__ in parts or not parts:
                part(client, Path(kept), np.random.default_rng(SEED))


if __name__ == "__main__":
    main(sys.argv[1:])
