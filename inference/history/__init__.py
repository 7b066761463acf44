"""The recurring jobs in a history folder: what changed, what was unusual, and what can be saved."""
