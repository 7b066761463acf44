"""The report of a fit of the thesis's model."""
