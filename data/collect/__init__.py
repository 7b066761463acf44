"""Collecting measurements by running things: local commands, and matrix products on Dask.

This package runs what it is asked to. The choice of runs is made in `forerun.inference`.
"""
