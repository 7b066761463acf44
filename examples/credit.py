"""From the PyMC model of a simulated cohort, through plain ArviZ, to band probabilities."""

import arviz as az
import pymc as pm

import forerun


def main(people=1000, **sampler):
    cohort = forerun.simulate_cohort(people, seed=1)
    training, new = cohort.iloc[:-5], cohort.iloc[-5:]
    print(f"A simulated cohort of {people:,} people")

    model = forerun.credit_model(training, score="score", cuts=(620, 800), group="gender")
    draws = pm.sample(model=model, **{"chains": 4, "random_seed": 1} | sampler)
    kernel = ["log_length_scale", "amplitude", "second_scale", "correlation", "relevance_spread"]
    print(az.summary(draws, var_names=kernel, ci_prob=0.9))

    # This adds what forecasts need, and each person's log likelihood for LOO.
    fit = forerun.from_draws(model, draws, seed=1)
    print(az.loo(fit.trace))
    bands = pm.sample_posterior_predictive(fit.trace, model=model, random_seed=1, progressbar=False)
    replicated = (bands["posterior_predictive"]["band"] == 0).mean()
    observed = (bands["observed_data"]["band"] == 0).mean()
    print(f"In the low band: {replicated:.0%} of replicated people, and {observed:.0%} observed")
    print(f"Quick checks: {fit.verdict}")

    shown = ["source", "score", "p_low", "p_medium", "p_high", "p_low_lower", "p_low_upper"]
    print(fit.predict(new)[shown].round(2).to_string(index=False))


if __name__ == "__main__":
    main()
