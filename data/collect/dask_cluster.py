"""Connecting to a Dask cluster, or starting one on this machine."""

import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from forerun.data.errors import InputError

CONNECT_SECONDS = 6


def require_dask() -> None:
    if find_spec("distributed") is None:
        raise InputError("This runs on Dask. Install it with: pip install 'dask[distributed]'")


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A private client, which never becomes the process's default."""
    require_dask()
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    if not isinstance(address, str) or not address.strip():
        raise InputError(f"scheduler: found {address!r}, expected an address: tcp://HOST:PORT.")
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"No Dask scheduler could be reached at {address} ({error}). Check that it is "
            "running, and that the address is the one it printed, as in tcp://HOST:8786."
        ) from error
    try:
        yield client
    finally:
        # Dask logs a traceback if it is closed while trying to reach a scheduler that has gone.
        with silence_logging_cmgr(logging.CRITICAL):
            client.close()


START_SECONDS = 300
LOOPBACK = "127.0.0.1"
# Dask serves a few HTTP routes even without a dashboard, by default on a fixed port.
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"}


@contextmanager
def local_cluster(workers: int, threads: int) -> Iterator[Any]:
    """A client of new worker processes on loopback.

    The scheduler is in this process, so the workers end even if we are killed.
    """
    import dask.config
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(prefix="forerun-"))
        with dask.config.set({"temporary-directory": folder}):
            cluster = LocalCluster(
                n_workers=0,
                host=LOOPBACK,
                protocol="tcp://",
                dashboard_address=None,
                scheduler_kwargs=dict(_NO_DASHBOARD),
                silence_logs=logging.CRITICAL,
            )
        stack.enter_context(cluster)
        address = cluster.scheduler_address
        processes = [stack.enter_context(_worker(address, threads, folder)) for _ in range(workers)]
        client = stack.enter_context(Client(address, timeout=START_SECONDS, set_as_default=False))
        _await_workers(client, processes, folder)
        yield client


@contextmanager
def _worker(scheduler: str, threads: int, folder: str) -> Iterator[subprocess.Popen[bytes]]:
    """Start a worker through Dask's command line, since multiprocessing re-imports the script."""
    options = {"host": LOOPBACK, "nthreads": threads, "memory_limit": 0, **_NO_DASHBOARD}
    options |= {"local_directory": folder, "death_timeout": START_SECONDS}
    spec = json.dumps({"cls": "distributed.Worker", "opts": options})
    with Path(folder, "workers.log").open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "distributed.cli.dask_spec", scheduler, "--spec", spec],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False"},
            start_new_session=True,  # so that Ctrl-C reaches only us, and we end the workers
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def _await_workers(client: Any, processes: list[subprocess.Popen[bytes]], folder: str) -> None:
    deadline = time.monotonic() + START_SECONDS
    while len(client.nthreads()) < len(processes):
        if time.monotonic() > deadline or any(p.poll() is not None for p in processes):
            output = Path(folder, "workers.log").read_text(errors="replace").strip()
            last = output.rpartition("\n")[2] or "nothing"
            raise InputError(f"A local worker did not start. The last thing said was: {last}")
        time.sleep(0.1)
