"""Effective draws a second on 2,000 unlabelled reads, against `pm.Bernoulli` with Gibbs steps.

The peer has the easier task: it fits the reads alone, without run effects or GPs, and starts from
the true labels. Both times include tuning and leave out compiling. Effective draws are the fewest
among the parameters that both models have: each kind of read's shape and contention.
"""

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from common import figure, show, timed

import forerun
from forerun.data.settings import settings_grid
from forerun.data.tasks.parts import split_into_parts
from forerun.data.tasks.reader import read_trace
from forerun.inference.parallel import cores
from forerun.inference.sampling.nuts import Sampler, sample

KINDS = ["remote_read", "local_read"]
PEER_DRAWS, PEER_TUNE = 80, 40


def simulate():
    block = {"rows": [512], "inner": [512], "cols": [512]}
    design = settings_grid({"machines": [2, 3, 4, 5, 6, 8], "slots": [1, 2], **block})
    return forerun.SimulatedCluster(rate={"remote_read": 3e-9}).trace(design, seed=1)


def summed_out(trace):
    model = forerun.task_model(trace.drop(columns="local"))
    sample(model, Sampler(draws=2, tune=2, chains=1), seed=1)
    return timed(sample, model, Sampler(), seed=1)


def gibbs(reads):
    priors = forerun.TaskPriors()
    rate = (reads["seconds"] / reads["bytes"]).to_numpy()
    is_streamed = reads["streamed"].to_numpy(int)
    load = ((reads["busy"] - 1) / reads["machines"]).to_numpy()
    share = np.minimum(1, reads["replication"] / reads["machines"]).to_numpy()
    with pm.Model(coords={"part": KINDS}) as model:
        level = pm.Normal("level", np.log(rate.mean()) - np.array([0, 1]), 1.5, dims="part")
        streamed = pm.Normal("streamed", 0, 0.5, dims="part")
        shape, contention = (
            pm.LogNormal(name, np.log(median), spread, dims="part")
            for name, (median, spread) in [
                ("shape", priors.shape),
                ("contention", priors.contention),
            ]
        )
        local = pm.Bernoulli("local", share * (1 - pm.Beta("miss", *priors.miss)))
        base = pm.math.exp(level[:, None] + streamed[:, None] * np.arange(2))
        ratio = rate / (base[local, is_streamed] * (1 + contention[local] * load))
        # Gibbs evaluates this once for each read, and `pm.Gamma` would repeat the costly terms.
        normaliser = shape * pm.math.log(shape) - pt.gammaln(shape)
        pm.Potential("rate", normaliser[local] + shape[local] * (pm.math.log(ratio) - ratio))

        options = {
            "step": [pm.NUTS(model.continuous_value_vars), pm.BinaryGibbsMetropolis([local])],
            "initvals": {"local": reads["local"].to_numpy(int)},
            "random_seed": 1,
            "quiet": True,
            "compute_convergence_checks": False,
        }
        pm.sample(1, tune=1, chains=1, **options)
        chains = min(cores(), Sampler().chains)
        draws = pm.sample(PEER_DRAWS, tune=PEER_TUNE, chains=chains, cores=chains, **options)
    return draws["sample_stats"].attrs["sampling_time"], draws


def effective_draws(draws):
    shared = draws["posterior"].to_dataset()[["shape", "contention"]].sel(part=KINDS)
    return float(az.ess(shared).to_dataarray().min())


def main():
    trace = simulate()
    reads = split_into_parts(read_trace(trace)).query("phase == 'read'")
    figures, speeds = [], []
    for name, (seconds, draws) in [("forerun", summed_out(trace)), ("Gibbs", gibbs(reads))]:
        speeds.append(effective_draws(draws) / seconds)
        figures += [
            figure(f"{name}: sampling time", seconds, "{:.1f} s"),
            figure(f"{name}: effective draws a second", speeds[-1], "{:.1f}"),
        ]
    ratio = figure("ratio", speeds[0] / speeds[1], "{:.0f}×", at_least=40)
    show(f"{len(reads):,} unlabelled reads", [*figures, ratio])


if __name__ == "__main__":
    main()
