"""A real benchmark trace, and whole jobs timed on the same cluster without the summing stage."""

from pathlib import Path

TRACE = Path(__file__).with_name("trace.csv")
JOBS = Path(__file__).with_name("jobs.csv")
