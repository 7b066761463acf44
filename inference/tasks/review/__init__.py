"""The statistics behind a task fit's checks and figures."""
