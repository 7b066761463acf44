"""Checks on a fit. Those here serve every model family."""
