"""Runs of one real PySpark job, some with a planted fault.

python benchmarks/check_jobs.py MASTER FOLDER NAME...

A name is a fault and the stage that it is planted in, such as skew-1, or usual-N. The tasks mostly
wait, so that two cores can carry four slots.
"""

import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from spark_jobs import ON_LOOPBACK

FILES, LINES, PARTITIONS, SECONDS_PER_ROW = 12, 200, 12, 0.003


def job(context, fault, at, inputs):
    lines = 2 * LINES if fault == "input" else LINES
    inputs.mkdir(parents=True, exist_ok=True)
    for number in range(FILES):
        rows = range(number * lines, (number + 1) * lines)
        (inputs / f"part-{number:02}").write_text("".join(f"{row:08}\n" for row in rows))

    def step(stage):
        pace = SECONDS_PER_ROW * (3 if (fault, at) == ("slow", stage) else 1)
        is_hot = (fault, at) == ("skew", stage + 1)

        def work(rows):
            rows = list(rows)
            time.sleep(pace * len(rows))
            return [(0 if is_hot and row % 5 else row, row) for row in rows]

        return work

    rdd = context.textFile(str(inputs)).map(int).mapPartitions(step(0))
    for stage in (1, 2):
        rdd = rdd.partitionBy(PARTITIONS).values().mapPartitions(step(stage))
    if fault == "kill":
        threading.Thread(target=kill_executor, args=(context, at), daemon=True).start()
    with suppress(Exception):  # a kill may fail the job, which its log then shows
        rdd.count()


def kill_executor(context, stage):
    while not (info := context.statusTracker().getStageInfo(stage)) or info.numCompletedTasks < 4:
        time.sleep(0.05)
    context._jsc.sc().killAndReplaceExecutor("0")


def main(master, folder, *names):
    from pyspark import SparkConf, SparkContext

    for name in names:
        (logs := Path(folder) / name).mkdir(parents=True)
        settings = ON_LOOPBACK | {
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": str(logs),
            "spark.executor.memory": "512m",
            "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.scheduler.minRegisteredResourcesRatio": "1",
            "spark.cores.max": "4",
            "spark.locality.wait": "0",
        }
        conf, (fault, at) = SparkConf().setAll(settings.items()), name.split("-")
        with SparkContext(master, "planted", conf=conf) as context:
            job(context, fault, int(at), Path(folder) / "inputs")


if __name__ == "__main__":
    main(*sys.argv[1:])
