"""From a trace to a fit, and from a fit to the time of a job."""
