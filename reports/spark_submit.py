"""A recommendation for Spark, as flags for `spark-submit` and in words."""

import json
import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from forerun.data.errors import counted
from forerun.data.spark.sizing import MEBIBYTE
from forerun.reports.numbers import duration, number

type Plan = Mapping[Any, Any]


def spark_flags(plan: Plan, today: Plan) -> str:
    """The flags hold only numbers, so they need no quotes. An unknown floor is left as it is."""
    flags, conf = [], dict[str, Any]()
    if plan["min_executors"] == plan["executors"]:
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
    flags.append(f"--executor-cores {round(plan['cores'])}")
    flags.append(f"--executor-memory {_size(plan['executor_memory'])}")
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
    limits = []
    if about["deadline"] is not None:
        within = f"within {duration(about['deadline'])} in {100 * (1 - about['risk']):g}% of runs"
        limits.append(f"finishes {within}" + ("" if about["stated"] else ", as today's does"))
    if about["budget"] is not None:
        limits.append(f"costs at most {number(about['budget'])} on average")
    goal = " and ".join(limits)
    if about["keep"]:
        aim = "faster" if about["deadline"] is None else "cheaper"
        return [f"Keep today's settings. The search found no {aim} plan that {goal}."]
    if not best["meets"]:
        return [f"The search found no plan that {goal}."]

    words = [f"It is the {'fastest' if about['deadline'] is None else 'cheapest'} that {goal}."]
    cost = "cost" if "cost" in best else "core_hours"
    if today[cost] > 0:
        change = best[cost] / today[cost] - 1
        words[0] += f" It costs {abs(change):.0%} {'more' if change > 0 else 'less'} than today's."
    if best["min_executors"] < best["executors"]:
        words.append("Dynamic allocation needs the external shuffle service on the cluster.")
    return words


def _cluster(plan: Plan) -> str:
    executors = counted(plan["executors"], "executor")
    if math.isnan(plan["min_executors"]):
        executors = f"as it ran, up to {executors}"
    elif plan["min_executors"] < plan["executors"]:
        executors = f"{plan['min_executors']:.0f} to {executors}"
    cores = "1 core" if plan["cores"] == 1 else f"{number(plan['cores'])} cores"
    words = f"{executors} with {cores} and {_size(plan['executor_memory'])}"
    if isinstance(machine_type := plan.get("machine_type"), str):
        # JSON's escapes keep a line break in a name from ending the comment.
        words += f", {plan['executors_per_machine']} on each {json.dumps(machine_type)}"
    return words


def _forecast(plan: Plan) -> str:
    median, lower, upper = (duration(plan[name]) for name in ("median", "lower", "upper"))
    words = f"It takes {median} (90% interval {lower} to {upper})"
    if "core_hours" in plan:
        return f"{words} and {number(plan['core_hours'])} core-hours."
    return f"{words}." if math.isnan(plan["cost"]) else f"{words} and costs {number(plan['cost'])}."


def _size(size: float) -> str:
    mebibytes = math.ceil(size / MEBIBYTE)
    return f"{mebibytes}m" if mebibytes % 1024 else f"{mebibytes // 1024}g"
