"""The page of a history folder: where the money went, what changed, and each job's detail."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib import dates
from matplotlib.axes import Axes

from forerun.data.files import Location
from forerun.data.prices import HOUR
from forerun.data.spark.history import Run
from forerun.inference.history.clusters import RECENT, is_same_cluster, usual_cluster
from forerun.inference.history.jobs import Job, date_of, moment_of
from forerun.inference.history.savings import CONFIDENCE, MARGIN
from forerun.inference.history.survey import Finding
from forerun.reports import style
from forerun.reports.page import Chart, Page, ReportTable, Section, Summary, write_page
from forerun.reports.style import byte_size, counted, duration, number

TOP_BARS, TOP_LAYERS = 12, 5
MAX_DAYS = 92  # beyond which spending is drawn by the month
MAX_CHARTED = 60  # jobs, so that the page stays light
FIRST_JOB_SECTION = 3


@dataclass(frozen=True)
class _Bill:
    """Turns machine seconds into money, or into machine-hours if there is no price."""

    price: float | None

    @property
    def unit(self) -> str:
        return "machine-hours" if self.price is None else "cost"

    def amount(self, seconds: float) -> float:
        return seconds / HOUR * (1 if self.price is None else self.price)

    def cell(self, seconds: float) -> str:
        amount = self.amount(seconds)
        return f"{amount:,.2f}" if amount >= 0.1 else number(amount, 2)

    def words(self, seconds: float) -> str:
        return self.cell(seconds) + (" machine-hours" if self.price is None else "")


def write_report(
    folder: str,
    findings: Sequence[Finding],
    skipped: Mapping[str, str],
    price: float | None,
    path: Location,
) -> None:
    bill = _Bill(price)
    with style.house_style():
        sections = [_overview(findings, bill), _changes(findings, bill)]
        sections += [_detail(f, bill, place < MAX_CHARTED) for place, f in enumerate(findings)]
    if skipped:
        table = ReportTable("Logs", ["Log", "Why"], list(skipped.items()), words=(0, 1))
        sections.append(Section("Left out", ["These are in no figure above."], tables=[table]))
    title = "Where the money went" if price is not None else "Where the machine time went"
    write_page(Page(title, [_summary(folder, findings, len(skipped), bill)], sections), path)


def _summary(folder: str, findings: Sequence[Finding], skipped: int, bill: _Bill) -> Summary:
    jobs = [finding.job for finding in findings]
    runs = sorted((run for job in jobs for run in job.runs), key=moment_of)
    total, largest = _total(findings), max(jobs, key=lambda job: job.machine_seconds)
    lines = [
        f"From {date_of(runs[0])} to {date_of(runs[-1])}, {counted(len(runs), 'run')} of "
        f"{counted(len(jobs), 'job')} cost {bill.words(total)}. The largest share, "
        f"{largest.machine_seconds / total:.0%}, went to “{largest.name}”."
    ]
    if savers := [finding for finding in findings if finding.best]:
        saved = sum(finding.saved_seconds for finding in savers)
        lines.append(
            f"Resizing {counted(len(savers), 'job')} would have saved {bill.words(saved)}, or "
            f"{saved / total:.0%} of this bill, with no loss of time. Start with "
            f"“{savers[0].job.name}”: {_advice(savers[0], bill)}"
        )
    else:
        lines.append("No job is known to be cheaper on another cluster without taking longer.")
    if dearer := [job for job in jobs if _added(job) > 0]:
        worst = max(dearer, key=_added)
        lines.append(
            f"Changes in {counted(len(dearer), 'job')} added {bill.words(sum(map(_added, dearer)))}"
            f". The largest was in “{worst.name}”: {'; '.join(worst.changes)}."
        )
    if lost := [run.summary.machine_seconds for job in jobs for run in job.outcomes]:
        lines.append(
            f"{counted(len(lost), 'run')} failed or ended early, and cost {bill.words(sum(lost))}."
        )
    priced = "" if bill.price is None else f", at {bill.price:g} an hour"
    notes = [
        f"The logs are those in {folder}, and dates are in UTC. Each executor and the driver "
        f"counts as one machine{priced}. Storage, the network and machines that stood idle between "
        "runs are not in the logs.",
        f"“No loss of time” means a chance of at least {CONFIDENCE:.0%} that a run takes no more "
        f"than {MARGIN:.0%} longer than it would on today's cluster.",
    ]
    left_out = [f"The totals leave out {counted(skipped, 'file')}, listed under “Left out”."]
    return Summary(lines, warnings=left_out if skipped else [], notes=notes)


def _total(findings: Sequence[Finding]) -> float:
    return max(sum(finding.job.machine_seconds for finding in findings), 1e-9)


def _added(job: Job) -> float:
    """The machine seconds beyond what the usual runs would have taken at the job's first level."""
    if not job.changes:
        return 0.0
    usual = [run.summary.machine_seconds for level in job.levels for run in level]
    first = job.levels[0]
    if job.series.trend and not job.series.steps:
        first = first[:3]
    cluster = usual_cluster(first[:RECENT])
    baseline = [run.summary.machine_seconds for run in first if is_same_cluster(run, cluster)]
    return sum(usual) - len(usual) * sum(baseline) / len(baseline)


