"""`forerun evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import forerun
from forerun.cli import options
from forerun.cli.output import Format, show_json, show_table, show_text, tell
from forerun.data.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from forerun.evaluation import Evaluation

app = Typer(help="Compare a model with its rivals by cross-validation.", no_args_is_help=True)

METHODS = (
    "gp, gp-nuts, gp-isotropic, elastic-net, naive-bayes, svm-polynomial, svm-radial, "
    "svm-sigmoid, gradient-boosting"
)


@app.command()
def credit(
    table: Annotated[Path, Argument(metavar="TABLE", help="One row for each person.")],
    band: options.Band = None,
    score: options.Score = None,
    cuts: options.Cuts = None,
    classes: options.ClassLabels = None,
    unordered: options.Unordered = False,
    adverse: options.Adverse = None,
    sweep: Annotated[
        str | None,
        Option(metavar="A,B..C,D", help="The first and last cuts. By default, from quantiles."),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="For progress, tables and the report."),
    ] = None,
    ignore: options.Ignore = None,
    group: options.Group = None,
    full: Annotated[
        bool, Option("--full", help="50 repeats at 9 cuts, with more tuning. Takes many hours.")
    ] = False,
    folds: Annotated[int, Option(help="Folds in each repeat.")] = 8,
    repeats: Annotated[int | None, Option(help="By default 3, or 15 at a single cut.")] = None,
    steps: Annotated[int | None, Option(help="Cuts in the sweep. By default 5.")] = None,
    methods: Annotated[
        list[str] | None, Option(metavar="NAMES", help=f"Some of {METHODS}.")
    ] = None,
    sample: Annotated[
        bool, Option("--sample", help="Sample the GP with NUTS instead of approximating it.")
    ] = False,
    labels: Annotated[
        str, Option(metavar="population|largest", help="How probabilities become labels.")
    ] = "population",
    costs: Annotated[
        str, Option(metavar="MISS,ALARM", help="The costs of a miss and of a false alarm.")
    ] = "1,1",
    max_fnr: Annotated[
        float | None, Option(help="Cap the share of the adverse class that the mixture misses.")
    ] = None,
    max_fpr: Annotated[
        float | None, Option(help="Cap the share of the others that the mixture labels adverse.")
    ] = None,
    restart: Annotated[bool, Option("--restart", help="Discard the progress in DIR.")] = False,
    workers: options.Workers = None,
    scheduler: options.Scheduler = None,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Compare the credit GP with an elastic net, naive Bayes, SVMs and gradient boosting.

    The default run takes several minutes on 1,000 rows and two cores. With -o, the same command
    resumes after an interruption.
    """
    if output is None:
        tell("Without -o DIR, no progress is saved and no report is written.")
    try:
        result = forerun.evaluate_credit(
            table,
            band=band,
            score=score,
            **options.outcome_classes(cuts, classes, unordered, adverse),
            sweep=None if sweep is None else _ends(sweep),
            ignore=options.names(ignore),
            group=group,
            full=full,
            folds=folds,
            repeats=repeats,
            steps=steps,
            methods=None if methods is None else options.names(methods),
            sample=sample,
            labels=labels,
            costs=options.pair("costs", costs),
            max_fnr=max_fnr,
            max_fpr=max_fpr,
            output=output,
            restart=restart,
            workers=workers,
            scheduler=scheduler,
            seed=seed,
        )
    except KeyboardInterrupt:
        if output is not None:
            tell(f"Stopped. To resume from {output}, run the command again, without --restart.")
        raise
    _show(result, form)
    saved = "" if output is None else f" Saved the tables and {output / 'report.html'}."
    tell(f"Done (seed {result.seed}).{saved}")


def _ends(text: str) -> list[list[float]]:
    if text.count("..") != 1:
        raise InputError(f"sweep: found {text!r}, expected two ends, such as 420,750..820,850.")
    return [options.numbers("sweep", end) for end in text.split("..")]


def _show(result: "Evaluation", form: Format) -> None:
    if form is Format.csv:
        show_table(result.scores, form)
    elif form is Format.json:
        facts = {"positive": result.positive, "simulated": result.simulated, "seed": result.seed}
        tables = {"scores": result.scores, "mixture": result.mixture}
        rows = {name: table.to_dict("records") for name, table in tables.items()}
        show_json({**facts, **rows, "notes": result.notes})
    else:
        of = " on simulated data" if result.simulated else ""
        positive = "The low band" if result.positive == "low" else f"“{result.positive}”"
        show_text(f"Scores{of}. {positive} is the positive class.")
        _show_briefly(result.scores, ["method", "auc", "log_loss", "gap", "gap_se", "tpr", "fpr"])
        show_text(f"\nThe least-cost mixture{of}, when {result.goal}.")
        _show_briefly(result.mixture, ["method", "labels", "weight", "tpr", "fpr", "cost"])


def _show_briefly(table: "pd.DataFrame", columns: list[str]) -> None:
    brief = table[[*table.filter(regex=r"^cut_(low|high|\d)$"), *columns]].copy()
    for name in table[columns].select_dtypes("number"):
        brief[name] = brief[name].map("{:.3f}".format)
    show_table(brief, Format.table)
