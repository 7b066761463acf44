"""What is lost when a trace does not say which reads were local."""

import warnings

import numpy as np
import pandas as pd
from common import clusters, figure, show
from scipy import stats

import forerun
from forerun.data.tasks.load import loads
from forerun.data.tasks.parts import split_into_parts
from forerun.data.tasks.reader import read_trace
from forerun.data.tasks.simulator import CONTENTION, SHAPE

SHORT = {"chains": 2, "tune": 250, "draws": 250}
REMOTE_RATES = (1.5e-9, 3e-9)  # seconds a byte, against 1e-9 for a local read


def labels_from_the_truth(cluster, reads):
    """The likelier locality of each read, under the simulator's own parameters."""

    def density(part):
        mean = reads["bytes"] * cluster.rate[part] * np.exp(cluster.streamed * reads["streamed"])
        mean *= 1 + CONTENTION[part] * reads["load"]
        return stats.gamma.pdf(reads["seconds"], SHAPE[part], scale=mean / SHAPE[part])

    prior = np.minimum(1, cluster.replication / reads["machines"]) * (1 - cluster.miss)
    return prior * density("local_read") > (1 - prior) * density("remote_read")


def labelling(remote_rate):
    rates = {"local_read": 1e-9, "remote_read": remote_rate}
    cluster = forerun.SimulatedCluster(rate=rates, run_sd=0)
    trace = cluster.trace(seed=1)
    reads = split_into_parts(read_trace(trace)).assign(load=loads).query("phase == 'read'")
    fit = forerun.fit_tasks(trace.drop(columns="local"), seed=1, **SHORT)
    inferred = ((fit.trace["locality"]["p_local"].to_numpy() > 0.5) == reads["local"]).mean()
    best = (labels_from_the_truth(cluster, reads) == reads["local"]).mean()
    return [
        figure("labelled rightly by the true parameters", best, "{:.1%}"),
        figure("labelled rightly by the fit", inferred, "{:.1%}"),
        figure("points lost", 100 * (best - inferred), "{:.2f}", at_most=2),
    ]


def movement(trace, jobs):
    fits = [
        forerun.fit_tasks(table, seed=1, **SHORT) for table in (trace, trace.drop(columns="local"))
    ]
    labelled, unlabelled = (fit.predict(jobs, sum_stage=False)["median"] for fit in fits)
    moved = (unlabelled / labelled - 1).abs()
    p_local = fits[1].trace["locality"]["p_local"].to_numpy()
    wrong = ((p_local > 0.5) != trace.query("phase == 'read'")["local"]).sum()
    expected = np.minimum(p_local, 1 - p_local).sum()
    return [
        figure(
            f"mislabelled: {wrong} of {len(p_local):,}",
            wrong / len(p_local),
            "{:.2%}",
            at_most=0.005,
        ),
        figure(
            f"over the {expected:.0f} that are expected", wrong / expected, "{:.1f}×", at_most=3
        ),
        figure("mean movement of a forecast", moved.mean(), "{:.1%}"),
        figure("largest movement", moved.max(), "{:.1%}", at_most=0.03),
    ]


def main():
    warnings.simplefilter("ignore", forerun.ForerunWarning)  # of the short chains
    for rate in REMOTE_RATES:
        show(f"Simulated reads, remote at {rate * 1e9:g} ns a byte", labelling(rate))
    for name, (trace, jobs) in clusters().items():
        show(f"The {name} cluster without `local`", movement(pd.read_csv(trace), jobs))


if __name__ == "__main__":
    main()
