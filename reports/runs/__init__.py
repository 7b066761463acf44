"""What a fit of runs adds to its report."""
