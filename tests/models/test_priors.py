"""PyMC distributions as priors."""

import json

import numpy as np
import pymc as pm
import pytest

import forerun
from forerun.inference.sampling.nuts import Sampler, sample
from forerun.models.priors import RECORDABLE, as_priors, numpy_value, prior, recorded

POSITIVE = [
    pm.Beta.dist(2, 3),
    pm.Exponential.dist(lam=2),
    pm.Gamma.dist(2, 4),
    pm.Gamma.dist(mu=0.5, sigma=0.1),
    pm.HalfCauchy.dist(2),
    pm.HalfNormal.dist(tau=4),
    pm.HalfStudentT.dist(3, 2),
    pm.InverseGamma.dist(3, 2),
    pm.LogNormal.dist([0, 1, 2, 3], 2),
    pm.TruncatedNormal.dist(1, 2, lower=0),
    pm.Uniform.dist(0.1, 2),
    pm.Weibull.dist(2, 3),
]
REAL = [
    pm.Cauchy.dist(1, 2),
    pm.Laplace.dist(1, 2),
    pm.Normal.dist(1, 2),
    pm.StudentT.dist(4, mu=1),
]
CASES = [(forerun.TaskPriors, "r", d) for d in POSITIVE]
CASES += [(forerun.RunPriors, "slope", d) for d in REAL]


def test_every_recordable_family_has_a_case():
    names = {getattr(kind(**{field: dist}), field).name for kind, field, dist in CASES}
    assert names == set(RECORDABLE)


@pytest.mark.parametrize(("kind", "field", "dist"), CASES)
def test_a_distribution_comes_back_from_its_record_with_the_same_density(kind, field, dist):
    record = json.loads(json.dumps(recorded(kind(**{field: dist})), allow_nan=False))
    with pm.Model(coords={"input": range(4)}):
        variable = prior(field, getattr(as_priors(kind, record), field), "input")
    at = np.array([0.2, 0.4, 0.7, 0.9])
    np.testing.assert_allclose(*numpy_value([pm.logp(variable, at), pm.logp(dist, at)]))


def test_any_other_distribution_is_used_and_described_but_not_built_again():
    priors = forerun.TaskPriors(r=pm.Pareto.dist(3, 0.1))
    assert recorded(priors)["r"] == {"distribution": "Pareto(3, 0.1)"}
    with pytest.raises(forerun.InputError, match="give it again"):
        as_priors(forerun.TaskPriors, recorded(priors))


def test_distributions_that_look_alike_in_the_graph_do_not_share_compiled_code():
    for base in (pm.LogNormal.dist(2.0, 3.0), pm.Weibull.dist(2.0, 3.0)):
        dist = pm.Truncated.dist(base, 0.01, 50.0)
        with pm.Model() as model:
            prior("r", forerun.TaskPriors(r=dist).r)
        high = float(sample(model, Sampler(500, 200, 2), seed=1)["posterior"]["r"].quantile(0.9))
        assert np.exp(numpy_value(pm.logcdf(dist, high))) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(
    ("field", "dist", "message"),
    [
        ("r", pm.Normal.dist(5, 0.1), "outside the range from 0 to inf"),
        ("r", pm.Uniform.dist(-3, -1), "outside the range"),
        ("miss", pm.Exponential.dist(1000), "outside the range from 0 to 1"),
        ("r", pm.Gamma.dist(-1, 2), "not a valid distribution"),
        ("r", pm.Poisson.dist(2), "continuous"),
        ("r", pm.Gamma.dist(pm.Gamma.dist(2, 1), 1), "from numbers"),
        ("r", pm.Gamma.dist([1, 2], 1), "one for each of"),
        ("coefficient_sd", pm.Normal.dist(), "family of this prior is fixed"),
    ],
)
def test_an_unfit_distribution_is_refused(small_trace, field, dist, message):
    with pytest.raises(forerun.InputError, match=message):
        forerun.task_model(small_trace, priors={field: dist})
