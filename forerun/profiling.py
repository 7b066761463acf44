"""This machine's resource profile."""

import platform
from pathlib import Path

import pandas as pd

from forerun.data.arguments import checks_arguments
from forerun.data.collect.machine import NAME, measure_machine, read_profiles, save_profile
from forerun.data.errors import InputError
from forerun.data.files import Location


@checks_arguments
def profile(
    name: str | None = None, *, folder: Location = ".", output: Location | None = None
) -> pd.DataFrame:
    """Measure this machine for a few seconds, and return one row that joins a table of runs.

    `name` goes in the column `machine_type`, and is the host's name by default. The disk is the one
    that holds `folder`. `output` is a CSV file in which to add or renew this machine's row.
    """
    name = (platform.node() or "local") if name is None else str(name).strip()
    if not name or not name.isprintable():
        raise InputError(f"name: found {name!r}, expected a name for this kind of machine.")
    if output is not None:
        read_profiles(Path(output))  # a table that cannot take the row is refused at once
    row = {NAME: name, **measure_machine(Path(folder))}
    if output is not None:
        save_profile(Path(output), row)
    return pd.DataFrame([row])
