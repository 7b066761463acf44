"""One module for each model family, with its `Family` and its public functions."""
