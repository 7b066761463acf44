"""Sampling, prediction, checks and storage."""
