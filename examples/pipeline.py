"""From the PyMC model of two simulated Nextflow traces, through plain ArviZ, to requests."""

import arviz as az
import pymc as pm

import forerun
from forerun.data.pipeline.simulator import simulated_trace


def main(**sampler):
    traces = [simulated_trace(machines=2, seed=1), simulated_trace(machines=4, seed=2)]
    model = forerun.pipeline_model(traces, machines=[2, 4])
    draws = pm.sample(model=model, **{"chains": 4, "random_seed": 1} | sampler)

    # This adds the tasks and their graph, which forecasts replay.
    fit = forerun.from_draws(model, draws, seed=1)
    print(az.summary(fit.trace, var_names=["slowed_share", "handover"], ci_prob=0.9))
    print(f"Quick checks: {fit.verdict}")

    print("The cheapest clusters that take under 90 minutes")
    plans = fit.plan({"machines": range(4, 13)}, price=0.40, deadline="90m", top=3)
    print(plans[["machines", "median", "cost", "p_on_time"]].to_string(index=False))

    print("What each process should request")
    print(fit.recommend(risk=0.01).round().to_string(index=False))


if __name__ == "__main__":
    main()
