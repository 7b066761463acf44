"""The code that runs on the workers.

It is sent to them by value, so these modules may import each other, the standard library, NumPy,
SciPy and Dask, and nothing else. Their annotations stay text for the same reason.
"""
