"""The thesis's model of a task: Normal errors, its regressors and no run effects."""
