"""Products, norms, linear systems and factorisations."""
