"""Benchmarks and whole jobs on a real cluster of three local workers."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest
from scipy import sparse

import forerun
from forerun.data.collect.matmul.worker import Task, TileStore
from forerun.data.tasks import sparsity
from forerun.data.tasks.jobs import Job

pytest.importorskip("distributed")

from forerun.data.collect import dask_cluster
from forerun.data.collect.dask_cluster import _worker, local_cluster
from forerun.data.collect.matmul.engine import Engine, TaskSpan, TraceRecorder, collect_events
from forerun.data.collect.matmul.pool import WorkerPool
from forerun.data.collect.matmul.worker import AXES, LEFT, PARTIAL, RIGHT, TOTAL

TIMEOUT = 300
JOB = Job(m=40, l=37, n=20, fm=2, fl=2, fn=3, machines=3, slots=2, replication=2, tile=16)
SMALL = {"tile": 16, "rows": [16, 32], "inner": [16, 32], "cols": [16, 32]}


def until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def on_workers(client, expression):
    """This module cannot be imported there, so a question goes as text."""
    return client.run(lambda dask_worker: eval(expression, {"worker": dask_worker, "sys": sys}))


def blas_threads(client):
    counts = "[lib['num_threads'] for lib in __import__('threadpoolctl').threadpool_info()]"
    return on_workers(client, counts)


def state(client):
    held = "[sorted(x) for x in (worker.handlers, worker.extensions, worker.plugins, worker.data)]"
    tasks = client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))
    return on_workers(client, held), blas_threads(client), tasks


@pytest.fixture(scope="module")
def client():
    with local_cluster(3, 2) as client:
        on_workers(client, "bool(__import__('scipy.sparse'))")
        on_workers(client, "bool(__import__('threadpoolctl').threadpool_limits(2))")
        yield client


@pytest.fixture
def address(client):
    """Every test that uses the cluster must leave it as it was."""
    before = state(client)
    yield client.scheduler.address
    until(lambda: state(client)[2] == 0 and state(client) == before)


@pytest.fixture
def engine(client, address):
    with closing(Engine(client)) as engine:
        yield engine


def runs_on(*machines):
    return pd.DataFrame({"machines": machines, "tile": 8, "rows": 8})


def tiles_held(engine):
    return list(
        on_workers(engine.client, f"worker.extensions['{engine.pool.name}'].tiles").values()
    )


def whole(engine, matrix):
    """Put a matrix together from the workers' tiles, adding up its layers."""
    (edges, *_) = on_workers(
        engine.client, f"worker.extensions['{engine.pool.name}'].layout.edges"
    ).values()
    down, across = (edges[axis] for axis in AXES[matrix])
    result = np.zeros((down[-1], across[-1]))
    tiles = {key: tile for held in tiles_held(engine) for key, tile in held.items()}
    for (tile_matrix, _, i, j), tile in tiles.items():
        if tile_matrix == matrix:
            block = tile.toarray() if sparse.issparse(tile) else tile
            result[down[i] : down[i + 1], across[j] : across[j + 1]] += block
    return result


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"stream": 0, "replication": 5},
        {"density": 0.2, "skew": 1.0},
        {"right_density": 0.2, "replication": 1},
        {"density": 0.1, "right_density": 0.1},
    ],
    ids=str,
)
def test_the_product_is_numpys(engine, changes):
    job = replace(JOB, **changes)
    events = engine.run(job, np.random.default_rng(1)).events
    left, right = whole(engine, LEFT), whole(engine, RIGHT)
    assert (left.shape, right.shape) == ((40, 37), (37, 20))
    assert np.mean(left > 0) == pytest.approx(job.density, rel=0.3)
    np.testing.assert_allclose(whole(engine, TOTAL), left @ right)
    np.testing.assert_allclose(whole(engine, PARTIAL), left @ right)

    held = tiles_held(engine)
    copies = pd.Series([key for tiles in held for key in tiles]).value_counts()
    assert set(copies) == {min(job.replication, 3)}
    outputs = [tile for tiles in held for key, tile in tiles.items() if key[0] >= PARTIAL]
    if max(job.density, job.right_density) < 1:
        assert {(tile.format, tile.indices.dtype.name) for tile in outputs} == {("csr", "int32")}
        sizes = [12 * tile.nnz + 4 * (tile.shape[0] + 1) for tile in outputs]
    else:
        sizes = [8 * tile.size for tile in outputs]
    assert events.query("phase == 'write'")["bytes"].sum() * copies.iloc[0] == sum(sizes)


