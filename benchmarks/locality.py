"""What is lost when a trace does not say which reads were local."""

import numpy as np
import pandas as pd
from common import clusters, figure, show
from scipy import stats

import forerun
from forerun.data.tasks.parts import split_into_parts
from forerun.data.tasks.reader import read_trace
from forerun.data.tasks.simulator import CONTENTION, SHAPE

REMOTE_RATES = (1.5e-9, 3e-9)  # seconds a byte, against 1e-9 for a local read


def labels_from_the_truth(cluster, reads):
    """The likelier locality of each read, under the simulator's own parameters."""

    def density(part):
        load = (reads["busy"] - 1) / reads["machines"]
        mean = reads["bytes"] * cluster.rate[part] * np.exp(cluster.streamed * reads["streamed"])
        mean *= 1 + CONTENTION[part] * load
        return stats.gamma.pdf(reads["seconds"], SHAPE[part], scale=mean / SHAPE[part])

    prior = np.minimum(1, cluster.replication / reads["machines"]) * (1 - cluster.miss)
    return prior * density("local_read") > (1 - prior) * density("remote_read")


def labelling(remote_rate):
    rates = {"local_read": 1e-9, "remote_read": remote_rate}
    cluster = forerun.SimulatedCluster(rate=rates, run_sd=0)
    trace = cluster.trace(seed=1)
    reads = split_into_parts(read_trace(trace)).query("phase == 'read'")
    fit = forerun.fit_tasks(trace.drop(columns="local"), seed=1)
    inferred = ((fit.trace["locality"]["p_local"].to_numpy() > 0.5) == reads["local"]).mean()
    best = (labels_from_the_truth(cluster, reads) == reads["local"]).mean()
    return [
        figure("labelled rightly by the true parameters", best, "{:.1%}"),
        figure("labelled rightly by the fit", inferred, "{:.1%}"),
        figure("points lost", 100 * (best - inferred), "{:.2f}", at_most=2),
    ]


def movement(trace, jobs):
    labelled, unlabelled = (
        forerun.fit_tasks(table, seed=1).predict(jobs, sum_stage=False)["median"]
        for table in (trace, trace.drop(columns="local"))
    )
    moved = (unlabelled / labelled - 1).abs()
    return [
        figure("mean movement of a forecast", moved.mean(), "{:.1%}"),
        figure("largest movement", moved.max(), "{:.1%}", at_most=0.03),
    ]


def main():
    for rate in REMOTE_RATES:
        show(f"Simulated reads, remote at {rate * 1e9:g} ns a byte", labelling(rate))
    for name, (trace, jobs) in clusters().items():
        show(f"The {name} cluster without `local`", movement(pd.read_csv(trace), jobs))


if __name__ == "__main__":
    main()
