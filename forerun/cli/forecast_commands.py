"""The commands that forecast from a fit: `predict`, `plan`, `workflow`, `next`, `recommend`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import forerun
from forerun.cli import options
from forerun.cli.output import NOT_MET, Format, as_settings, show_table, show_text, tell
from forerun.data.errors import InputError
from forerun.inference.seeds import check_whole

if TYPE_CHECKING:
    import pandas as pd

FORECAST = ("mean", "median", "lower", "upper")
CHANCES = ("p_on_time", "p_in_budget", "p_best", "p_fail")


def predict(
    fit: options.FitFile,
    words: options.Words = None,
    at: Annotated[
        Path | None, Option(metavar="TABLE", help="A table with one job or person a row.")
    ] = None,
    level: options.Level = 0.9,
    no_sum: options.NoSum = False,
    labels: Annotated[
        str | None,
        Option(
            metavar="largest|population",
            help="Credit fits: label by largest probability, or match the adverse class's share.",
        ),
    ] = None,
    reasons: Annotated[
        int | None,
        Option(metavar="N", help="Credit fits: the N answers that most raised each person's risk."),
    ] = None,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Forecast a job's seconds, or a person's credit outcome."""
    settings = options.settings_or_table(words, at, "--at")
    loaded = forerun.load(fit)
    result = loaded.predict(
        settings, level, seed=seed, **options.family_options(no_sum, labels=labels, reasons=reasons)
    )
    estimates = r"^(p_.+|rise_\d+)$" if loaded.family == "credit" else "^p_fail$"
    show_table(result, form, rounded=(*FORECAST, *result.filter(regex=estimates)))


def plan(
    given: Annotated[
        list[str],
        Argument(
            metavar="FIT... [NAME=VALUES]...",
            help="Fit files, then the settings to search, such as machines=2..16 slots=1,2.",
        ),
    ],
    among: options.Among = None,
    price: options.Price = None,
    prices: options.Prices = None,
    increment: options.Increment = "0",
    minimum: options.Minimum = "0",
    startup: options.Startup = "0",
    deadline: options.Deadline = None,
    confidence: options.Confidence = 0.95,
    budget: options.Budget = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="The memory of a slot or a run, such as 2GB.")
    ] = None,
    discount: options.Discount = None,
    interruption_rate: options.InterruptionRate = None,
    price_history: options.PriceHistory = None,
    bid: options.Bid = None,
    report: options.PlanReport = None,
    top: options.Top = 10,
    level: options.Level = 0.9,
    no_sum: options.NoSum = False,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Find the fastest plan, or the cheapest on time.

    Exits with 3 if no plan meets the deadline or the budget.
    """
    fits = [word for word in given if "=" not in word or Path(word).is_file()]
    if not fits:
        raise InputError("Name a fit file, as in: forerun plan fit.nc machines=2..16")
    plans = forerun.plan(
        fits,
        options.settings_or_table([word for word in given if word not in fits], among, "--among"),
        price=price,
        prices=prices,
        increment=increment,
        minimum=minimum,
        startup=startup,
        deadline=deadline,
        confidence=confidence,
        budget=budget,
        memory=memory,
        discount=discount,
        interruption_rate=interruption_rate,
        price_history=price_history,
        bid=bid,
        report=report,
        top=top,
        level=level,
        seed=seed,
        **options.family_options(no_sum),
    )
    _show_and_exit(plans, form)


def workflow(
    file: Annotated[Path, Argument(metavar="FILE", help="A TOML file of steps.")],
    price: options.Price = None,
    prices: options.Prices = None,
    increment: options.Increment = "0",
    minimum: options.Minimum = "0",
    startup: options.Startup = "0",
    deadline: options.Deadline = None,
    confidence: options.Confidence = 0.95,
    budget: options.Budget = None,
    discount: options.Discount = None,
    interruption_rate: options.InterruptionRate = None,
    price_history: options.PriceHistory = None,
    bid: options.Bid = None,
    report: options.PlanReport = None,
    top: options.Top = 10,
    level: options.Level = 0.9,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Plan several steps that depend on each other. Exits with 3 if no plan qualifies."""
    plans = forerun.plan_workflow(
        file,
        price=price,
        prices=prices,
        increment=increment,
        minimum=minimum,
        startup=startup,
        deadline=deadline,
        confidence=confidence,
        budget=budget,
        discount=discount,
        interruption_rate=interruption_rate,
        price_history=price_history,
        bid=bid,
        report=report,
        top=top,
        level=level,
        seed=seed,
    )
    _show_and_exit(plans, form)


