"""Nextflow's trace files and workflow diagrams."""
