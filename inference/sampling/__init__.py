"""Running NUTS, and measuring how well it ran."""
