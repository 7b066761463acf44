"""Getting observations: readers, validation, simulators and the bundled example."""
