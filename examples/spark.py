"""From the PyMC model of two real Spark logs, through plain ArviZ, to a plan."""

import arviz as az
import pymc as pm

import forerun
from forerun.data import example


def main(**sampler):
    model = forerun.spark_model(example.SPARK_LOGS)
    draws = pm.sample(
        model=model, **{"chains": 4, "random_seed": 1, "target_accept": 0.9} | sampler
    )

    # This names the stages, and adds the log likelihood for LOO.
    fit = forerun.from_draws(model, draws, seed=1)
    print(az.summary(fit.trace, var_names=["slowdown", "warm_up", "jitter"], ci_prob=0.9))
    print(f"Quick checks: {fit.verdict}")

    print("Forecasts beside held-out runs")
    print(fit.predict(example.SPARK_RUNS).round(1).to_string(index=False))

    print("The cheapest cluster of two-core executors that takes under 40 seconds")
    plans = fit.plan({"executors": range(1, 9), "cores": 2}, price=0.10, deadline=40, top=3)
    print(plans[["executors", "machines", "median", "cost", "p_on_time"]].to_string(index=False))


if __name__ == "__main__":
    main()
