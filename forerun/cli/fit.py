"""`forerun fit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Typer

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_table, tell
from forerun.data.files import check_writable
from forerun.inference.sampling import CHAINS, DRAWS, TUNE

if TYPE_CHECKING:
    from forerun.fit import Fit

app = Typer(help="Fit a model, and save it.", no_args_is_help=True)


@app.command()
def tasks(
    traces: Annotated[list[Path], Argument(metavar="TRACE...", help="Benchmark traces.")],
    output: options.FitOutput,
    seed: options.Seed = None,
    draws: options.Draws = DRAWS,
    tune: options.Tune = TUNE,
    chains: options.Chains = CHAINS,
    form: options.Form = Format.table,
) -> None:
    """Fit the task model to traces of a tiled matrix product."""
    check_writable(output, inputs=traces)
    fit = forerun.fit_tasks(traces, seed=seed, draws=draws, tune=tune, chains=chains)
    save_and_summarise(fit, output, form)


def save_and_summarise(fit: "Fit", output: Path, form: Format) -> None:
    fit.save(output)
    show_table(fit.summary(), form, rounded=["r_hat"])
    tell(f"Saved {output} (seed {fit.seed}). Quick checks: {fit.verdict}.")
