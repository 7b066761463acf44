"""Timing tiled matrix products on a Dask cluster."""