def test_sparse_volumes_are_those_of_the_model(engine):
    job = Job(64, 512, 64, 1, 1, 1, 1, 1, 1, 32, density=0.03, right_density=0.03)
    sizes = engine.run(job, np.random.default_rng(1)).events.groupby("phase")["bytes"].mean()
    assert sizes["read"] == pytest.approx(sparsity.tile_bytes(32, 0.03), rel=0.1)
    assert sizes["write"] == pytest.approx(job.products().written.size[0], rel=0.15)


def test_slots_are_kept_to_and_events_lie_within_their_tasks(engine):
    timing = engine.run(JOB, np.random.default_rng(1))
    events = timing.events.assign(end=lambda rows: rows["start"] + rows["seconds"])
    tasks = events.query("phase == 'task'").set_index("task")
    assert len(tasks) == 12 + 6
    assert tasks["end"].max() == pytest.approx(timing.seconds)
    assert tasks["start"].iloc[12:].min() >= tasks["end"].iloc[:12].max() - 1e-9
    for _, on_host in tasks.groupby("host"):
        timestamps = on_host["start"] + 1e-7
        assert max(((on_host["start"] < t) & (t < on_host["end"])).sum() for t in timestamps) == 2
    moved = events.dropna(subset="bytes")
    assert (moved["start"] >= moved["task"].map(tasks["start"])).all()
    assert (moved["end"] <= moved["task"].map(tasks["end"])).all()
    assert set(events["local"].dropna()) == {0, 1}


def test_hosts_clocks_may_differ():
    spans = [TaskSpan(0, 10, 12), TaskSpan(1, 10, 13)]
    reports = [
        {0: (500.1, 501.9, [("read", 8, 0.1, 0, 1, 501.0)])},
        {1: (-6.9, -4.1, [("read", 8, 0.1, 0, 1, -5.0)])},
    ]
    starts = collect_events(spans, reports)["start"]
    assert starts.tolist() == pytest.approx([1, 0, 2, 0])


def test_event_timing_can_be_off_and_workers_need_no_forerun(engine):
    events = engine.run(JOB, np.random.default_rng(1), sum_stage=False, time_events=False).events
    assert events["phase"].tolist() == ["task"] * 12
    assert not any(on_workers(engine.client, "'forerun' in sys.modules").values())
    assert {count for counts in blas_threads(engine.client).values() for count in counts} == {1}


def test_blas_is_limited_on_the_thread_that_runs_a_task(monkeypatch):
    class OpenMP(threading.local):
        num_threads = 4

        def set_num_threads(self, count):
            self.num_threads = count

    async def install():
        return TileStore(None, "store", [blas])

    def task():
        store.run(0, False, "look")
        seen.append(blas.num_threads)

    blas, seen = OpenMP(), []
    store = asyncio.run(install())
    store.layout = None
    monkeypatch.setattr(Task, "look", lambda _: seen.append(blas.num_threads), raising=False)
    (thread := threading.Thread(target=task)).start()
    thread.join()
    assert seen == [1, 4]


def test_a_wrong_product_is_refused(engine, monkeypatch):
    stages = engine._stages

    def spoiled(*arguments):
        spans = stages(*arguments)
        on_workers(engine.client, f"bool(worker.extensions['{engine.pool.name}'].tiles.popitem())")
        return spans

    monkeypatch.setattr(engine, "_stages", spoiled)
    with pytest.raises(forerun.InputError, match="differs from NumPy's"):
        engine.run(JOB, np.random.default_rng(1))


@pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
def test_the_whole_loop(address, quick_fit, cli, tmp_path, monkeypatch):
    # By this clock every run takes 10 s, so the budget buys two runs after the first eleven.
    monkeypatch.setattr(TraceRecorder, "elapsed", property(lambda self: 10.0 * len(self.log.runs)))
    job = {"m": 64, "l": 64, "n": 64, "fl": 2, "machines": 3}
    trace = forerun.bench_matmul(
        SMALL, tmp_path / "trace.csv", scheduler=address, time_budget=125, job=job, seed=1
    )
    runs = trace.drop_duplicates("run")
    assert len(runs) == 13
    assert set(runs["machines"]) == {1, 2, 3}
    assert set(runs["machines"].iloc[11:]) == {3}
    pd.testing.assert_frame_equal(trace, pd.read_csv(tmp_path / "trace.csv"))

    fit = quick_fit(tmp_path / "trace.csv")
    fit.plan(job | {"tile": 16}, top=2).to_csv(tmp_path / "plans.csv", index=False)
    files = "--among", tmp_path / "plans.csv", "-o", tmp_path / "jobs.csv"
    outcome = cli("bench", "jobs", "--scheduler", address, *files)
    assert outcome.status == 0
    assert "seconds" in outcome.stdout
    timed = pd.read_csv(tmp_path / "jobs.csv")
    assert len(timed) == 2
    assert (timed["seconds"] > 0).all()
    assert fit.predict(timed)["median"].tolist() == pytest.approx(timed["median"].tolist(), rel=0.3)


