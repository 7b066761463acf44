"""Fitting whole runs, forecasting them, and choosing the next."""
