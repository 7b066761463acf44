"""The workflow file: steps, what each waits for, and how often it repeats."""
