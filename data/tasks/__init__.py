"""Benchmark traces and job settings of tiled matrix products."""
