"""The Spark model, as a PyMC graph."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from forerun.data.arrays import Floats
from forerun.models.density import compiled_density
from forerun.models.packing import with_spares
from forerun.models.priors import Normal
from forerun.models.spark.likelihood import likelihood_data, log_likelihood
from forerun.models.spark.observations import Observations
from forerun.models.spark.priors import SparkPriors
from forerun.models.spark.process import (
    LARGE,
    OVERHEAD,
    WARM_UP_NOISE,
    Parameters,
    crowded,
    frailty,
)
from forerun.models.tensors import Tensor, log_normal, shared_values, sized

STAGE, RUN, CELL = "stage_entry", "run_entry", "cell_entry"
FEWEST_STAGES, FEWEST_RUNS = 16, 4
# How far stages lie from what they have in common.
LEVEL_SD, WARM_UP_SD, SPREAD_SD, GROWTH_SD = 2.0, 1.0, 0.7, 0.2
ELASTICITY = Normal(0.5, 0.4)
LONE_SPREAD = 0.2  # over their number, the least spread that a few tasks can vouch for


def spark_graph(seen: Observations, priors: SparkPriors) -> pm.Model:
    """The time of a task of stage s, in a run on N slots:

        work = (data / its mean)^elasticity[s] · mean^stage_growth[s] · exp(locality · remote)
        warm-up = exp(warm_up_odds[s]) · (1 + crowding · cores) · noise, in the first wave only
        log time = level[s] + log(work + warm-up) + offset + residual
        offset = stage_slowdown[s] · log(1 + N / knee) + run effect + stage noise

    Residuals are Normal, with a spread for each stage and wave: its skew. A task keeps its residual
    from run to run, but for a Student t `jitter`. Failed attempts are negative binomial.
    """
    app = seen.application
    stages = with_spares(len(app.stages), FEWEST_STAGES)
    entries = {STAGE: stages, RUN: with_spares(len(app.runs), FEWEST_RUNS)}
    entries[CELL] = with_spares(len(app.cells) - len(app.stages), stages)
    frail = frailty(seen.stages["length"].to_numpy(), priors.brevity)

    with pm.Model(coords={name: range(size) for name, size in entries.items()}) as model:
        known = shared_values("priors", **vars(priors), **_facts(seen, frail, entries))
        slowdown, growth = (pm.Normal(n, known[n][0], known[n][1]) for n in ("slowdown", "growth"))
        warm_up, skew = (pt.log(log_normal(name, known)) for name in ("warm_up", "skew"))
        jitter, stage_noise = (pm.Gamma(n, 2, 2 / known[n]) for n in ("jitter", "stage_noise"))
        crowding, run_sd = (
            log_normal("crowding", known),
            stage_noise * log_normal("run_ratio", known),
        )
        knee = log_normal("knee", known)
        more_crowded = crowded(known["cores"], crowding) - crowded(known["first_cores"], crowding)

        def spread(wave: str) -> Tensor:
            own = pt.exp(2 * _pooled(f"{wave}_z", skew, SPREAD_SD, known[f"{wave}_told"]))
            return pt.sqrt(own + known[f"{wave}_least"] ** 2)

        def varied(name: str, sd: Tensor) -> Tensor:
            return 1 + sd * pm.Normal(name, **sized(STAGE))

        derived = {
            "warm_up_odds": _pooled(
                "warm_up_z", warm_up - known["usual"], WARM_UP_SD, known["told"]
            ),
            "later_spread": spread("later"),
            "first_spread": spread("first"),
            "stage_growth": growth * known["growing"] * varied("growth_z", GROWTH_SD),
            "stage_slowdown": slowdown
            / pt.log1p(LARGE / knee)
            * known["frailty"]
            * varied("slowdown_z", known["slowdown_spread"]),
            "run_effect": run_sd * pm.Normal("run_z", **sized(RUN)),
            "warm_up_offset": _pooled(
                "crowding_z", more_crowded, 2**0.5 * WARM_UP_NOISE, known["cell_told"], CELL
            ),
        }
        dims = {"run_effect": RUN, "warm_up_offset": CELL}
        parameters = Parameters(
            jitter=jitter,
            stage_noise=stage_noise,
            knee=knee,
            locality=pm.Normal("locality", 0, known["locality"]),
            failure_rate=log_normal("failure_rate", known),
            driver_noise=log_normal("driver_noise", known),
            level=pm.Normal("level", known["typical"], LEVEL_SD, **sized(STAGE)),
            elasticity=pm.Normal("elasticity", *ELASTICITY, **sized(STAGE)),
            offset=pm.Normal("offset", **sized(CELL)),  # the likelihood holds its real prior
            **{n: pm.Deterministic(n, own, dims=dims.get(n, STAGE)) for n, own in derived.items()},
        )
        data = likelihood_data(seen, frail, list(entries.values()))
        pm.Potential("tasks", compiled_density(log_likelihood, list(parameters), data))
    return model


def _pooled(name: str, mean: Tensor, sd: float, told: Tensor, dim: str = STAGE) -> Tensor:
    """Normal(mean, sd), centred as far as the data tell, which is what samples best."""
    return pm.Normal(name, told * mean, sd, **sized(dim)) + (1 - told) * mean


def _facts(seen: Observations, frail: Floats, entries: dict[str, int]) -> dict[str, Floats]:
    """What the priors need of each stage and of each cell after the first run's, padded."""

    def told(count: Any) -> Any:
        """Roughly the share of a stage's precision that this many of its tasks supply."""
        return np.maximum(count - 1, 0) / (count + 2)

    stages, cells = seen.stages, seen.application.cells
    by_stage = {
        "told": told(2 * np.minimum(stages["later_seen"], stages["first_seen"])),
        "typical": np.log(stages["typical"]),
        "usual": np.log(stages["usual"]),
        "frailty": frail,
        "growing": stages["length"] / (stages["length"] + OVERHEAD),
    }
    for wave in ("later", "first"):
        by_stage[f"{wave}_told"] = told(stages[f"{wave}_seen"])
        by_stage[f"{wave}_least"] = LONE_SPREAD / stages[f"{wave}_seen"].clip(lower=1)
    later, cores = cells[len(stages) :], seen.application.runs["cores"].to_numpy()
    by_cell = {
        "cores": cores[later["run"]],
        "first_cores": np.full(len(later), cores[0]),
        "cell_told": np.asarray(by_stage["told"])[later["stage"]],
    }
    return {
        name: np.pad(np.asarray(values, float), (0, entries[dim] - len(values)))
        for dim, facts in [(STAGE, by_stage), (CELL, by_cell)]
        for name, values in facts.items()
    }
