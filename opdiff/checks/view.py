"""Moved to `checks.finding`."""

from opdiff.checks.finding import cells, choose, outcome, places, shown_names, view  # noqa: F401