def test_a_torn_trace_resumes(address, tmp_path):
    path, runs = tmp_path / "trace.csv", runs_on(1, 2, 2)
    forerun.bench_matmul(runs, path, scheduler=address)
    whole_runs = path.read_bytes().partition(b"\n3,")[0]
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.warns(forerun.ForerunWarning, match="cut short"):
        trace = forerun.bench_matmul(runs, path, scheduler=address)
    assert path.read_bytes().startswith(whole_runs)
    assert trace.query("phase == 'task'").groupby("run").size().tolist() == [6, 6, 6]
    assert forerun.bench_matmul(runs, path, scheduler=address).equals(trace)


def during_second_run(monkeypatch, path, action):
    submit, done = WorkerPool.submit, []

    def submitting(pool, host, tag, method, *arguments):
        submit(pool, host, tag, method, *arguments)
        if method == "run" and tag[0] == 4 and path.stat().st_size and not done:
            done.append(True)
            action()

    monkeypatch.setattr(WorkerPool, "submit", submitting)


def test_a_dead_worker_costs_only_its_run(client, address, tmp_path, monkeypatch):
    path = tmp_path / "trace.csv"
    with _worker(address, 1, str(tmp_path)) as fourth:
        until(lambda: len(client.nthreads()) == 4)
        during_second_run(monkeypatch, path, fourth.kill)
        with pytest.warns(forerun.ForerunWarning) as caught:
            trace = forerun.bench_matmul(runs_on(1, 4, 3, 4), path, scheduler=address)
    assert trace.drop_duplicates("run")["machines"].tolist() == [1, 3]
    messages = " ".join(str(warning.message) for warning in caught)
    assert "died, so a run with machines=4" in messages
    assert "2 of the 4 planned runs" in messages


def test_ctrl_c_leaves_a_users_cluster_as_it_was(address, cli, tmp_path, monkeypatch):
    path = tmp_path / "trace.csv"
    runs_on(1, 3).to_csv(tmp_path / "runs.csv", index=False)
    during_second_run(monkeypatch, path, lambda: signal.raise_signal(signal.SIGTERM))
    outcome = cli(
        "bench", "matmul", "--scheduler", address, "--among", tmp_path / "runs.csv", "-o", path
    )
    assert outcome.status == 128 + signal.SIGTERM
    assert "Interrupted" in outcome.stderr
    assert set(pd.read_csv(path)["run"]) == {1}


def test_ctrl_c_ends_local_workers_and_leaves_a_trace(tmp_path):
    script, path, scratch = tmp_path / "unguarded.py", tmp_path / "trace.csv", tmp_path / "scratch"
    scratch.mkdir()
    script.write_text(
        "import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from forerun.cli.main import main\nmain()\n"
    )
    runs_on(*[1] * 1000).to_csv(tmp_path / "runs.csv", index=False)
    command = [sys.executable, script, "bench", "matmul", "--local", "--among", "runs.csv"]
    with subprocess.Popen(
        [*command, "-o", path],
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            until(lambda: process.poll() is not None or (path.exists() and path.stat().st_size))
            workers = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(signal.SIGINT)
            messages = process.communicate(timeout=TIMEOUT)[1]
        finally:
            process.kill()
    assert (process.returncode, messages.count("\n")) == (130, 1), messages
    assert workers
    assert not any(worker.is_running() for worker in workers)
    assert not list(scratch.iterdir())
    assert (pd.read_csv(path).query("phase == 'task'").groupby("run").size() == 6).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"machines": [1, 4]}, "only 3 workers"),
        ({"slots": 3}, "have 3 threads"),
        ({"rows": 10**7, "cols": 10**7}, "of memory on each worker"),
    ],
)
def test_more_than_the_cluster_has_is_refused(address, tmp_path, settings, message):
    with pytest.raises(forerun.InputError, match=message):
        forerun.bench_matmul(settings, tmp_path / "trace.csv", scheduler=address)
    assert not list(tmp_path.iterdir())


def test_an_unreachable_scheduler(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_cluster, "CONNECT_SECONDS", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
    outcome = cli("bench", "matmul", "--scheduler", address, "machines=1", "-o", tmp_path / "t.csv")
    assert outcome.status == 2
    assert f"No Dask scheduler could be reached at {address}" in outcome.stderr
    assert not list(tmp_path.iterdir())
