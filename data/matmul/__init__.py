"""Tiled matrix products on a Dask cluster. It runs what it is told, and chooses nothing."""
