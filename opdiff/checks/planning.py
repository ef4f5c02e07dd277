"""Moved to `examine` and `Settings.for_case`."""

from opdiff.checks.examine import plan_for  # noqa: F401
from opdiff.checks.settings import Settings


def settled(case, settings: Settings) -> Settings:  # type: ignore[no-untyped-def]
    return settings.for_case(case)
