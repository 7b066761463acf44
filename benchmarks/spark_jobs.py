"""Real PySpark jobs. Most of their tasks mostly wait, so that two cores can carry 16 slots.

python benchmarks/spark_jobs.py JOB MASTER FOLDER [NAME=VALUE]...
"""

import random
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from operator import add


def waiting(typical, spread, seed, heavy=()):
    """A step that takes each partition its own time, give or take 5%."""

    def step(index, rows):
        own = random.Random(1000 * seed + index).lognormvariate(0, spread) * typical
        time.sleep(own * (8 if index in heavy else 1) * random.Random().lognormvariate(0, 0.05))
        return rows

    return step


def pairs(context, partitions):
    return context.parallelize([(key, 1) for key in range(200)], partitions)


def skew(context):
    """Two jobs with the driver's own work between them, and a few tasks eight times the rest."""
    scan = pairs(context, 40).mapPartitionsWithIndex(waiting(0.6, 0.3, 1, heavy=[29]))
    totals = scan.reduceByKey(add, 20)
    totals.mapPartitionsWithIndex(waiting(0.7, 0.5, 2, heavy=[11])).count()
    time.sleep(1)
    totals.mapPartitionsWithIndex(waiting(0.8, 0.2, 3)).collect()


def branches(context):
    """Two branches of unlike widths that meet in a join."""
    wide = pairs(context, 36).mapPartitionsWithIndex(waiting(0.7, 0.4, 4)).reduceByKey(add, 6)
    narrow = pairs(context, 5).mapPartitionsWithIndex(waiting(3, 0.3, 5)).reduceByKey(add, 10)
    narrow = narrow.mapPartitionsWithIndex(waiting(0.8, 0.6, 6))
    wide.join(narrow, 12).mapPartitionsWithIndex(waiting(1, 0.3, 7, heavy=[2])).count()


def threads(context):
    """Two threads that each run two jobs in turn, and a last job that waits for both."""

    def work(partitions, typical):
        for turn in range(2):
            step = waiting(typical, 0.5, partitions + turn)
            pairs(context, partitions + turn).mapPartitionsWithIndex(step).count()

    with ThreadPoolExecutor() as pool:
        list(pool.map(work, [24, 6], [0.5, 2]))
    pairs(context, 16).mapPartitionsWithIndex(waiting(0.6, 0.2, 8, heavy=[9])).count()


def straggler(context):
    """One task hangs at its first attempt, for speculation to rescue, and another fails once."""

    def step(index, rows):
        from pyspark import TaskContext

        first = TaskContext.get().attemptNumber() == 0
        time.sleep(40 if first and index == 5 else 0.5)
        if first and index == 2:
            raise RuntimeError("once")
        return rows

    pairs(context, 12).mapPartitionsWithIndex(step).count()


def scan(context):
    """Each task reads a file from the web server at `spark.job.url`, and counts its lines."""
    url = context.getConf().get("spark.job.url")

    def lines(_):
        with urllib.request.urlopen(url) as response:
            return response.read().count(b"\n")

    context.parallelize(range(72), 72).map(lines).sum()


def rows(context, count, width):
    """A table with a scrambled `key` and a `text` of over this many characters."""
    from pyspark.sql import SparkSession

    table = SparkSession(context).range(count, numPartitions=8)
    return table.selectExpr("xxhash64(id) AS key", f"concat(id, '{'x' * width}') AS text")


def shuffle(context):
    """400 MB cross the cluster, if `spark.shuffle.compress` is off."""
    rows(context, 200_000, 2_000).repartition("key").write.format("noop").mode("append").save()


def spill(context):
    """A sort of 600 MB, which packs into little for the shuffle."""
    ordered = rows(context, 600_000, 1_000).repartition("key").sortWithinPartitions("key")
    ordered.write.format("noop").mode("append").save()


def join(context):
    """Adaptive execution broadcasts the filtered side, if `spark.job.kept` rows are few enough."""
    kept = int(context.getConf().get("spark.job.kept"))
    facts, lookup = rows(context, 200_000, 20), rows(context, 200_000, 200)
    lookup = lookup.where(f"pmod(key, 200000) < {kept}").withColumnRenamed("text", "label")
    facts.join(lookup, "key").groupBy(facts["key"] % 10).agg({"label": "max"}).collect()


JOBS = {
    job.__name__: job for job in (skew, branches, threads, straggler, scan, shuffle, spill, join)
}
ON_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}


def main(name, master, folder, *settings):
    from pyspark import SparkConf, SparkContext

    logged = {"spark.eventLog.enabled": "true", "spark.eventLog.dir": folder}
    chosen = ON_LOOPBACK | logged | dict(setting.split("=", 1) for setting in settings)
    with SparkContext(master, name, conf=SparkConf().setAll(chosen.items())) as context:
        JOBS[name](context)


if __name__ == "__main__":
    main(*sys.argv[1:])