def _advice(finding: Finding, bill: _Bill) -> str:
    today = round(finding.job.typical("executors")) if finding.job.current else 0
    if finding.best:
        return (
            f"{counted(finding.best.executors, 'executor')} instead of {today:,} would cut its "
            f"cost by {finding.saving_share:.0%}, which is {bill.words(finding.saved_seconds)} "
            f"over {counted(len(finding.job.current), 'run')} like today's."
        )
    if finding.assessment.options:
        return f"No number of executors is known to be both cheaper than {today:,} and as fast."
    return f"No saving is given. {finding.assessment.problem}"


def _overview(findings: Sequence[Finding], bill: _Bill) -> Section:
    rows, total = [], _total(findings)
    for finding in findings:
        job = finding.job
        executors = number(job.typical("executors"), 6)
        rows.append(
            [
                job.name,
                f"{len(job.runs):,}",
                duration(job.typical("seconds")),
                bill.cell(job.typical("machine_seconds")),
                bill.cell(job.machine_seconds),
                f"{job.machine_seconds / total:.0%}",
                f"{executors} → {finding.best.executors:,}" if finding.best else executors,
                bill.cell(finding.saved_seconds),
                job.changes[-1].partition(", with")[0] if job.changes else "",
                str(len(job.unusual) or ""),
            ]
        )
    header = ["Job", "Runs", "Typical time", f"Typical {bill.unit}", f"Total {bill.unit}", "Share"]
    table = ReportTable(
        "Jobs, with the largest saving first",
        [*header, "Executors", "Saving", "Change", "Unusual runs"],
        rows,
        links=range(FIRST_JOB_SECTION, FIRST_JOB_SECTION + len(rows)),
    )
    by_cost = sorted(findings, key=lambda finding: -finding.job.machine_seconds)
    return Section(
        "The bill", charts=[_bars(by_cost, bill), _spending(by_cost, bill)], tables=[table]
    )


def _bars(by_cost: Sequence[Finding], bill: _Bill) -> Chart:
    shown = by_cost[:TOP_BARS]
    figure, axes = style.canvas(f"total {bill.unit}", "")
    totals = [bill.amount(finding.job.machine_seconds) for finding in shown]
    saved = [bill.amount(finding.saved_seconds) if finding.best else 0 for finding in shown]
    places, kept = range(len(shown)), [a - b for a, b in zip(totals, saved, strict=True)]
    axes.barh(places, totals, color=style.BLUE, label="spent")
    axes.barh(places, saved, left=kept, color=style.ORANGE, label="of which avoidable")
    axes.set_yticks(places, [style.shortened(finding.job.name) for finding in shown])
    axes.invert_yaxis()
    axes.use_sticky_edges = False
    axes.set_xlim(left=0)
    style.legend(axes)
    caption = "The jobs that cost most, with the part that another number of executors would save."
    return Chart("jobs", "By job", figure, caption, "A bar for the cost of each job.")


