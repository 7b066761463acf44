"""Recommended requests, as lines to paste into a batch system's files."""

import json
import math

import pandas as pd

from forerun.data.settings import format_settings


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
