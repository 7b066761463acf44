"""Recommended requests, as lines to paste into a batch system's files."""

import json
import math
import re

import pandas as pd

from forerun.data.settings import format_settings
from forerun.reports.numbers import long_duration, number

# The exit statuses of a task that a signal or a batch system killed, and how often it is retried.
KILLED, MAX_RETRIES = "((130..145) + [104, 152])", 3


def sbatch_lines(requests: pd.DataFrame) -> str:
    """A block for each row. Slurm counts time in whole minutes, and memory in MiB."""
    blocks = []
    for row in requests.to_dict("records"):
        seconds, memory = row.pop("seconds"), row.pop("memory_bytes")
        row = {name: value for name, value in row.items() if pd.notna(value)}
        # JSON's escapes keep a line break in a name from ending the comment.
        lines = [f"# {json.dumps(format_settings(row))[1:-1]}"] if row else []
        if not math.isnan(seconds):
            hours, minutes = divmod(math.ceil(seconds / 60), 60)
            lines.append(f"#SBATCH --time={hours // 24}-{hours % 24:02}:{minutes:02}:00")
        if not math.isnan(memory):
            lines.append(f"#SBATCH --mem={math.ceil(memory / 2**20)}M")
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def nextflow_config(requests: pd.DataFrame) -> str:
    """A `process` block with a selector for each process, after comments on what it changes.

    A task that is killed for its limits is tried again, each time with more of both.
    """
    lines = [f"// {sentence}" for sentence in saving_in_words(requests)]
    lines += [
        "process {",
        f"    errorStrategy = {{ task.exitStatus in {KILLED} ? 'retry' : 'finish' }}",
        f"    maxRetries = {MAX_RETRIES}",
    ]
    for row in requests.to_dict("records"):
        lines += ["", f"    withName: {_selector(row['process'])} {{"]
        if not math.isnan(row["cpus"]):
            lines.append(f"        cpus = {math.ceil(row['cpus'])}")
        for directive, amount in [
            ("memory", _rounded_up(row["memory_bytes"] / 2**20, "MB")),
            ("time", _rounded_up(row["seconds"] / 60, "min")),
        ]:
            if amount:
                lines.append(f"        {directive} = {{ {amount} * task.attempt }}")
        lines.append("    }")
    return "\n".join([*lines, "}"])


def _rounded_up(amount: float, unit: str) -> str:
    return "" if math.isnan(amount) else f"{math.ceil(amount)}.{unit}"


def _selector(name: str) -> str:
    """Nextflow reads a selector as a regular expression, within a Groovy string.

    So any character but a plain one is written by its code, which neither can mistake for syntax.
    """
    pattern = re.sub(r"[^A-Za-z0-9_:]", lambda found: rf"\\x{{{ord(found[0]):x}}}", name)
    return f"'{pattern}'"


def saving_in_words(requests: pd.DataFrame) -> list[str]:
    """What a pipeline's new requests change, from the `attrs` that `recommend` gave them."""
    before, after = requests.attrs["before"], requests.attrs["after"]
    words = [f"About {100 * requests.attrs['risk']:g}% of tasks would exceed the advised limits."]
    for name, unit in [("gib_hours", "GiB-hours of memory"), ("cpu_hours", "core-hours")]:
        if before[name] > 0:
            change = after[name] / before[name] - 1
            amount = f"{abs(change):.0%} {'more' if change > 0 else 'less'}"
            words.append(
                f"With them a run reserves {number(after[name])} {unit} in place of "
                f"{number(before[name])}: {amount if abs(change) > 0.005 else 'no change'}."
            )
    if "median" in after:
        median, lower, upper = (long_duration(after[name]) for name in ("median", "lower", "upper"))
        words.append(
            f"It should take {median} (90% interval {lower} to {upper}), against "
            f"{long_duration(before['median'])} with the present requests."
        )
    return words
