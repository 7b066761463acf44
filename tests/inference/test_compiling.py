"""The compiled form that nutpie samples, on models whose answers are known."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import Apply, Op

from forerun.inference.sampling import compiling
from forerun.inference.sampling.nuts import Sampler, sample

SAMPLER = Sampler(draws=1000, tune=200, chains=2)


def mean_of(data, prior_mean=0.0):
    """Columns of unit Normals, each around a mean whose prior is a unit Normal."""
    with pm.Model(coords={"row": range(len(data)), "column": range(len(data[0]))}) as model:
        mean = pm.Normal("mean", pt.constant(np.float64(prior_mean), "centre"), dims="column")
        observed = pm.Data("data", np.array(data, float), dims=("row", "column"))
        pm.Normal("y", mean, observed=observed, dims=("row", "column"))
    return model


def test_code_from_disk_needs_no_graph_and_takes_other_data_and_priors(monkeypatch):
    sample(mean_of([[1, 2]]), Sampler(1, 1, 1), seed=1)
    monkeypatch.setattr(compiling, "_compiled", {})
    monkeypatch.delattr(compiling, "_graphs")
    data = np.arange(12.0).reshape(3, 4)
    mean = sample(mean_of(data, prior_mean=8), SAMPLER, seed=1)["posterior"]["mean"]
    np.testing.assert_allclose(mean.mean(["chain", "draw"]), (8 + data.sum(axis=0)) / 4, atol=0.06)
    np.testing.assert_allclose(mean.std(["chain", "draw"]), 0.5, rtol=0.1)


def test_numbers_that_have_no_name_or_share_one_keep_their_values():
    with pm.Model() as model:
        centres = [pt.constant(3.0, "a"), pt.constant(-3.0, "a"), pytensor.shared(7.0)]
        pm.Normal("x", pt.stack(centres), 0.1)
    found = sample(model, SAMPLER, seed=1)["posterior"]["x"].mean(["chain", "draw"])
    np.testing.assert_allclose(found, [3, -3, 7], atol=0.02)


class FailsAboveTwo(Op):
    """The identity, which Numba can only call in Python."""

    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        if inputs[0] > 2:
            raise KeyError(inputs[0])
        outputs[0][0] = np.array(inputs[0])

    def pullback(self, inputs, outputs, cotangents):
        return cotangents


@pytest.mark.parametrize("use", [pm.Potential, pm.Deterministic])
def test_a_fault_in_the_graph_ends_the_fit_and_leaves_no_wrong_draws(use):
    with pm.Model() as model:
        use("y", FailsAboveTwo()(pm.Normal("x")))
    model["x"].tag.is_opaque = True  # as `prior` marks a user's own distribution
    # nutpie panics, which Python sees as a bare BaseException.
    with pytest.raises(BaseException, match=r"PoisonError|error code|ErrorCode|panic"):
        sample(model, SAMPLER, seed=1)
