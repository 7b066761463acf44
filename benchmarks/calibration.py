"""Simulation-based calibration of the joint task model.

Each trace comes from one draw of the priors. If the fit is right, the truth's rank among the
posterior draws is uniform. Every other trace has no `local` labels on clusters larger than γ.

The study is run twice. The model takes an event's load as given, so the first study gives it loads
that are. In the second the traces are run event by event, and the events make each other's loads.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from common import figure, in_processes, panels_in_row, save_figure, show
from scipy import stats
from truth import PRIORS, DrawnCluster, forecast_only_fit, random_jobs

import forerun
from forerun.data.tasks.load import loads
from forerun.data.tasks.parts import PARTS, UNLABELLED, split_into_parts
from forerun.data.tasks.reader import read_trace
from forerun.inference.seeds import stream
from forerun.models.tasks import terms
from forerun.models.tasks.observations import observe_events

TRACES, RUNS = 240, 12
DRAWS, THINNING = 79, 3
LABELS = {
    "coefficient": [term.name for term in terms.ALL],
    "r": terms.COMPUTE_INPUTS,
    **dict.fromkeys(["shape", "stall", "stall_delay", "contention", "scatter", "amplitude"], PARTS),
    **{name: [""] for name in ("knot", "miss", "colocation", "core_sharing", "disturbance")},
}


def truth_and_draws(seed, runs, labelled, rng, priors=PRIORS, *, given_loads=True):
    """The true parameters and one job's time in row 0, and DRAWS posterior draws below them.

    The truth is always drawn from `PRIORS`, so any other `priors` make the fitted model wrong.
    """
    design = forerun.SimulatedCluster().design(runs)
    cluster = DrawnCluster.draw(seed, design)
    job = random_jobs(1, rng)
    if given_loads:
        events = cluster.events_at_given_loads(design, seed)
    else:
        events = split_into_parts(read_trace(cluster.trace(design, seed=seed)))
        events["load"] = loads(events)
    if not labelled:
        # The simulator can miss a local copy where every tile has one, and only a label says so.
        hidden = (events["phase"] == "read") & (events["machines"] > events["replication"])
        events.loc[hidden, ["part", "local"]] = UNLABELLED, np.nan
    fit = forecast_only_fit(observe_events(events, priors), seed, DRAWS * THINNING)
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        seconds = fit.predict_draws(job).to_numpy()[0, :DRAWS]
    posterior = fit.trace["posterior"].to_dataset().isel(chain=0, draw=slice(None, None, THINNING))

    columns = {("job time", ""): np.append(cluster.time_jobs(job, seed=rng), seconds)}
    for name, labels in LABELS.items():
        values = np.vstack([cluster.truth[name], posterior[name].to_numpy().reshape(DRAWS, -1)])
        columns |= {(name, label): column for label, column in zip(labels, values.T, strict=True)}
    return pd.DataFrame(columns)


def ranks(seed, given_loads=True):
    """The rank of each true value among its draws, from 0 to DRAWS, with ties broken at random."""
    rng = stream(seed, "study")
    table = truth_and_draws(seed, RUNS, seed % 2 == 1, rng, given_loads=given_loads)
    truth, draws = table.iloc[0], table.iloc[1:]
    return (draws < truth).sum() + rng.integers((draws == truth).sum() + 1)


def min_tail_probability(table):
    """For each column of ranks, the smallest binomial tail of any point on its ECDF."""
    edges = np.arange(1, DRAWS + 1)
    below = (np.asarray(table)[..., None] < edges).sum(axis=0)
    counts = np.arange(len(table) + 1)[:, None]
    binomial = stats.binom(len(table), edges / (DRAWS + 1))
    return np.minimum(binomial.cdf(counts), binomial.sf(counts - 1))[below, edges - 1].min(axis=-1)


def band_tail(traces, quantities):
    """The tail at which uniform ranks stay inside, at every point of every quantity, 95% of times.

    It is the simultaneous band of Säilynoja, Bürkner and Vehtari (2022), with Šidák's correction.
    """
    rng = np.random.default_rng(0)
    tails = [min_tail_probability(rng.integers(DRAWS + 1, size=(traces, 1_000))) for _ in range(20)]
    return np.quantile(tails, 1 - 0.95 ** (1 / quantities))


def draw(table, panels):
    edges = np.arange(DRAWS + 2) / (DRAWS + 1)
    picture, axes = panels_in_row(len(panels))
    for ax, name in zip(axes, panels, strict=True):
        tail = band_tail(len(table), table[[name]].shape[1])
        low, high = stats.binom(len(table), edges).ppf([[tail], [1 - tail]]) / len(table) - edges
        ax.fill_between(edges, low, high, color="0.9", linewidth=0)
        for _, values in table[[name]].items():
            ecdf = (values.to_numpy()[:, None] < np.arange(DRAWS + 2)).mean(axis=0)
            ax.plot(edges, ecdf - edges, color="C0", linewidth=0.8)
        ax.set(title=name, xlabel="rank of the truth")
    axes[0].set_ylabel("ECDF less uniform")
    save_figure(picture, "calibration")


def study(traces, given_loads):
    table = pd.DataFrame(in_processes(partial(ranks, given_loads=given_loads), range(traces)))
    tails = pd.Series(min_tail_probability(table), table.columns)
    rows = []
    for name, of_kind in tails.groupby(level=0, sort=False):
        outside = of_kind[of_kind < band_tail(traces, len(of_kind))]
        where = "".join(f" [{label}]" for _, label in outside.index)
        rows.append(figure(f"{name} ({len(of_kind)}){where}", len(outside), "{}", at_most=0))
    how = "at given loads" if given_loads else "run event by event"
    show(f"Outside the simultaneous 95% band, on {traces} traces {how}", rows)
    return table


def main(traces=TRACES, event_by_event=TRACES // 2):
    draw(study(traces, given_loads=True), ["coefficient", "knot", "r", "job time"])
    study(event_by_event, given_loads=False)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
