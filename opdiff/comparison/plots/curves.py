"""Moved to `comparison.plots.values`."""

from opdiff.comparison.plots.values import curves  # noqa: F401
