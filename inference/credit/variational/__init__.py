"""Chai's (2012) variational multinomial logit GP.

`bound` has each person's term of the bound, `approximation` raises their sum at given kernel
settings, and `fitting` chooses the settings under the prior that `hyperprior` takes from the graph.
"""

from forerun.inference.credit.variational.fitting import fit_variational

__all__ = ["fit_variational"]
