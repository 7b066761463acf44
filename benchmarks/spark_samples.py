"""Make the logs of real PySpark that the demo and the tests carry.

They lose their environment and paths, and Spark's own codecs then compress them again.
Name the folder that `spark_local.py` filled, to use its logs.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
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
PRIVATE = {"Properties", "Details", "Log Urls", "RDD Info", "User", "Accumulables"}
PRIVATE |= {"Description", "Stack Trace", "Full Stack Trace", "Accumulator Updates"}
MASTER = "spark://127.0.0.1:47077"


def scrubbed(folder):
    def kept(fields):
        return {name: value for name, value in fields.items() if name not in PRIVATE}

    text = "".join(stream.text.read() for stream in EventStreams(folder))
    lines = re.sub(r" at /[^\s\"]*/", " at ", text).splitlines()
    return as_bytes(
        json.loads(line, object_hook=kept) for line in lines if "Environment" not in line[:50]
    )


def speculating(folder):
    """Spark speculates only on another host, so this takes two workers with their own addresses."""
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


def main(folder):
    wanted = [TESTS / f"speculation.{codec}" for codec in ("lz4", "snappy")]
    straggler = folder / "straggler"
    logs = dict.fromkeys(wanted, straggler if straggler.exists() else speculating(folder))
    for slots, path in zip(FITTED, example.SPARK_LOGS, strict=True):
        logs[path] = run("skew", f"local[{slots}]", folder / f"skew-{slots}-0")
    later = [(slots, turn) for slots in FORECAST for turn in range(REPEATS)]
    timed = [
        run("skew", f"local[{slots}]", folder / f"skew-{slots}-{turn}") for slots, turn in later
    ]
    seconds = [forerun.inspect(log)["seconds"] for log in timed]
    runs = pd.DataFrame({"cores": [slots for slots, _ in later], "seconds": seconds})
    runs.to_csv(example.SPARK_RUNS, index=False)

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
