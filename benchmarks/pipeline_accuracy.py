"""Pipeline forecasts and memory requests, on public Nextflow traces."""

import warnings
from itertools import product

import numpy as np
import pandas as pd
from common import figure, in_processes, shared, show

import forerun
from forerun.inference.pipeline.job import Cluster
from forerun.inference.pipeline.new_runs import NewRuns

NF_CORE = ("eager", "methylseq", "mag")
SEEN_SHARE, RISK, DRAWS = 0.3, 0.01, 4


def fit(traces, machines=None, **options):
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        short = {"seed": 1, "chains": 1, "draws": 500, "progress": False}
        return forerun.fit_pipeline(traces, machines, **short | options)


def rangeland_forecasts(sizes):
    """The runs of the other sizes with their forecasts, and each rival's forecasts."""
    folder = shared("pipelines") / "rangeland"
    fitted = fit([folder / f"nodes-{size}.txt.gz" for size in sizes], sizes)
    runs = pd.read_csv(folder / "runs.csv")
    seen, test = runs[runs["machines"].isin(sizes)], runs[~runs["machines"].isin(sizes)]
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        found = fitted.predict(test)
    new_runs = NewRuns(fitted.trace, 1)
    job, cluster = new_runs.template, Cluster.of(new_runs.pipeline.traces.iloc[0])
    hold = job.tasks["hold"].to_numpy()[None]
    rivals = {
        "an unchanged replay": [
            job.run(cluster._replace(machines=n), hold, 0 * hold).end.item()
            for n in test["machines"]
        ]
    }
    if len(sizes) > 1:
        line = np.polyfit(1 / seen["machines"], seen["seconds"], 1)
        rivals["a + b/n"] = np.polyval(line, 1 / test["machines"])
    return found, rivals


def rangeland(sizes):
    found, rivals = rangeland_forecasts(sizes)

    def error(seconds):
        return np.abs(seconds / found["seconds"] - 1).mean()

    ours, several = error(found["median"]), len(sizes) > 1
    held = found["seconds"].between(found["lower"], found["upper"]).mean()
    width = ((found["upper"] - found["lower"]) / found["median"]).mean()
    by_size = (found["median"] / found["seconds"] - 1).groupby(found["machines"]).mean()
    return [
        figure("mean error", ours, "{:.1%}", at_most=0.04 if several else 0.06),
        *(figure(f"  on {size} nodes", value, "{:+.1%}") for size, value in by_size.items()),
        *(
            figure(f"against {name}", ours, "{:.1%}", at_most=error(x))
            for name, x in rivals.items()
        ),
        figure("held by the 90% interval", held, "{:.0%}", at_least=0.8),
        figure("its width", width, "{:.0%}", at_most=0.3 if several else None),
    ]


def own_size(name):
    fitted = fit(shared("pipelines") / f"nf-core-{name}.csv.gz")
    traces = fitted.trace["traces"]
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        found = fitted.predict({"queue_size": int(traces["queue_size"][0])}).iloc[0]
    replayed, forecast = (
        x / traces["seconds"].item() - 1 for x in (traces["replayed"], found["median"])
    )
    label = f"{name}, replayed (forecast: {forecast:+.1%})"
    return figure(label, replayed.item(), "{:+.1%}", within=(-0.1, 0.1))


def memory(case):
    """Requests from some of each process's tasks, tested on the others."""
    name, seed = case
    tasks = pd.read_csv(shared("pipelines") / f"nf-core-{name}.csv.gz", na_values="-")
    tasks = tasks.query("status == 'COMPLETED' and peak_rss > 0").sample(frac=1, random_state=seed)
    by_process = tasks.groupby("process")
    is_seen = by_process.cumcount() < (SEEN_SHARE * by_process["peak_rss"].transform("size"))
    seen, rest = tasks[is_seen], tasks[~is_seen]
    with warnings.catch_warnings(action="ignore", category=forerun.ForerunWarning):
        ours = fit(seen.sort_index()).recommend(risk=RISK).set_index("process")["memory_bytes"]
    found, weight = {"name": name}, rest["realtime"].astype(float)
    for rule, asked in [
        ("forerun", ours),
        ("rival", 1.2 * seen.groupby("process")["peak_rss"].max()),
    ]:
        requests = rest["process"].map(asked)
        found[f"{rule} exceeded"] = (rest["peak_rss"] > requests).mean()
        found[f"{rule} reserved"] = requests @ weight / (rest["peak_rss"] @ weight)
    return found


def main():
    for sizes, rows in zip(["1 and 5", "5"], in_processes(rangeland, [[1, 5], [5]]), strict=True):
        show(f"Rangeland, from {sizes} nodes", rows)
    show("nf-core traces at their own size", in_processes(own_size, NF_CORE))
    table = (
        pd.DataFrame(in_processes(memory, product(NF_CORE, range(DRAWS)))).groupby("name").mean()
    )
    print(table.round(4).to_string(), end="\n\n")
    mean = table.mean()
    reserved = mean["forerun reserved"], "{:.2f}"
    rows = [
        figure("tasks that exceed them", mean["forerun exceeded"], "{:.2%}", at_most=0.015),
        figure(
            "reserved over used, against the rival's", *reserved, at_most=mean["rival reserved"]
        ),
    ]
    show(f"Memory requests from {SEEN_SHARE:.0%} of the tasks", rows)


if __name__ == "__main__":
    main()
