"""The whole-run model, as a PyMC graph."""

import pymc as pm
import pytensor.tensor as pt

from forerun.models.density import compiled_density
from forerun.models.packing import with_spares
from forerun.models.runs.likelihood import likelihood_data, log_likelihood
from forerun.models.runs.points import Points
from forerun.models.runs.priors import SLOPE_FREEDOM, RunPriors
from forerun.models.runs.process import Parameters
from forerun.models.tensors import log_normal, shared_values, sized

FEWEST_ENTRIES = 4


def run_graph(points: Points, priors: RunPriors) -> pm.Model:
    """A power law above a floor, and a GP for what that misses:

        log time = level + log(floor + (1 − floor) · exp(slope · x))
                   + an effect for each category + amplitude · GP(x) + noise

    x holds the standardised settings, and the GP is Matérn 3/2 with a length scale for each.
    The level, the categories' effects and the GP are integrated out. A run that timed out would
    have taken longer by an unknown `excess`.
    """
    entries = with_spares(len(points.space.axes), FEWEST_ENTRIES)
    with pm.Model(coords={"setting_entry": range(entries)}) as model:
        prior = shared_values("priors", **vars(priors))
        typical = log_normal("typical_length", {"typical_length": prior["length_scale"]})
        offset = pm.Normal("length_offset", **sized("setting_entry"))
        excess = pt.zeros(0)
        if timeouts := int(points.censored.sum()):
            model.add_coord("timeout_entry", range(with_spares(timeouts, 2 * FEWEST_ENTRIES)))
            excess = pm.Exponential("excess", 1, **sized("timeout_entry"))
        parameters = Parameters(
            noise=log_normal("noise", prior),
            amplitude=log_normal("amplitude", prior),
            floor_odds=log_normal("floor_odds", prior),
            category_sd=log_normal("category_sd", prior),
            length_scale=typical * pt.exp(prior["length_spread"] * offset),
            slope=pm.StudentT(
                "slope", SLOPE_FREEDOM, sigma=prior["slope"], **sized("setting_entry")
            ),
            excess=excess,
        )
        data = likelihood_data(points, entries)
        pm.Potential("runs", compiled_density(log_likelihood, list(parameters), data))
    return model
