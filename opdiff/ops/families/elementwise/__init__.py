"""Operators whose result at a position depends only on the inputs there."""
