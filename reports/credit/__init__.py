"""Figures and pages about credit bands."""
