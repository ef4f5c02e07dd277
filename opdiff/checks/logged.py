"""Moved to `cases.logs` and `Settings.for_line`."""

from opdiff.cases.logs import BITWISE, FAILED_ON_GPU, gpu_warning, needs_gpu_warning, with_comment  # noqa: F401
from opdiff.checks.settings import Settings


def with_standard_of(call: object, settings: Settings) -> Settings:
    return settings.for_line(call)
