"""Bayesian forecasts of how long a parallel job will take and what it will cost."""
