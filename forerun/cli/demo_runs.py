"""`forerun demo runs`."""

import json
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import forerun
from forerun.cli.output import Format, show_table, show_text, tell
from forerun.cli.predict import FORECAST
from forerun.data import example
from forerun.data.errors import ForerunWarning, InputError
from forerun.data.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd

SETTINGS = {"megabytes": (2, 3, 4, 6, 8, 12, 16), "level": range(1, 7), "threads": (1, 2)}
COMMAND = (sys.executable, "-I", str(example.SCRIPT), "{megabytes}", "{level}", "{threads}")
RUNS, FRESH_RUNS = 12, 6


def demo_runs(output: Path, seed: int | None, form: Format) -> None:
    from forerun.data.csv_text import to_csv
    from forerun.data.workbench.folder import SUMMARY

    tell(f"Learning a job that compresses text on this machine, from {RUNS} runs.")
    fit = forerun.learn(SETTINGS, COMMAND, output / "study", runs=RUNS, seed=seed)
    fit.save(output / "fit.nc")
    tell(f"Timing {FRESH_RUNS} settings that the fit has not seen.")
    fresh = _fresh_runs(output, fit.seed)
    write_atomically(output / "fresh-runs.csv", to_csv(fresh).encode())

    jobs = fit.predict(fresh)[[*SETTINGS, *FORECAST, "seconds"]]
    if form is Format.table:
        show_text("Seconds to compress text: forecast, 90% interval, measured afterwards\n")
    show_table(jobs, form, rounded=[*FORECAST, "seconds"])
    if form is Format.table:
        error = (jobs["median"] / jobs["seconds"] - 1).abs().mean()
        held = jobs["seconds"].between(jobs["lower"], jobs["upper"]).sum()
        bottleneck = json.loads((output / "study" / SUMMARY).read_text())["bottleneck"]
        show_text(
            f"\nMean error {error:.1%}. The intervals held {held} of {len(jobs)} measured times. "
            f"Bottleneck: {bottleneck}."
        )
    with warnings.catch_warnings(action="ignore", category=ForerunWarning):  # said above already
        fit.report(output / "report.html", against=output / "fresh-runs.csv")


def _fresh_runs(output: Path, seed: int) -> "pd.DataFrame":
    import numpy as np
    import pandas as pd

    from forerun.data.workbench import folder
    from forerun.data.workbench.candidates import Candidates
    from forerun.data.workbench.command import Command
    from forerun.data.workbench.local import Workbench, last_errors
    from forerun.data.workbench.log import Log
    from forerun.inference.seeds import stream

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
