"""The sections that every model family shares."""
