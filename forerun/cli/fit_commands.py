"""The commands that make a fit and judge it: `inspect`, `fit`, `diagnose` and `report`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

import forerun
from forerun.cli import options
from forerun.cli.output import (
    NOT_MET,
    Format,
    paragraph,
    show_facts,
    show_json,
    show_table,
    show_text,
    tell,
)
from forerun.data.files import check_writable
from forerun.family import INPUT_KINDS, family
from forerun.inference.sampling.nuts import CHAINS, DRAWS, TUNE

if TYPE_CHECKING:
    from forerun.fit import Fit

fit_app = Typer(help="Fit a model, and save it.", no_args_is_help=True)


def inspect(
    file: Annotated[str, Argument(metavar="FILE")],
    kind: Annotated[
        str | None,
        Option(
            "--as",
            metavar="|".join(INPUT_KINDS),
            help="What to read it as, if not what its content suggests.",
        ),
    ] = None,
    form: options.Form = Format.table,
) -> None:
    """Show what is read from a file, and what is skipped and why."""
    show_facts(forerun.inspect(file, kind=kind), form)


@fit_app.command()
def tasks(
    traces: Annotated[list[Path], Argument(metavar="TRACE...", help="Benchmark traces.")],
    output: options.FitOutput,
    method: Annotated[
        str,
        Option(
            metavar="joint|conditional",
            help="Infer everything together, or take the thesis's quick shortcuts.",
        ),
    ] = "joint",
    likelihood: Annotated[
        str | None,
        Option(
            metavar="full|thesis",
            help="The joint method's model of events: full, unless you ask for the thesis's.",
        ),
    ] = None,
    seed: options.Seed = None,
    draws: options.Draws = DRAWS,
    tune: options.Tune = TUNE,
    chains: options.Chains = CHAINS,
    form: options.Form = Format.table,
) -> None:
    """Fit the task model to traces of a tiled matrix product."""
    check_writable(output, inputs=traces)
    fit = forerun.fit_tasks(
        traces,
        method=method,
        likelihood=likelihood,
        seed=seed,
        draws=draws,
        tune=tune,
        chains=chains,
    )
    _save_and_summarise(fit, output, form)


@fit_app.command()
def runs(
    table: Annotated[
        list[Path],
        Argument(
            metavar="TABLE",
            help="One row for each run, or the output of sacct, hyperfine or Snakemake's "
            "benchmarks. Give - for standard input.",
        ),
    ],
    output: options.FitOutput,
    time: Annotated[
        str | None, Option(metavar="COLUMN", help="The times, such as 90, 1m30s or 0:01:30.")
    ] = None,
    unit: Annotated[
        str | None, Option(metavar="ms|s|m|h", help="The unit of plain numbers in the times.")
    ] = None,
    settings: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Use only these as settings.")
    ] = None,
    ignore: options.Ignore = None,
    timeout: Annotated[
        str | None, Option(metavar="DURATION", help="Runs that took this long were stopped.")
    ] = None,
    date: Annotated[str | None, Option(metavar="COLUMN", help="When each run was.")] = None,
    machines: Annotated[
        str | None, Option(metavar="COLUMN", help="The number of machines, for pricing.")
    ] = None,
    volume: Annotated[
        str | None, Option(metavar="COLUMN", help="The data volume, to which time is proportional.")
    ] = None,
    resources: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="The time spent on each resource.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Each run's program, to fit many at once.")
    ] = None,
    memory: Annotated[
        str | None, Option(metavar="COLUMN", help="Peak memory, in bytes or such as 3.1 MB.")
    ] = None,
    extend: Annotated[
        Path | None, Option(metavar="FIT", help="Add the table's runs to those of this fit.")
    ] = None,
    seed: options.Seed = None,
    draws: options.Draws = DRAWS,
    tune: options.Tune = TUNE,
    chains: options.Chains = CHAINS,
    form: options.Form = Format.table,
) -> None:
    """Fit a Gaussian process to a table of whole runs."""
    check_writable(output, inputs=table)
    fit = forerun.fit_runs(
        table,
        time,
        unit=unit,
        settings=options.names(settings) or None,
        ignore=options.names(ignore),
        timeout=timeout,
        date=date,
        machines=machines,
        volume=volume,
        resources=options.names(resources),
        by=by,
        memory=memory,
        extend=extend,
        seed=seed,
        draws=draws,
        tune=tune,
        chains=chains,
    )
    _save_and_summarise(fit, output, form)


@fit_app.command()
def spark(
    logs: Annotated[
        list[str],  # a Path would lose one slash of a URL's two
        Argument(metavar="LOG...", help="Event logs of one application, or a folder of them."),
    ],
    output: options.FitOutput,
    allow_mismatch: Annotated[
        bool, Option("--allow-mismatch", help="Keep the first log's stage graph if others differ.")
    ] = False,
    seed: options.Seed = None,
    draws: options.Draws = DRAWS,
    tune: options.Tune = TUNE,
    chains: options.Chains = CHAINS,
    form: options.Form = Format.table,
) -> None:
    """Fit the task times of a Spark application to its event logs."""
    check_writable(output, inputs=logs)
    fit = forerun.fit_spark(
        logs, allow_mismatch=allow_mismatch, seed=seed, draws=draws, tune=tune, chains=chains
    )
    _save_and_summarise(fit, output, form)


@fit_app.command()
def pipeline(
    traces: Annotated[
        list[Path], Argument(metavar="TRACE...", help="Nextflow traces of one pipeline.")
    ],
    output: options.FitOutput,
    machines: Annotated[
        str | None, Option(metavar="N,N,...", help="The number that each trace ran on.")
    ] = None,
    dag: Annotated[Path | None, Option(metavar="FILE", help="The DOT file of -with-dag.")] = None,
    cores: Annotated[int | None, Option(help="Those of one machine, if you know them.")] = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="That of one machine, such as 64GB.")
    ] = None,
    seed: options.Seed = None,
    draws: options.Draws = DRAWS,
    tune: options.Tune = TUNE,
    chains: options.Chains = CHAINS,
    form: options.Form = Format.table,
) -> None:
    """Fit the tasks of a Nextflow pipeline to its traces."""
    check_writable(output, inputs=[*traces, *filter(None, [dag])])
    fit = forerun.fit_pipeline(
        traces,
        None if machines is None else options.whole_numbers("machines", machines),
        dag=dag,
        cores=cores,
        memory=memory,
        seed=seed,
        draws=draws,
        tune=tune,
        chains=chains,
    )
    _save_and_summarise(fit, output, form)


@fit_app.command()
def credit(
    table: Annotated[Path, Argument(metavar="TABLE", help="One row for each person.")],
    output: options.FitOutput,
    band: options.Band = None,
    score: options.Score = None,
    cuts: options.Cuts = None,
    classes: options.ClassLabels = None,
    unordered: options.Unordered = False,
    adverse: options.Adverse = None,
    ignore: options.Ignore = None,
    group: options.Group = None,
    method: Annotated[
        str, Option(metavar="nuts|variational", help="Sample, or approximate quickly.")
    ] = "nuts",
    kernel: Annotated[
        str, Option(metavar="ard|isotropic", help="Learn which answers matter, or weigh all alike.")
    ] = "ard",
    seed: options.Seed = None,
    draws: options.Draws = DRAWS,
    tune: options.Tune = TUNE,
    chains: options.Chains = CHAINS,
    form: options.Form = Format.table,
) -> None:
    """Fit a credit outcome to people's answers."""
    check_writable(output, inputs=[table])
    fit = forerun.fit_credit(
        table,
        band=band,
        score=score,
        **options.outcome_classes(cuts, classes, unordered, adverse),
        ignore=options.names(ignore),
        group=group,
        method=method,
        kernel=kernel,
        seed=seed,
        draws=draws,
        tune=tune,
        chains=chains,
    )
    _save_and_summarise(fit, output, form)
    tell("The file holds every answer that it was trained on. Share it as you would the table.")


