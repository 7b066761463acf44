"""The classifiers that the credit GP is compared with. Each tunes itself on its training rows."""
