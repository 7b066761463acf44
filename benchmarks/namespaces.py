"""A Dask cluster whose hosts are network namespaces of this machine, joined by shaped links.

The bridge, the scheduler and the calling script sit in a namespace of their own too, so the
machine's own network is never touched.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

HUB = "10.77.0.1"
MTU = 9_000  # small packets would keep the shared cores busy
INSIDE = "FORERUN_NAMESPACES"


def ip(*words):
    subprocess.run(["ip", *map(str, words)], check=True)


def enter(hosts, megabits):
    """Make the hosts, run this script again among them, and remove them. Returns their names."""
    if INSIDE in os.environ:
        return os.environ[INSIDE].split()
    if os.geteuid() != 0 or not (shutil.which("ip") and shutil.which("tc")):
        print("Skipped: network namespaces need root, and the programs ip and tc from iproute2.")
        sys.exit()
    hub, *names = (f"forerun-{os.getpid()}-{i}" for i in range(hosts + 1))
    with ExitStack() as cleanup:
        for name in (hub, *names):
            ip("netns", "add", name)
            cleanup.callback(ip, "netns", "delete", name)
            ip("-n", name, "link", "set", "lo", "up")
        ip("-n", hub, "link", "add", "bridge0", "up", "mtu", MTU, "type", "bridge")
        ip("-n", hub, "address", "add", f"{HUB}/24", "dev", "bridge0")
        for number, name in enumerate(names, start=2):
            port = f"port{number}"
            ip("-n", hub, "link", "add", port, "type", "veth", "peer", "eth0", "netns", name)
            ip("-n", hub, "link", "set", port, "mtu", MTU, "master", "bridge0", "up")
            ip("-n", name, "address", "add", f"10.77.0.{number}/24", "dev", "eth0")
            ip("-n", name, "link", "set", "eth0", "mtu", MTU, "up")
            shaping = f"root tbf rate {megabits}mbit burst 20kb latency 200ms".split()
            for where, device in [(hub, port), (name, "eth0")]:
                subprocess.run(
                    ["tc", "-n", where, "qdisc", "add", "dev", device, *shaping], check=True
                )
        # Unlike `ip netns exec`, this leaves /sys as it is, for `cpu_share`.
        command = ["nsenter", f"--net=/run/netns/{hub}", sys.executable, *sys.argv]
        sys.exit(subprocess.run(command, env=os.environ | {INSIDE: " ".join(names)}).returncode)


@contextmanager
def cpu_share(host, cores):
    """A control group that gives a host this many cores. Yields a command's prefix to join it."""
    root, period = Path("/sys/fs/cgroup"), 20_000
    is_version_2 = (root / "cgroup.controllers").exists()
    group = (root if is_version_2 else root / "cpu") / host
    group.mkdir()
    try:
        if is_version_2:
            (group / "cpu.max").write_text(f"{cores * period:.0f} {period}")
        else:
            (group / "cpu.cfs_period_us").write_text(str(period))
            (group / "cpu.cfs_quota_us").write_text(f"{cores * period:.0f}")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        while (group / "cgroup.procs").read_text():  # its processes are ending
            time.sleep(0.2)
        group.rmdir()


@contextmanager
def dask_cluster(hosts, threads):
    """A client, with one worker on each host."""
    from distributed import Client

    address, dask = f"tcp://{HUB}:8786", [sys.executable, "-m", "dask"]
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory())
        quiet = {"DASK_LOGGING__DISTRIBUTED": "error", "DASK_TEMPORARY_DIRECTORY": folder}

        def start(*command):
            process = subprocess.Popen(
                command, env=os.environ | quiet | {"OPENBLAS_NUM_THREADS": "1"}
            )
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)

        start(*dask, "scheduler", "--host", HUB, "--no-dashboard")
        for host in hosts:
            options = f"--nthreads {threads} --memory-limit 3GB --no-nanny --no-dashboard".split()
            start("ip", "netns", "exec", host, *dask, "worker", address, *options)
        client = cleanup.enter_context(Client(address, timeout=120))
        client.wait_for_workers(len(hosts), timeout=120)
        yield client
