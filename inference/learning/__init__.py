"""The loop that chooses runs, makes them, and learns from them."""
