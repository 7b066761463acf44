"""Bayesian forecasts of how long a parallel job will take and what it will cost."""

import lazy_loader

# `__init__.pyi` lists the public names. Each one's module is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
