"""What the checks and the report work out about a fit of runs."""
