"""Moved to `examine`."""

from opdiff.checks.examine import plan_for  # noqa: F401
