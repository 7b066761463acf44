"""From a task fit to the time of a job."""
