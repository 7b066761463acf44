"""Several fits side by side, ranked by LOO where they are of the same data."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from forerun.inference.checks.comparison import compare, obstacle
from forerun.reports import style
from forerun.reports.page import Chart, Section, Table, about
from forerun.reports.reviewed import Reviewed
from forerun.reports.words import fixed

# A gap in elpd means little when it is under this, or under two of its standard errors.
SMALLEST_GAP = 4


def comparison(fits: Sequence[Reviewed]) -> list[Section]:
    """An overview, and a ranking for each set of data that several fits share."""
    sharing: dict[str, dict[str, str]] = defaultdict(dict)  # each fit's machine type for the data
    for fit in fits:
        for model in fit.record.traces:
            sharing[fit.contents[model].fingerprint][fit.name] = model

    records, text = {fit.name: fit.record for fit in fits}, []
    rankings: list[Section] = []
    if any(len(models) < len(fits) for models in sharing.values()):
        text.append(
            "These fits are not all of the same data. LOO scores how well a fit predicts its own "
            "observations, so it cannot compare fits whose observations differ."
        )
    for models in (models for models in sharing.values() if len(models) > 1):
        traces = {name: records[name].traces[model] for name, model in models.items()}
        subject = ", ".join(filter(None, dict.fromkeys(models.values())))
        if why := obstacle(traces):
            text.append(about(subject, f"LOO cannot compare {', '.join(traces)}, because {why}."))
        else:
            rankings.append(_ranking(compare(traces), len(rankings)).about(subject))
    return [Section("The fits side by side", text, tables=[_overview(fits)]), *rankings]


def _overview(fits: Sequence[Reviewed]) -> Table:
    header, rows = ["Fit", "Data", "Verdict"], []
    for fit in fits:
        rows.append([fit.name, ", ".join(fit.record.sources), str(fit.diagnosis.verdict)])
        if found := fit.accuracy:
            rows[-1] += [f"{found.mean_error:.1%}", f"{found.held} of {len(found.jobs)}"]
    if fits[0].accuracy:
        header += ["Mean error", "Intervals held"]
    return Table("Overview", header, rows, words=(0, 1))


def _ranking(scores: pd.DataFrame, earlier: int) -> Section:
    best, gap = scores.index[0], scores["elpd_diff"].abs()
    close = scores.index[(gap < SMALLEST_GAP) | (gap < 2 * scores["dse"])]
    found = f"{best} predicts left-out observations best, by more than chance would explain."
    if len(close) > 1:
        found = f"LOO cannot tell {' and '.join(close)} apart: the gap between them is too small."
    text = f"{found} The scores are over the same {scores['observations'].iloc[0]:,} observations."
    if scores["unreliable"].any():
        text += " Some have a high Pareto k, so take the ranking as rough."
    columns = {"elpd": "elpd", "se": "SE", "elpd_diff": "Gap", "dse": "SE of gap", "p": "p_loo"}
    rows = [
        [
            f"{place}. {name}",
            *(fixed(score[column], "z.1f") for column in columns),
            f"{score['weight']:z.2f}",
            str(score["unreliable"]),
        ]
        for place, (name, score) in enumerate(scores.iterrows(), start=1)
    ]
    table = Table(
        "Scores",
        ["Fit", *columns.values(), "Weight", "High k"],
        rows,
        note="elpd is the expected log predictive density: higher is better. p_loo is the "
        "effective number of parameters, and the weights are for stacking the fits.",
    )
    name = f"loo_{earlier + 1}" if earlier else "loo"
    return Section("Comparison by LOO", [text], [_gaps(name, scores, found)], tables=[table])


def _gaps(name: str, scores: pd.DataFrame, found: str) -> Chart:
    figure, axes = style.canvas("Gap to the best fit (elpd)", "", 1.1 + 0.4 * len(scores))
    places = range(len(scores))
    axes.axvline(0, color=style.GREY, linewidth=0.8, linestyle="--")
    axes.errorbar(-scores["elpd_diff"].abs(), places, xerr=2 * scores["dse"], fmt="o")
    ends = [fit if len(fit) <= 20 else f"…{fit[-19:]}" for fit in scores.index]
    axes.set_yticks(places, [f"{place + 1}. {ends[place]}" for place in places])
    axes.set_ylim(len(scores) - 0.5, -0.5)
    return Chart(
        name,
        "How far each fit trails the best",
        figure,
        caption="Bars reach two standard errors each way. A fit whose bar crosses the dashed line "
        "may be as good as the best.",
        alt=f"Each fit's gap in leave-one-out score to the best. {found}",
    )
