"""`paddle.nn.functional`, and the fused layers of `paddle.incubate`."""
