"""Make the logs of real PySpark that the demo and the tests carry.

They lose their environment and paths, and Spark's own codecs then compress them again.
Name the folder that `spark_local.py` filled, to use its logs. Only missing samples are made.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd
import pyspark
from spark_jobs import ON_LOOPBACK
from spark_local import ENVIRONMENT, FITTED, FORECAST, REPEATS, run
from spark_logs import as_bytes

import forerun
from forerun.data import example
from forerun.data.spark.archives import EventStreams

TESTS = Path(__file__).resolve().parents[1] / "tests" / "samples"
PRIVATE = {"Properties", "Details", "Log Urls", "User", "Accumulables", "Callsite", "Name"}
PRIVATE |= {"Description", "Stack Trace", "Full Stack Trace", "Accumulator Updates"}
UNWANTED = re.compile("Environment|spark.sql")
MASTER = "spark://127.0.0.1:47077"


def scrubbed(folder):
    def kept(fields):
        return {name: value for name, value in fields.items() if name not in PRIVATE}

    text = "".join(stream.text.read() for stream in EventStreams(folder))
    lines = re.sub(r" at /[^\s\"]*/", " at ", text).splitlines()
    return as_bytes(
        json.loads(line, object_hook=kept) for line in lines if not UNWANTED.search(line[:99])
    )


def speculating(folder):
    """Spark speculates only on another host, so this takes two workers with their own addresses."""
    if (folder / "straggler").exists():
        return folder / "straggler"
    start = [Path(pyspark.__file__).with_name("bin") / "spark-class"]
    master = ["org.apache.spark.deploy.master.Master", "-h", "127.0.0.1", "-p", "47077"]
    worker = ["org.apache.spark.deploy.worker.Worker", MASTER, "-c", "2", "-d", folder / "work"]
    with ExitStack() as stack:
        for command in (master, [*worker, "-h", "127.0.0.2"], [*worker, "-h", "127.0.0.3"]):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(
                subprocess.Popen(start + command, env=ENVIRONMENT, **quiet)
            )
            stack.callback(process.terminate)
            time.sleep(5)
        return run("straggler", MASTER, folder / "straggler", "spark.speculation=true")


def local(folder, job, slots, turn=0):
    return run(job, f"local[{slots}]", folder / f"{job}-{slots}-{turn}")


def write_runs(folder, job, path):
    """The times of the runs that are forecast."""
    later = [(slots, turn) for slots in FORECAST for turn in range(REPEATS)]
    seconds = [forerun.inspect(local(folder, job, *turn))["seconds"] for turn in later]
    runs = pd.DataFrame({"cores": [slots for slots, _ in later], "seconds": seconds})
    runs.to_csv(path, index=False)


def main(folder):
    makers = {TESTS / f"speculation.{c}": partial(speculating, folder) for c in ("lz4", "snappy")}
    tables = {example.SPARK_RUNS: "skew"}
    for slots, path in zip(FITTED, example.SPARK_LOGS, strict=True):
        makers[path] = partial(local, folder, "skew", slots)
    for job, codec in [("branches", "lzf"), ("threads", "zstd")]:
        tables[TESTS / f"{job}-runs.csv"] = job
        for slots in FITTED:
            makers[TESTS / f"{job}-{slots}-cores.{codec}"] = partial(local, folder, job, slots)
    for plan, kept in [("merge", 200_000), ("broadcast", 1_000)]:
        settings = f"spark.job.kept={kept}", "spark.sql.autoBroadcastJoinThreshold=1m"
        makers[TESTS / f"join-{plan}.zstd"] = partial(
            run, "join", "local[2]", folder / plan, *settings
        )
    logs = {path: make() for path, make in makers.items() if not path.exists()}
    for path, job in tables.items():
        if not path.exists():
            write_runs(folder, job, path)

    with pyspark.SparkContext(
        "local[1]", conf=pyspark.SparkConf().setAll(ON_LOOPBACK.items())
    ) as context:
        java = context._jvm
        codecs = getattr(getattr(java.org.apache.spark.io, "CompressionCodec$"), "MODULE$")
        for path, log in logs.items():
            codec = codecs.createCodec(context._jsc.sc().conf(), path.suffix[1:])
            stream = codec.compressedOutputStream(java.java.io.FileOutputStream(str(path)))
            stream.write(bytearray(scrubbed(log)))
            stream.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
