"""Chai's (2012) variational multinomial logit GP.

`bound` has each person's term of the bound, `approximation` raises their sum at given kernel
settings, and `fitting` chooses the settings.
"""

from forerun.inference.credit.variational.fitting import fit_variational

__all__ = ["fit_variational"]
