"""The Markov chain of `locality.py` as a PyMC distribution, for the explicit form of the model."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from forerun.data.tasks.parts import UNLABELLED, Part
from forerun.models.priors import Tensor
from forerun.models.tasks import locality


def read_localities(p_local: Tensor, colocation: Tensor, reads: pd.DataFrame) -> Tensor:
    """The variable `local`, for each read: observed if all have a label, and otherwise free.

    A free `local` must agree with any labels, which are observed as `label`.
    """
    is_labelled = (reads["part"] != UNLABELLED).to_numpy()
    label = (reads["part"] == Part.local_read).to_numpy(np.int64)
    previous = locality.previous_reads(reads)
    observed = label if is_labelled.all() else None
    if (previous < 0).all():
        local = pm.Bernoulli("local", p_local, observed=observed, dims="read")
    else:
        local = pm.CustomDist(
            "local",
            p_local,
            colocation,
            pm.Data("previous_read", previous, dims="read"),
            pm.Data("read_order", np.lexsort([reads["position"], reads["task"]]), dims="read"),
            dist=_draw_chain,
            logp=_chain_logp,
            support_point=lambda *_: pt.as_tensor((reads["log_odds"] > 0).to_numpy(np.int64)),
            observed=observed,
            dims="read",
        )
    if observed is None and is_labelled.any():
        labelled = np.flatnonzero(is_labelled)
        pm.modelcontext(None).add_coord("labelled_read", labelled)
        pm.Bernoulli("label", local[labelled], observed=label[labelled], dims="labelled_read")
    return local


def _draw_chain(
    p: Tensor, colocation: Tensor, previous: Tensor, order: Tensor, _: Tensor
) -> Tensor:
    """Each read joins the group of the one before or starts one, and a group has one locality."""
    joins = pm.Bernoulli.dist(pt.where(previous < 0, 0, colocation))[order]
    group = pt.zeros_like(order)[order].set(pt.cumsum(1 - joins) - 1)
    return pt.cast(pm.Uniform.dist(size=p.shape)[group] < p, "int64")


def _chain_logp(
    local: Tensor, p: Tensor, colocation: Tensor, previous: Tensor, _: Tensor
) -> Tensor:
    """Of each read, given the one before."""
    before = pt.where(previous < 0, p, local[previous])
    return pm.logp(pm.Bernoulli.dist(locality.chance_after(before, p, colocation)), local)
