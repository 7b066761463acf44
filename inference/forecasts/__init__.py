"""Forecasts from any model family."""
