"""Forecasting a workflow, and choosing the settings of its steps."""
