"""Fits of Nextflow pipelines: forecasts, checks and requests."""
