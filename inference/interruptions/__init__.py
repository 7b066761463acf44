"""Machines that are cheaper, and can be taken away while they work."""
