"""From a trace to the record of a task fit."""
