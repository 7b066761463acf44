"""Choosing the runs of a matrix benchmark."""
