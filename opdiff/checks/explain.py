"""Moved to `checks.examine`."""

from opdiff.checks.examine import explained  # noqa: F401
