"""How often the runs of `bench matmul`'s default design inform the compute GP's r.

Each run's log compute rate is drawn from the default priors. The posterior of r is found by
importance sampling, and compared with its prior as `diagnose` compares them.
"""

import numpy as np
from common import figure, show

import forerun
from forerun.data.tasks.parts import Part
from forerun.inference.benchmarking import run_plan
from forerun.inference.checks.model import MIN_PRIOR_DISTANCE
from forerun.models import kernels
from forerun.models.tasks import terms

CLUSTERS, DRAWS = 200, 4_000
EVENT_SD = 0.02  # the error of a run's mean rate
TREND_SD = [1.5, 0.2, 0.2, 0.2, 0.3]


def prior_distances(runs):
    """The Kolmogorov distance of r's posterior from its prior, as cluster × input."""
    rng, priors = np.random.default_rng(1), forerun.TaskPriors()
    r, amplitude, scatter = (
        rng.lognormal(np.log(median), spread, (DRAWS, *shape))
        for (median, spread), shape in [
            (priors.r, [4]),
            (priors.compute_amplitude, [1, 1]),
            (priors.scatter, [1, 1]),
        ]
    )
    inputs = terms.gp_inputs(Part.compute, runs.drop_duplicates())
    trend = np.column_stack([np.ones(len(inputs)), inputs - inputs.mean(axis=0)]) * TREND_SD
    factor = np.linalg.cholesky(
        trend @ trend.T
        + amplitude**2 * kernels.squared_exponential(inputs, inputs, r)
        + (scatter**2 + EVENT_SD**2) * np.eye(len(inputs))
    )
    rates = np.matvec(factor[:CLUSTERS], rng.standard_normal((CLUSTERS, len(inputs))))
    factor, r = factor[CLUSTERS:], r[CLUSTERS:]
    log_weight = -((np.linalg.inv(factor) @ rates.T) ** 2).sum(axis=1) / 2
    log_weight -= np.log(np.linalg.diagonal(factor)).sum(axis=1, keepdims=True)
    weight = np.exp(log_weight - log_weight.max(axis=0))
    posterior = (weight / weight.sum(axis=0))[r.argsort(axis=0)].cumsum(axis=0)
    return np.abs(posterior - np.linspace(0, 1, len(r))[:, None, None]).max(axis=0).T


def main():
    for name, settings in {
        "two machines": {"machines": [1, 2], "replication": 2},
        "eight machines, two slots": {"machines": range(1, 9), "slots": [1, 2]},
    }.items():
        runs, _ = run_plan.runs_to_make(settings, list, False, 1)
        plain = run_plan.design(run_plan.read_space(settings))
        rows = []
        for label, chosen in [("the design", runs), ("without its shape runs", plain)]:
            informed = prior_distances(chosen)[:, :3] >= MIN_PRIOR_DISTANCE
            rows.append(figure(f"{label}: sides informed", informed.mean(), "{:.0%}"))
            rows.append(figure("  clusters with any", informed.any(axis=1).mean(), "{:.0%}"))
        show(name.capitalize(), rows)


if __name__ == "__main__":
    main()
