"""A real benchmark trace, whole jobs timed on the same cluster without the summing stage, and a
small program to learn.
"""

from pathlib import Path

TRACE = Path(__file__).with_name("trace.csv")
JOBS = Path(__file__).with_name("jobs.csv")
SCRIPT = Path(__file__).with_name("job.py")
