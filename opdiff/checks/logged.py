"""What a log says about a call. A CPU's verdict on one that failed on a GPU must not read as "fixed"."""

from dataclasses import replace
from typing import Any

from opdiff.cases.logs import NO_OUTCOME, gpu_failure
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.judge.findings import Note
from opdiff.text.phrases import say

FAILED_ON_GPU = "failed-on-gpu"
BITWISE = "  # bitwise"


def with_comment(call: Any) -> Any:
    """A call that the log compared bit for bit says so itself, since a sweep keeps only its text."""
    return call + BITWISE if getattr(call, "outcome", "").lower() == "paddle_bitwise" else call


def with_standard_of(call: object, settings: Settings) -> Settings:
    if isinstance(call, str) and call.endswith(BITWISE) and not settings.standard.is_fixed:
        return replace(settings, standard=replace(settings.standard, bitwise=True))
    return settings


def gpu_warning(line: object) -> str | None:
    """What to say if this line is run on a CPU."""
    if not (outcome := gpu_failure(line)):
        return None
    logged = say("In the log this call failed on a GPU ({outcome}).", outcome=outcome)
    if outcome == NO_OUTCOME:
        logged = say("In the log this call began on a GPU, and has no outcome: it may have failed there.")
    return say(
        "{logged} Now it ran on the CPU, which has other kernels, so this doesn't show that it is fixed. On the GPU machine, use sides such as --subject paddle@cuda:gpu --reference torch@cuda:cuda.",
        logged=logged,
    )


def add_gpu_warning(record: Record, line: object) -> None:
    if (warning := gpu_warning(line)) and needs_gpu_warning(record.subject.device, record.verdict):
        record.notes.insert(0, Note("out", FAILED_ON_GPU, warning))


def needs_gpu_warning(device: str, verdict: str) -> bool:
    return device == "cpu" and verdict not in ("invalid", "no-twin", "too-large", "error")
