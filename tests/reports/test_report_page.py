"""What the page says, for ordinary fits and for awkward ones."""

import base64
import html
import re
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import forerun
from forerun.inference.checks.check import Check, Diagnosis, Status
from forerun.inference.sampling.convergence import convergence
from forerun.reporting import page as build_page
from forerun.reports import style
from forerun.reports.page import Chart, Page, ReportTable, Section, Summary, render, write_page
from forerun.reports.sampler import sampler_section

pytestmark = pytest.mark.filterwarnings("ignore::forerun.ForerunWarning")
AWKWARD = "<script>$\\frac{a$ & 列\x01"


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def one_chart(figure):
    return Section("section", charts=[Chart("chart", "title", figure, "caption", "alt")])


def test_it_opens_with_the_verdict_and_the_accuracy(report_file, task_fit, measured_jobs):
    jobs = task_fit.predict(measured_jobs, sum_stage=False)
    error = (jobs["median"] / jobs["took"] - 1).abs().mean()
    held = jobs["took"].between(jobs["lower"], jobs["upper"]).sum()
    opening = text_of(re.search("<header>.*</header>", report_file.read_text(), re.S)[0])
    assert re.search("(PASS|REVIEW) This fit", opening)
    assert f"{error:.1%} off on average, and their 90% intervals held {held} of 5" in opening
    assert "On 8 machines with 2 slots each, a typical task takes" in opening


def test_it_says_where_it_came_from_and_stays_small(report_file):
    markup = report_file.read_text()
    for words in ["28 runs", "seed 1", "chains 4", "pymc", "sum_stage False", "PSIS-LOO"]:
        assert words in text_of(markup)
    assert "<i>" not in markup
    assert "<i>$jobs$ & " in text_of(markup)
    assert len(re.findall('<img alt="[^"]{40,}"', markup)) == markup.count("<figcaption>") == 18
    assert report_file.stat().st_size < 5e6


def test_the_same_fit_gives_the_same_page_whatever_the_users_style(report_file, task_fit, tmp_path):
    (jobs,) = report_file.parent.glob("*.csv")
    with mpl.rc_context({"font.size": 30, "axes.facecolor": "black", "svg.fonttype": "path"}):
        before = dict(mpl.rcParams.copy()), plt.get_fignums()
        task_fit.report(tmp_path / "again.html", jobs, time="took", sum_stage=False)
        assert (dict(mpl.rcParams.copy()), plt.get_fignums()) == before
    assert (tmp_path / "again.html").read_bytes() == report_file.read_bytes()


def test_thin_traces_and_tiny_fits_report_for_each_machine_type(quick_fit, cluster, tmp_path):
    design = cluster.design(2).assign(rows=256, inner=256, cols=256, slots=1)
    traces = {
        "lone": cluster.trace(design.assign(machines=1), seed=1),
        AWKWARD[:12]: cluster.trace(design.assign(machines=[200, 300], replication=1), seed=1),
    }
    trace = pd.concat(own.assign(machine_type=name) for name, own in traces.items())
    trace["run"] += 2 * (trace["machine_type"] == "lone")
    page = build_page({"fit": quick_fit(trace, chains=1, draws=20, tune=20)._record}, None)
    assert all(figure.axes[-1].get_xlabel() for figure in page.figures().values())
    for name in traces:
        assert {f"{name}: write_spline", f"{name}: trace"} <= set(page.figures())
    markup = render(page)
    opening = text_of(markup.partition("</header>")[0])
    assert "FAIL Do not rely on this fit" in opening
    assert "What to do: Fit again" in opening
    assert "lone: Every read in the trace is local" in opening
    assert "does not apply to a single one" in markup
    assert "<script>" not in markup
    assert not re.search(r"\b(nan|inf)\b", text_of(markup))


def test_a_fit_without_chains_says_what_does_not_apply(task_fit):
    bare = xr.DataTree.from_dict({"posterior": task_fit.trace["posterior"].to_dataset()})
    section = sampler_section(bare, ["miss"], None)
    assert not section.charts
    assert "do not apply" in section.text[0]
    assert "R-hat" not in section.tables[0].header


@pytest.mark.parametrize("draws", [1, 12])
def test_stuck_and_diverging_chains_can_be_shown(task_fit, draws):
    posterior = task_fit.trace["posterior"].to_dataset()[["miss"]].isel(draw=[0] * draws)
    stats = task_fit.trace["sample_stats"].to_dataset().isel(draw=[0] * draws)
    stats["diverging"] = stats["diverging"] | True
    groups = {"posterior": posterior, "sample_stats": stats}
    trace = xr.DataTree.from_dict(
        {k: v.assign_coords(draw=range(draws)) for k, v in groups.items()}
    )
    section = sampler_section(trace, [], convergence(trace["posterior"].to_dataset()))
    assert [chart.name for chart in section.charts] == ["trace", "rank"] * (draws > 1)
    assert ("no changing energy" if draws > 1 else "too few") in render(Page("", [], [section]))


def test_the_users_words_stay_text():
    with style.house_style():
        figure, _ = style.canvas(AWKWARD, "y")
    check = Check(AWKWARD, Status.FAIL, 1.0, AWKWARD, AWKWARD, AWKWARD)
    section = replace(
        one_chart(figure), subject=AWKWARD, tables=[ReportTable(AWKWARD, [AWKWARD], [[AWKWARD]])]
    )
    markup = render(Page(AWKWARD, [Summary([AWKWARD], Diagnosis((check,)))], [section]))
    assert "<script>" not in markup
    drawing = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]*)', markup)[1]))
    assert AWKWARD[:-1] in "".join(drawing.itertext())


def test_a_figure_that_cannot_be_drawn_is_an_error(tmp_path):
    figure, axes = style.canvas("x", "y")
    axes.plot([1, 2])[0].set_xdata(np.arange(3))
    with pytest.raises(ValueError, match="shape"):
        write_page(Page("title", [], [one_chart(figure)]), tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


def test_bad_input_is_named(cli, task_fit_file, measured_jobs, tmp_path):
    jobs, page = tmp_path / "jobs.csv", tmp_path / "report.html"
    measured_jobs.assign(took=0).to_csv(jobs, index=False)
    for arguments, words in [
        (["--against", jobs, "-o", page], "missing column 'seconds'"),
        (["--against", jobs, "--time=took", "-o", page], "line 2, column 'took': found '0'"),
        (["--against", jobs, "-o", jobs], "is also an input"),
        (["-o", task_fit_file], "is also an input"),
    ]:
        outcome = cli("report", task_fit_file, *arguments)
        assert outcome.status == 2
        assert words in outcome.stderr
    assert not page.exists()


def test_bad_arguments_are_named(task_fit, tmp_path):
    for fits, options, words in [([], {}, "none"), (3, {}, "int"), (task_fit, {"sun": 1}, "'sun'")]:
        with pytest.raises(forerun.InputError, match=words):
            forerun.report(fits, tmp_path / "report.html", **options)


def test_other_commands_do_not_import_the_plotting_library():
    script = (
        "import sys, forerun.cli.main, forerun.families.tasks; print('matplotlib' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
