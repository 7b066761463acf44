"""The thesis's model of a task, fitted by its own shortcuts or jointly."""
