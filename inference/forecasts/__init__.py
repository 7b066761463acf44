"""Forecasts from any model family, and the scheduler behind job times."""