def _spending(by_cost: Sequence[Finding], bill: _Bill) -> Chart:
    moments = [moment_of(run) for finding in by_cost for run in finding.job.runs]
    monthly = (max(moments) - min(moments)).days > MAX_DAYS
    period = "month" if monthly else "day"
    figure, axes = style.canvas("", f"{bill.unit} a {period}")
    layers = [(style.shortened(f.job.name, 18), list(f.job.runs)) for f in by_cost[:TOP_LAYERS]]
    if rest := [run for finding in by_cost[TOP_LAYERS:] for run in finding.job.runs]:
        layers.append(("all others", rest))
    colours = [style.BLUE, style.SKY, style.GREEN, style.PINK, style.RED, style.PALE]
    heights, bars = dict[float, float](), []
    for (_, runs), colour in zip(layers, colours, strict=False):
        spent: dict[float, float] = {}
        for run in runs:
            day = moment_of(run).date()
            at = float(dates.date2num(day.replace(day=1) if monthly else day))
            spent[at] = spent.get(at, 0) + bill.amount(run.summary.machine_seconds)
        bottom = [heights.get(at, 0) for at in spent]
        width = 25 if monthly else 0.85
        bars.append(axes.bar(list(spent), list(spent.values()), width, bottom, color=colour))
        heights |= {at: heights.get(at, 0) + amount for at, amount in spent.items()}
    _date_axis(axes)
    figure.legend(
        [bar[0] for bar in bars], [name for name, _ in layers], loc="outside upper center", ncols=3
    )
    caption = f"Each run counts towards the {period} when it started."
    return Chart("spending", f"By {period}", figure, caption, f"Stacked bars for each {period}.")


