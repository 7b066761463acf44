"""NIMO's active sampling (Shivam, Babu and Chase), as a strategy of the learning loop."""
