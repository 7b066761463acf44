"""From the PyMC model of a few simulated runs, through plain ArviZ, to the next run to try."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import forerun


def simulate(count, seed):
    """A job with a serial part, a parallel part, and an overhead for each machine."""
    rng = np.random.default_rng(seed)
    machines, gigabytes = rng.integers(1, 17, count), rng.choice([1, 2, 4, 8], count)
    seconds = (10 + 120 * gigabytes / machines + 2 * machines) * rng.lognormal(0, 0.05, count)
    return pd.DataFrame({"machines": machines, "gigabytes": gigabytes, "seconds": seconds})


def main(**sampler):
    model = forerun.run_model(simulate(20, seed=1), time="seconds")
    draws = pm.sample(model=model, **{"chains": 4, "random_seed": 1} | sampler)

    # This adds the log likelihood that LOO needs for a GP: each setting's given the others.
    fit = forerun.from_draws(model, draws, seed=1)
    print(az.summary(fit.trace, var_names=["noise", "slope", "length_scale"], ci_prob=0.9))
    print(az.loo(fit.trace))
    print(f"Quick checks: {fit.verdict}")

    print("The best runs to try next")
    candidates = {"machines": range(1, 17), "gigabytes": [1, 2, 4, 8]}
    print(fit.suggest(candidates, batch=3).head(3).round(4).to_string(index=False))

    print("Five new simulated runs, and their forecasts")
    print(fit.predict(simulate(5, seed=2)).round(1).to_string(index=False))


if __name__ == "__main__":
    main()
