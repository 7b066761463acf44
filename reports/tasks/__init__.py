"""The findings and figures of task fits."""
