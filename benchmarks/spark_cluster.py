"""Real Spark on a standalone cluster of network namespaces, joined by shaped links.

A scan, a large shuffle and a sort that spills are each fitted to one log, and forecast with other
executors, partitions and memory. It needs root, Java 17 and `pip install pyspark`. Name a folder to
keep the logs, or to use them again.

Each host gets a fixed share of this machine's cores. Otherwise the hosts would slow each other, and
more of them would bring no more computing power.
"""

import importlib.util
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import namespaces
import pandas as pd
from common import show
from spark_local import ENVIRONMENT, run
from spark_scores import figures, fit, forecasts

import forerun

HOSTS, HOST_SHARE, MEGABITS, PORT = 4, 0.22, 40, 8000
WORKERS_START = 20  # seconds
MASTER = f"spark://{namespaces.HUB}:7077"
JAVA = "-XX:TieredStopAtLevel=1"  # many JVMs start at once, on few cores
PROPERTIES = {
    "executors": "spark.cores.max",
    "shuffle_partitions": "spark.sql.shuffle.partitions",
    "executor_memory": "spark.executor.memory",
}
# Each job's runs, as executors, partitions and memory. The first is fitted.
RUNS = {
    "scan": [(2, 200, "512m"), (4, 200, "512m")],
    "shuffle": [(2, 24, "1g"), (3, 24, "1g"), (4, 96, "1g")],
    "spill": [(2, 4, "512m"), (2, 4, "2g"), (4, 32, "512m")],
}


@contextmanager
def standalone(hosts, folder):
    """A master and a web server on the hub, and a worker of two cores on each host."""
    start = Path(importlib.util.find_spec("pyspark").origin).with_name("bin") / "spark-class"
    (folder / "text").write_bytes(b"a line of twenty b.\n" * 250_000)
    environment = ENVIRONMENT | {"SPARK_LOCAL_IP": namespaces.HUB, "SPARK_DAEMON_JAVA_OPTS": JAVA}
    with ExitStack() as cleanup:

        def launch(*command):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = subprocess.Popen(list(map(str, command)), env=environment, **quiet)
            cleanup.enter_context(process)
            cleanup.callback(process.terminate)

        launch(sys.executable, "-m", "http.server", "-b", namespaces.HUB, "-d", folder, PORT)
        launch(start, "org.apache.spark.deploy.master.Master", "-h", namespaces.HUB)
        for number, host in enumerate(hosts, start=2):
            address = f"10.77.0.{number}"
            launch(
                *cleanup.enter_context(namespaces.cpu_share(host, HOST_SHARE * os.cpu_count())),
                *("ip", "netns", "exec", host, "env", f"SPARK_LOCAL_IP={address}", start),
                *("org.apache.spark.deploy.worker.Worker", MASTER, "-c", 2, "-h", address),
                *("-d", folder / "work" / host),
            )
        time.sleep(WORKERS_START)
        yield


def log_folder(folder, job, settings):
    return folder / "-".join(map(str, [job, *settings]))


def measure(folder, job, settings):
    executors, partitions, memory = settings
    properties = dict(
        zip(PROPERTIES.values(), (2 * executors, partitions, memory), strict=True)
    ) | {
        "spark.driver.host": namespaces.HUB,
        "spark.driver.bindAddress": namespaces.HUB,
        "spark.executor.cores": 2,
        "spark.executor.extraJavaOptions": JAVA,
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.sql.adaptive.enabled": "false",
        "spark.shuffle.compress": str(job == "spill").lower(),
        "spark.job.url": f"http://{namespaces.HUB}:{PORT}/text",
    }
    run(
        job, MASTER, log_folder(folder, job, settings), *(f"{n}={v}" for n, v in properties.items())
    )


def study(folder, job, fitted):
    """The forecasts of a job's other runs, from this one."""
    others = [settings for settings in RUNS[job] if settings != fitted]
    runs = pd.DataFrame(others, columns=list(PROPERTIES))
    runs["seconds"] = [forerun.inspect(log_folder(folder, job, s))["seconds"] for s in others]
    log = log_folder(folder, job, fitted)
    return forecasts(fit(log), log, runs).assign(job=job, fitted=str(fitted))


def main(folder):
    if not all(log_folder(folder, job, s).exists() for job in RUNS for s in RUNS[job]):
        if importlib.util.find_spec("pyspark") is None:
            print("Skipped: this needs PySpark.")
            sys.exit()
        folder.mkdir(exist_ok=True)
        with standalone(namespaces.enter(HOSTS, MEGABITS), folder):
            for job, runs in RUNS.items():
                for settings in runs:
                    measure(folder, job, settings)
    # The sort is also forecast from a run with ample memory, to those that spill.
    cases = [(job, runs[0]) for job, runs in RUNS.items()] + [("spill", RUNS["spill"][1])]
    table = pd.concat(study(folder, *case) for case in cases)
    print(table.round(1).to_string(index=False), "\n")
    show(f"{len(table)} runs of Spark", figures(table, held=0.8))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
