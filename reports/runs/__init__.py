"""The report of a fit of runs."""
