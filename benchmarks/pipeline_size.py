"""What a pipeline fit costs: a trace of 6,000 tasks and one of ten times that, against the demo."""

import tempfile
import warnings
from pathlib import Path

import pandas as pd
from common import figure, peak_bytes, shared, show, timed

import forerun
from forerun.data import example


def repeated(trace, times):
    """The same run with each sample this many times over, on a cluster as many times as large."""
    tags = trace["tag"].str.replace("ERR", "ERR{0}x")
    shared_tasks = trace[trace.groupby("process")["tag"].transform("size") == 1]
    copies = [
        trace.assign(tag=[tag.format(copy) for tag in tags]).drop(shared_tasks.index)
        for copy in range(times)
    ]
    whole = pd.concat([shared_tasks, *copies]).sort_values("complete").drop(columns="name")
    return whole.assign(task_id=range(len(whole)))


def main(folder):
    warnings.simplefilter("ignore", forerun.ForerunWarning)
    short, long = shared("pipelines") / "nf-core-mag.csv.gz", folder / "long.csv"
    repeated(pd.read_csv(short), 10).to_csv(long, index=False)
    forerun.fit_pipeline(short, seed=1, draws=10, tune=10)  # so that nothing below compiles
    once, tenfold = (timed(forerun.fit_pipeline, path, seed=1)[0] for path in (short, long))
    memory = peak_bytes()
    forerun.fit_tasks(example.TRACE, seed=1, draws=10, tune=10)
    demo = timed(forerun.fit_tasks, example.TRACE, seed=1)[0]
    rows = [
        figure(
            f"6,000 tasks ({once:.0f} s) over the demo's fit", once / demo, "{:.2f}×", at_most=2
        ),
        figure(f"ten times that ({tenfold:.0f} s)", tenfold / once, "{:.1f}×", at_most=10),
        figure("most memory", memory / 1e9, "{:.2f} GB", at_most=2),
    ]
    show("Fitting a pipeline", rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
