"""Last bits: the order of operations and of roundings with which each side computes a result."""