def _date_axis(axes: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=6)
    axes.xaxis.set_major_locator(locator)
    formats = ["%Y", "%b %Y", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
    zero_formats = ["", "%b %Y", "%d %b", "%d %b", "%H:%M", "%H:%M"]
    axes.xaxis.set_major_formatter(
        dates.ConciseDateFormatter(
            locator, formats=formats, zero_formats=zero_formats, show_offset=False
        )
    )


def _changes(findings: Sequence[Finding], bill: _Bill) -> Section:
    numbered = [(n, finding.job) for n, finding in enumerate(findings, FIRST_JOB_SECTION)]
    changed = sorted((pair for pair in numbered if pair[1].changes), key=lambda p: -_added(p[1]))
    unusual = [(n, job, run) for n, job in numbered for run in job.unusual]
    unusual.sort(key=lambda found: -found[2].summary.started)
    tables = [
        ReportTable(
            "Steps, trends and changes of cluster",
            ["Job", "Change", f"Added {bill.unit}"],
            [
                [job.name, "; ".join(job.changes), style.fixed(bill.amount(_added(job)), "+,.2f")]
                for _, job in changed
            ],
            words=(0, 1),
            note="The last column compares the runs with as many like the job's first ones.",
            links=[n for n, _ in changed],
        ),
        ReportTable(
            "Unusual runs, with the latest first",
            ["Job", "Date", "What happened", bill.unit.capitalize(), "Log"],
            [
                [
                    job.name,
                    date_of(run),
                    job.unusual[run],
                    bill.cell(run.summary.machine_seconds),
                    run.log.name,
                ]
                for _, job, run in unusual
            ],
            words=(0, 2, 4),
            folded=len(unusual) > TOP_BARS,
            links=[n for n, _, _ in unusual],
        ),
    ]
    text = [] if changed or unusual else ["No job has a step, a trend or an unusual run."]
    return Section("What changed", text, tables=[table for table in tables if table.rows])


def _detail(finding: Finding, bill: _Bill, charted: bool) -> Section:
    job, text = finding.job, []
    if job.current:
        slot_seconds = job.typical("executors") * job.typical("cores") * job.typical("seconds")
        text.append(
            f"A typical run takes {duration(job.typical('seconds'))} and costs "
            f"{bill.words(job.typical('machine_seconds'))}. Its tasks fill "
            f"{min(job.typical('work') / max(slot_seconds, 1e-9), 1):.0%} of the time of its cores."
        )
    text.append(_advice(finding, bill))
    if job.changes:
        text.append(f"What changed: {'; '.join(job.changes)}.")
    charts = []
    if charted and len(job.runs) > 1:
        charts = [_times(job), *([_sizes(finding)] if finding.assessment.options else [])]
    fitted = ""
    if finding.assessment.verdict:
        names = ", ".join(run.log.name for run in job.runs_to_fit)
        fitted = f"The fit is of {names}, and its checks gave {finding.assessment.verdict}."
    runs = ReportTable(
        f"Its {counted(len(job.runs), 'run')}",
        ["Log", "Started", "Time", "Executors", "Input", bill.unit.capitalize(), "Unusual"],
        [_run_row(job, run, bill) for run in reversed(job.runs)],
        words=(0, 6),
        note=fitted,
        folded=True,
    )
    return Section(job.name, [" ".join(text)], charts, tables=[runs])


def _run_row(job: Job, run: Run, bill: _Bill) -> list[str]:
    summary = run.summary
    return [
        run.log.name,
        f"{moment_of(run):%Y-%m-%d %H:%M}",
        duration(summary.seconds),
        f"{summary.executors:,}",
        byte_size(summary.input_bytes),
        bill.cell(summary.machine_seconds),
        job.unusual.get(run, ""),
    ]


def _times(job: Job) -> Chart:
    unit, size = ("minutes", 60) if job.typical("seconds") >= 120 else ("seconds", 1)
    figure, axes = style.canvas("", unit, 2.4)
    days = {run: dates.date2num(moment_of(run)) for run in job.runs}
    axes.plot([days[run] for run in job.whole], job.series.expected / size, color=style.GREY)
    for label, colour, marker, runs in [
        ("usual", style.BLUE, "o", [run for run in job.whole if run not in job.unusual]),
        ("unusual", style.ORANGE, "D", [run for run in job.whole if run in job.unusual]),
        ("failed or cut short", style.RED, "X", list(job.outcomes)),
    ]:
        if runs:
            times = [run.summary.seconds / size for run in runs]
            axes.plot([days[run] for run in runs], times, marker, color=colour, label=label)
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    _date_axis(axes)
    style.legend(axes)
    caption = "The line is the job's usual time."
    return Chart(f"{job.name}: runs", "Each run", figure, caption, "Run times by date.")


def _sizes(finding: Finding) -> Chart:
    options = finding.assessment.options
    figure, axes = style.canvas("executors", "% of today's", 2.4)
    sizes = [option.executors for option in options]
    axes.plot(sizes, [100 * option.time for option in options], color=style.BLUE, label="time")
    axes.plot(sizes, [100 * option.cost for option in options], color=style.ORANGE, label="cost")
    axes.plot(finding.job.typical("executors"), 100, "o", color=style.INK, label="today")
    if best := finding.best:
        axes.plot(best.executors, 100 * best.cost, "D", color=style.GREEN, label="best")
    axes.set_ylim(0, min(250, math.ceil(axes.get_ylim()[1]) + 10))
    style.whole_numbers(axes, "x")
    style.legend(axes, 4)
    caption = "The forecast mean time and cost with another number of executors."
    alt = "Time and cost against executors."
    return Chart(f"{finding.job.name}: sizes", "On another cluster", figure, caption, alt)
