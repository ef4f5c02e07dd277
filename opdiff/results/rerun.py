"""Moved to `result` and `Settings.on_sides`."""

from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.results.result import case_with_its_inputs  # noqa: F401


def settings_for(record: Record) -> Settings:
    return record.settings.on_sides()
