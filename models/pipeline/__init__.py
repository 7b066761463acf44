"""The model of a pipeline's tasks."""
