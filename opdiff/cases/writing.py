"""Moved to `cases.arguments`."""

from opdiff.cases.arguments import spell, write  # noqa: F401
