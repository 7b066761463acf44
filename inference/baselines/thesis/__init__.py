"""The thesis's model of a task, fitted by its closed forms or by joint inference."""
