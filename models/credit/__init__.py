"""The multinomial logit Gaussian process (MLGP)."""
