"""From the PyMC model of a benchmark trace, through plain ArviZ, to a forecast."""

import arviz as az
import pymc as pm

import forerun
from forerun.data import example


def main(**sampler):
    model = forerun.task_model(example.TRACE)
    draws = pm.sample(model=model, **{"chains": 4, "random_seed": 1} | sampler)
    print(az.summary(draws, var_names=["contention", "r"], ci_prob=0.9))

    # This recovers what the graph integrates out: trends, GPs, the knot and each read's locality.
    fit = forerun.from_draws(model, draws, seed=1)
    print(az.summary(fit.trace, var_names=["knot"], kind="stats", ci_prob=0.9))
    print(az.loo(fit.trace))
    print(f"Quick checks: {fit.verdict}")

    job = {"m": 4608, "l": 4608, "n": 4608, "fm": 6, "fl": 2, "fn": 6}
    print(fit.predict(job | {"machines": [4, 6, 8], "slots": 2}).round(1).to_string(index=False))


if __name__ == "__main__":
    main()
