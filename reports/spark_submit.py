"""A recommendation for Spark, as flags for `spark-submit` and in words."""

import json
import math
import shlex
from collections.abc import Mapping
from typing import Any

import pandas as pd

from forerun.data.errors import counted
from forerun.data.spark.sizing import MEBIBYTE
from forerun.inference.history.savings import MARGIN
from forerun.reports.numbers import long_duration, number

type Plan = Mapping[Any, Any]


def spark_flags(plan: Plan, today: Plan) -> str:
    """The flags are quoted for the shell. An unknown floor is left as it is."""
    flags, conf = [], dict[str, Any]()
    cores, memory = round(plan["cores"]), _size(plan["executor_memory"])
    if plan.get("local"):
        flags.append(f"--master {shlex.quote(f'local[{cores}]')} --driver-memory {memory}")
    elif plan["min_executors"] == plan["executors"]:
        flags.append(f"--num-executors {plan['executors']}")
        conf["dynamicAllocation.enabled"] = "false"
    elif not math.isnan(plan["min_executors"]):
        floor = int(plan["min_executors"])
        conf = {
            "dynamicAllocation.enabled": "true",
            "dynamicAllocation.minExecutors": floor,
            "dynamicAllocation.initialExecutors": floor,
            "dynamicAllocation.maxExecutors": plan["executors"],
            "dynamicAllocation.executorIdleTimeout": f"{math.ceil(plan['idle_timeout'])}s",
            "shuffle.service.enabled": "true",
        }
    if not plan.get("local"):
        flags.append(f"--executor-cores {cores} --executor-memory {memory}")
    if plan["shuffle_partitions"] != today["shuffle_partitions"]:
        # A fit does not say which of the two gave its shuffles their tasks.
        for name in ("sql.shuffle.partitions", "default.parallelism"):
            conf[name] = plan["shuffle_partitions"]
    return " ".join(flags + [f"--conf spark.{name}={value}" for name, value in conf.items()])


def spark_submit_lines(plans: pd.DataFrame) -> str:
    """Comments on today's cluster and the best, and then the flags on the last line."""
    today, best = plans.to_dict("records")
    lines = [f"Today: {_cluster(today)}. {_forecast(today)}"]
    if not plans.attrs["keep"]:
        lines.append(
            f"{'Best' if best['meets'] else 'Nearest'}: {_cluster(best)}. {_forecast(best)}"
        )
    lines += advice_in_words(plans)
    return "\n".join([*(f"# {line}" for line in lines), best["flags"]])


def advice_in_words(plans: pd.DataFrame) -> list[str]:
    """What the best plan is best at and what it changes, from the `attrs` of `recommend`."""
    (today, best), about = plans.to_dict("records"), plans.attrs
    limits, runs = [], f"in {100 * (1 - about['risk']):g}% of runs"
    if about["deadline"] is not None:
        limits.append(f"finishes within {long_duration(about['deadline'])} {runs}")
    if about["budget"] is not None:
        limits.append(f"costs at most {number(about['budget'])} on average")
    goal = " and ".join(limits) or f"takes at most {MARGIN:.0%} longer than today's {runs}"
    fastest = about["budget"] is not None and about["deadline"] is None
    if about["keep"]:
        aim = "faster" if fastest else "cheaper"
        return [f"Keep today's settings. The search found no {aim} plan that {goal}."]

    change = f"takes {_change(best['mean'] / today['mean'], 'time')}"
    cost = "cost" if "cost" in best else "core_hours"
    if today[cost] > 0:
        change = f"costs {_change(best[cost] / today[cost])} and {change}"
    if best["meets"]:
        words = [f"It is the {'fastest' if fastest else 'cheapest'} that {goal}."]
    else:
        words = [f"The search found no plan that {goal}."]
    words.append(
        f"Compared with today's, {'it' if best['meets'] else 'the nearest'} {change} on average."
    )
    if today.get("local") and not best["local"]:
        words.append("Local mode has one executor, so give --master a cluster.")
    if best["min_executors"] < best["executors"]:
        words.append("Dynamic allocation needs the external shuffle service on the cluster.")
    return words


def _change(ratio: float, noun: str = "") -> str:
    amount = f"{abs(ratio - 1):.0%} {'more' if ratio > 1 else 'less'}"
    return f"{amount if abs(ratio - 1) > 0.005 else 'the same'} {noun}".rstrip()


def _cluster(plan: Plan) -> str:
    executors = counted(plan["executors"], "executor")
    if plan.get("local"):
        executors = "local mode"
    elif math.isnan(plan["min_executors"]):
        executors = f"up to {executors}"
    elif plan["min_executors"] < plan["executors"]:
        executors = f"{plan['min_executors']:.0f} to {executors}"
    cores = "1 core" if plan["cores"] == 1 else f"{number(plan['cores'])} cores"
    words = f"{executors} with {cores} and {_size(plan['executor_memory'])}"
    if isinstance(machine_type := plan.get("machine_type"), str):
        # JSON's escapes keep a line break in a name from ending the comment.
        words += f", {plan['executors_per_machine']} on each {json.dumps(machine_type)}"
    return words


def _forecast(plan: Plan) -> str:
    median, lower, upper = (long_duration(plan[name]) for name in ("median", "lower", "upper"))
    words = f"It takes {median} (90% interval {lower} to {upper})"
    if "core_hours" in plan:
        return f"{words} and {number(plan['core_hours'])} core-hours."
    return f"{words}." if math.isnan(plan["cost"]) else f"{words} and costs {number(plan['cost'])}."


def _size(size: float) -> str:
    mebibytes = math.ceil(size / MEBIBYTE)
    return f"{mebibytes}m" if mebibytes % 1024 else f"{mebibytes // 1024}g"
