"""The section on the sampler: ArviZ's trace, rank and energy plots, and the parameters."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import arviz_plots as azp
import numpy as np
import pandas as pd
import xarray as xr
from arviz_base.labels import NoVarLabeller
from matplotlib.figure import Figure

from forerun.inference.sampling.convergence import scalars
from forerun.reports import style
from forerun.reports.page import Chart, ReportTable, Section
from forerun.reports.style import aligned, counted, fixed

TITLE = "Sampler and parameters"
PANELS = 3
MIN_DRAWS = 10
MAX_RANKED_DRAWS = 250  # for each chain, since the rank plot's uniformity test is slow
MAX_ROWS = 500


def sampler_section(
    idata: xr.DataTree, watched: Sequence[str], convergence: pd.DataFrame | None
) -> Section:
    posterior = idata["posterior"].to_dataset()
    draws = scalars(posterior)
    if convergence is None:
        why = (
            "This fit was not made by running chains, so trace, rank and energy plots do not apply."
        )
        return Section(TITLE, [why], tables=[_parameter_table(draws, None)])

    mixing, stats = convergence, idata["sample_stats"].to_dataset()
    chains, length = draws.sizes["chain"], draws.sizes["draw"]
    text = [f"The sampler ran {counted(chains, 'chain')} of {counted(length, 'draw')}."]
    charts = []
    if length < MIN_DRAWS:
        text.append("That is too few for trace, rank and energy plots.")
    else:
        text.append(
            "The plots show the parameter on which the chains agree least (the highest R-hat), "
            "and then some that forecasts depend on."
        )
        shown = draws.sel(parameter=_parameters_to_plot(mixing, watched)).reset_coords(drop=True)
        with warnings.catch_warnings(action="ignore"):
            charts.append(_trace_chart(shown, stats))
            if chains > 1:
                charts.append(_rank_chart(shown))
            else:
                text.append("A rank plot compares chains, so it does not apply to a single one.")
            if "energy" in stats and np.ptp(stats["energy"].to_numpy(), axis=1).all():
                charts.append(_energy_chart(stats))
            else:
                text.append("An energy plot does not apply: a chain has no changing energy.")
    return Section(TITLE, [" ".join(text)], charts, tables=[_parameter_table(draws, mixing)])


def _parameters_to_plot(mixing: pd.DataFrame, watched: Sequence[str]) -> list[str]:
    worst = mixing.query("not discrete")["r_hat"].sort_values(ascending=False).index
    return list(dict.fromkeys([*worst[:1], *watched, *worst]))[:PANELS]


def _collection(
    figure: Figure, panels: Sequence[Any], data: xr.Dataset, dim: str, **aes: list[str]
) -> Any:
    """Panels for ArviZ to draw on, one for each step of `dim`, so that it does not use pyplot."""
    viz = xr.Dataset(
        {"figure": np.array(figure, dtype=object), "plot": (dim, np.array(panels, dtype=object))},
        {dim: data[dim]},
    )
    return azp.PlotCollection(data, xr.DataTree(viz), aes=aes, backend="matplotlib")


def _by_parameter(draws: xr.DataArray, x: str, y: str) -> tuple[Figure, dict[str, Any]]:
    """A panel for each parameter, and the arguments that make ArviZ use them."""
    count, data = draws.sizes["parameter"], draws.to_dataset(name="value")
    figure = style.blank(0.8 + 0.8 * count)
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    panels[-1].set_xlabel(x)
    figure.supylabel(y, fontsize="medium")
    collection = _collection(
        figure, list(panels), data, "parameter", color=["chain"], overlay=["chain"]
    )
    return figure, {
        "plot_collection": collection,
        "labeller": NoVarLabeller(),
        "sample_dims": ["chain", "draw"],
    }


def _trace_chart(draws: xr.DataArray, stats: xr.Dataset) -> Chart:
    figure, panels = _by_parameter(draws, "Draw", "Value")
    tree = xr.DataTree.from_dict(
        {"posterior": draws.to_dataset(name="value"), "sample_stats": stats}
    )
    width = 0.4 if draws.sizes["draw"] > 200 else 1.0
    visuals = {"trace": {"width": width, "alpha": 0.7}, "xlabel": False, "ticklabels": False}
    azp.plot_trace(tree, visuals=visuals, **panels)
    return Chart(
        "trace",
        "Trace",
        figure,
        caption="Each colour is a chain. Healthy chains overlap in one level band, with no drift "
        "or flat stretch. Black ticks, if there are any, mark divergences.",
        alt=f"Each chain's draws, in order, of {', '.join(draws['parameter'].to_numpy())}.",
    )


def _rank_chart(draws: xr.DataArray) -> Chart:
    figure, panels = _by_parameter(draws, "Rank among all draws (fraction)", "ECDF less uniform")
    visuals = {"ecdf_lines": {"width": 0.9}, "xlabel": False, "remove_axis": False}
    step = math.ceil(draws.sizes["draw"] / MAX_RANKED_DRAWS)
    thinned = draws.isel(draw=slice(None, None, step)).to_dataset(name="value")
    azp.plot_rank(thinned, envelope_prob=0.99, visuals=visuals, **panels)
    caption = (
        "Chains that agree stay near zero. Where they differ by more than chance "
        "(p below α), black marks show the ranks at fault."
    )
    if step > 1:
        caption += f" One draw in {step} is used."
    return Chart(
        "rank",
        "Rank",
        figure,
        caption=caption,
        alt=f"How evenly each chain covers {', '.join(draws['parameter'].to_numpy())}.",
    )


def _energy_chart(stats: xr.Dataset) -> Chart:
    figure = style.blank()
    bfmi, energy = figure.subplots(1, 2, width_ratios=[1, 2.5])
    layout = xr.Dataset(coords={"column": ["bfmi", "energy"], "energy": ["marginal", "transition"]})
    data = layout.assign(Energy=("energy", [0, 0]))
    azp.plot_energy(
        xr.DataTree.from_dict({"sample_stats": stats}),
        kind="kde",
        sample_dims=["chain", "draw"],
        backend="matplotlib",
        plot_collection=_collection(figure, [bfmi, energy], data, "column", color=["energy"]),
        visuals={"legend": False, "title": False, "face": False},
    )
    marginal, transition = energy.lines
    marginal.set(label="all draws")
    transition.set(label="step between draws", linestyle="--")
    bfmi.set(xlabel="BFMI", xlim=(0, 1.1 * max(1, bfmi.get_xlim()[1])))
    energy.set_xlabel("Energy, centred")
    style.whole_numbers(bfmi, "y")
    style.legend(energy)
    return Chart(
        "energy",
        "Energy",
        figure,
        caption="When the two densities are alike, the sampler moves freely between likely and "
        "unlikely values. BFMI measures that for each chain, and should exceed 0.3 (dashed).",
        alt="Each chain's BFMI, and the density of the sampler's energy beside that of its steps.",
    )


def _parameter_table(draws: xr.DataArray, mixing: pd.DataFrame | None) -> ReportTable:
    names = draws["parameter"].to_numpy()
    values = draws.to_numpy().reshape(-1, len(names))
    lower, upper = np.quantile(values, [0.05, 0.95], axis=0)
    estimates = {"Mean": values.mean(axis=0), "SD": values.std(axis=0), "5%": lower, "95%": upper}
    columns = {name: list(map(aligned, column)) for name, column in estimates.items()}
    note = "Each parameter's posterior, with its equal-tailed 90% interval."
    if mixing is not None:
        columns |= {
            "R-hat": [fixed(value, ".3f") for value in mixing["r_hat"]],
            "Bulk ESS": [fixed(value, ",.0f") for value in mixing["ess_bulk"]],
            "Tail ESS": [fixed(value, ",.0f") for value in mixing["ess_tail"]],
        }
        note += " ESS is the effective number of draws. A dash is a statistic that does not apply."
    if len(names) > MAX_ROWS:
        note += f" These are the first {MAX_ROWS}: ArviZ's summary of fit.trace has them all."
    rows = list(zip(names, *columns.values(), strict=True))[:MAX_ROWS]
    title = f"The table of {counted(len(names), 'parameter')}"
    return ReportTable(title, ["Parameter", *columns], rows, note=note, folded=True)
