"""The thesis's own model of a task: Normal errors, its regressors and no run effects."""
