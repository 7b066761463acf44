"""`forerun demo runs`: a job that is run here until it is learned."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import forerun
from forerun.cli.demo.shown import show_forecasts
from forerun.cli.output import Format, show_text, tell
from forerun.data import example
from forerun.data.errors import InputError
from forerun.data.files import write_atomically
from forerun.data.tables import to_csv
from forerun.data.workbench import folder
from forerun.data.workbench.candidates import Candidates
from forerun.data.workbench.command import Command
from forerun.data.workbench.local import Workbench, last_errors
from forerun.data.workbench.log import Log
from forerun.inference.seeds import stream

SETTINGS = {"megabytes": (2, 3, 4, 6, 8, 12, 16), "level": range(1, 7), "threads": (1, 2)}
COMMAND = (sys.executable, "-I", str(example.SCRIPT), "{megabytes}", "{level}", "{threads}")
RUNS, FRESH_RUNS = 12, 6


def run(output: Path, seed: int | None, form: Format) -> None:

    tell(f"Learning a job that compresses text on this machine, from {RUNS} runs.")
    fit = forerun.learn(SETTINGS, COMMAND, output / "study", runs=RUNS, seed=seed)
    tell(f"Timing {FRESH_RUNS} settings that the fit has not seen.")
    fresh = _fresh_runs(output, fit.seed)
    write_atomically(output / "fresh-runs.csv", to_csv(fresh).encode())

    show_forecasts(
        fit, output / "fresh-runs.csv", SETTINGS, "Seconds to compress text", output, form
    )
    if form is Format.table:
        bottleneck = json.loads((output / "study" / folder.SUMMARY).read_text())["bottleneck"]
        show_text(f"Bottleneck: {bottleneck}.")


def _fresh_runs(output: Path, seed: int) -> pd.DataFrame:

    candidates = Candidates.read(SETTINGS)
    bench = Workbench(Command.of(COMMAND), candidates)
    log = Log(output / "study" / folder.RUNS, candidates.names, priced=False)
    untried = np.setdiff1d(range(len(candidates)), candidates.beside(log.runs)[2])
    rows, stem = [], output / "study" / folder.OUTPUT / "fresh"
    for candidate in sorted(stream(seed, "fresh").permutation(untried)[:FRESH_RUNS]):
        rows.append(bench.run(candidate, stem))
        if rows[-1]["failed"]:
            raise InputError(f"The demo's job failed:\n{last_errors(stem)}")
    return pd.DataFrame(rows)[[*SETTINGS, "seconds"]].astype(dict.fromkeys(SETTINGS, int))
