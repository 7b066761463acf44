"""PyMC graphs, priors and the maths that prediction shares with them."""

from forerun.models.caches import redirect_if_home_is_read_only

# Whatever uses Numba or PyTensor imports this package first.
redirect_if_home_is_read_only()
