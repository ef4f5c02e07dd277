"""`paddle._C_ops`: the kernels behind the public functions, which recorded models call directly."""