def next_run(
    fit: options.FitFile,
    words: options.Words = None,
    among: options.Among = None,
    goal: options.Goal = "accuracy",
    deadline: options.Deadline = None,
    batch: Annotated[
        int, Option(help="Choose this many that go well together, and put them first.")
    ] = 1,
    top: options.Top = 10,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Rank the runs to try next by what they would teach."""
    candidates = options.settings_or_table(words, among, "--among")
    check_whole("top", top, 0, 10**9)
    ranked = forerun.load(fit).suggest(candidates, goal, deadline=deadline, batch=batch, seed=seed)
    show_table(
        ranked[: max(top, batch) if top else None], form, rounded=[*FORECAST, "p_fail", "score"]
    )


def recommend(
    fit: options.FitFile,
    words: options.Words = None,
    at: Annotated[Path | None, Option(metavar="TABLE", help="A table with one job a row.")] = None,
    risk: Annotated[
        float, Option(help="The chance that you accept of being killed or, for Spark, late.")
    ] = 0.01,
    system: Annotated[
        str | None,
        Option("--for", metavar="sbatch|nextflow|spark", help="Print lines to paste into this."),
    ] = None,
    price: options.Price = None,
    prices: options.Prices = None,
    increment: options.Increment = "0",
    minimum: options.Minimum = "0",
    startup: options.Startup = "0",
    deadline: options.Deadline = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    form: options.Form = Format.table,
) -> None:
    """Say what time limit and memory to request, or which cluster to give Spark.

    Prices, --deadline and --budget are for a Spark fit. Exits with 3 if no plan qualifies.
    """
    from forerun.reports.requests import nextflow_config, saving_in_words, sbatch_lines
    from forerun.reports.spark_submit import advice_in_words, spark_submit_lines

    writers = {
        "sbatch": ("runs", sbatch_lines),
        "nextflow": ("pipeline", nextflow_config),
        "spark": ("spark", spark_submit_lines),
    }
    if system is not None and system not in writers:
        raise InputError(f"--for: found {system!r}, expected {' or '.join(writers)}.")
    if system and form is not Format.table:
        raise InputError("Give either --for or --format.")
    loaded = forerun.load(fit)
    if system and loaded.family != writers[system][0]:
        raise InputError(
            f"--for {system} takes a {writers[system][0]} fit, not a {loaded.family} fit."
        )
    settings = options.settings_or_table(words, at, "--at") if words or at else None
    given = options.family_options(
        no_sum=False,
        price=price,
        prices=prices,
        increment=None if increment == "0" else increment,
        minimum=None if minimum == "0" else minimum,
        startup=None if startup == "0" else startup,
        deadline=deadline,
        budget=budget,
    )
    requests = loaded.recommend(settings, risk, seed=seed, **given)
    if system:
        show_text(writers[system][1](requests))
    elif loaded.family == "spark":
        shown = requests.drop(columns="flags") if form is Format.table else requests
        show_table(shown, form, rounded=list(shown.loc[:, "mean":].columns))
        tell(" ".join(advice_in_words(requests)))
    else:
        show_table(requests, form, rounded=["seconds", "memory_bytes"])
        if loaded.family == "pipeline":
            tell(" ".join(saving_in_words(requests)))
    if loaded.family == "spark" and not requests["meets"].iloc[-1]:
        raise Exit(NOT_MET)


def _show_and_exit(plans: "pd.DataFrame", form: Format) -> None:
    """Show the plans, and end with the status that says whether any qualifies."""
    show_plans(plans, form)
    if "meets" in plans and not plans["meets"].iloc[0]:
        raise Exit(NOT_MET)


def show_plans(plans: "pd.DataFrame", form: Format) -> None:
    """Print plans. As a table, the settings that they all share are given once, above it."""
    if form is not Format.table:
        show_table(plans, form)
        return
    from forerun.data.tasks.jobs import without_chunks

    plans, chunks = without_chunks(plans)
    settings = plans.iloc[:, : list(plans).index("mean")]
    shared = [name for name in settings if len(plans) > 1 and settings[name].nunique(False) == 1]
    shared = [name for name in shared if name not in CHANCES]
    if shared:
        show_text(f"All with {as_settings(plans[shared].to_dict('records')[0])}\n")
    hidden = list(shared)
    if (plans["outside"] == "").all():
        hidden.append("outside")
    if "meets" in plans and plans["meets"].all():
        hidden.append("meets")
    chances = {name: plans[name].map("{:.1%}".format) for name in CHANCES if name in plans}
    shown = plans.assign(**chances).drop(columns=hidden)
    show_table(shown, form, rounded=list(plans.columns)[len(settings.columns) :], right=CHANCES)
    if chunks:
        show_text("\n" + "\n".join(chunks))
