"""Moved to `comparison.tables`."""

from opdiff.comparison.tables import View  # noqa: F401
