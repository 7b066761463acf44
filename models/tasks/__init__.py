"""The joint model of the parts of a task."""