def _save_and_summarise(fit: "Fit", output: Path, form: Format) -> None:
    from forerun.inference.checks.check import Diagnosis

    fit.save(output)
    saved = f"Saved {output} (seed {fit.seed})."
    if form is not Format.table:
        tell(f"{saved} Quick checks: {fit.verdict}.")
        show_table(fit.summary(), form)
        return
    tell(saved)
    record, kind = fit._record, family(fit.family)
    command, *words = ["diagnose"] if fit.verdict == "FAIL" else kind.next_command(record)
    show_text(paragraph(" ".join(kind.findings(record))))
    show_text(paragraph(f"Quick checks: {fit.verdict}. {Diagnosis(record.checks).headline}"))
    show_text(f"Next: {shlex.join(['forerun', command, str(output), *words])}")


def diagnose(fit: options.FitFile, form: options.Form = Format.table) -> None:
    """Check whether a fit can be trusted. Exits with 3 if it fails."""
    loaded = forerun.load(fit)
    diagnosis = loaded.diagnose()
    if form is Format.json:
        checks = diagnosis.to_frame().to_dict("records")
        show_json({"verdict": diagnosis.verdict, "headline": diagnosis.headline, "checks": checks})
    elif form is Format.csv:
        show_table(diagnosis.to_frame(), form)
    else:
        show_text(str(diagnosis))
        if len(table := loaded.summary()):
            show_text("\nEach variable's worst R-hat and effective draws\n")
            r_hat = table["r_hat"].map("{:.3f}".format, na_action="ignore")
            show_table(table.assign(r_hat=r_hat), form, right=["r_hat"])
    if diagnosis.verdict == "FAIL":
        raise Exit(NOT_MET)


def report(
    fits: Annotated[list[Path], Argument(metavar="FIT...", help="Files that `forerun fit` wrote.")],
    output: Annotated[Path, Option("--output", "-o", metavar="HTML", help="The page to write.")],
    against: Annotated[
        Path | None,
        Option(metavar="TABLE", help="Measured jobs, or people with outcomes, to test on."),
    ] = None,
    time: Annotated[
        str | None,
        Option(metavar="COLUMN", help="That table's times: seconds, or as in a fit of runs."),
    ] = None,
    unit: Annotated[
        str | None, Option(metavar="ms|s|m|h", help="The unit of that column's plain numbers.")
    ] = None,
    no_sum: options.NoSum = False,
    seed: options.Seed = None,
) -> None:
    """Write one HTML page with a fit's verdict, findings and figures. Several are compared."""
    forerun.report(
        fits, output, against, time=time, unit=unit, seed=seed, **options.family_options(no_sum)
    )
    tell(f"Saved {output}.")
