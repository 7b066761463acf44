"""Figures and pages about credit outcomes."""
