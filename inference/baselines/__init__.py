"""Reproductions of published methods, which forerun's models are compared with."""
