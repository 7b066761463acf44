"""`forerun plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import forerun
from forerun.cli import options
from forerun.cli.output import NOT_MET, Format, as_settings, show_table, show_text
from forerun.data.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

CHANCES = ("p_on_time", "p_in_budget", "p_best")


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
    startup: options.Startup = "0",
    deadline: options.Deadline = None,
    confidence: options.Confidence = 0.95,
    budget: options.Budget = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="Task fits: the memory of a slot, such as 2GB.")
    ] = None,
    discount: Annotated[
        float | None, Option(help="Interruptible machines: the share off the price, such as 0.7.")
    ] = None,
    interruption_rate: Annotated[
        float | None, Option(help="With --discount: losses of each machine in an hour.")
    ] = None,
    price_history: Annotated[
        Path | None, Option(metavar="TABLE", help="Interruptible machines: times and prices.")
    ] = None,
    bid: Annotated[
        float | None, Option(help="With --price-history: machines are lost above this price.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the plans as an HTML page.")
    ] = None,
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
    conclude(plans, form)


def conclude(plans: "pd.DataFrame", form: Format) -> None:
    """Show the plans, and end with the status that says whether any qualifies."""
    show_plans(plans, form)
    if "meets" in plans and not plans["meets"].iloc[0]:
        raise Exit(NOT_MET)


def show_plans(plans: "pd.DataFrame", form: Format) -> None:
    """For people, the settings that all plans share stand once, above the table."""
    if form is not Format.table:
        show_table(plans, form)
        return
    from forerun.data.tasks.jobs import without_chunks

    plans, chunks = without_chunks(plans)
    settings = plans.iloc[:, : list(plans).index("mean")]
    shared = [name for name in settings if len(plans) > 1 and settings[name].nunique(False) == 1]
    if shared:
        show_text(f"All with {as_settings(plans[shared].to_dict('records')[0])}\n")
    needless = [*shared, *["outside"] * bool((plans["outside"] == "").all())]
    needless += ["meets"] * bool("meets" in plans and plans["meets"].all())
    chances = {name: plans[name].map("{:.1%}".format) for name in CHANCES if name in plans}
    shown = plans.assign(**chances).drop(columns=needless)
    show_table(shown, form, rounded=list(plans.columns)[len(settings.columns) :], right=CHANCES)
    if chunks:
        show_text("\n" + "\n".join(chunks))
