"""Comparing the credit GP with its rivals by repeated cross-validation."""
