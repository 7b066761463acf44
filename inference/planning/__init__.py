"""Choosing among plans, from the predictive draws of any model family."""
