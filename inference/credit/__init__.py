"""From a survey to a fit, and from a fit to band probabilities."""
