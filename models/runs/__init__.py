"""The Gaussian process of whole runs."""
