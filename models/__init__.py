"""PyMC graphs, priors and the maths that prediction shares with them."""
