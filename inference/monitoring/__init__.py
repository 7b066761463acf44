"""What `check` does for every family: judge a run by its forecast, and update a forecast."""
