"""Run a record's call again on one side, and read from the worker's log what it ran."""

from __future__ import annotations

import json
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opdiff.engine.planning import plan_for
from opdiff.engine.record import Record
from opdiff.sides import pool
from opdiff.sides.calls import Call
from opdiff.sides.watching import MARK, Watch
from opdiff.sides.wire import Packed
from opdiff.source.kernels import Kernel

_KEY = re.compile(r"\] (\w+) (?:API|api (sparse)) kernel key: \[(\w+), \w+, (\w+)\]")
_CHOSEN = re.compile(r'\] (\w+) (?:api sparse )?kernel: \{"input":\[\s*(?:"\w+, (\w+),)?')
_EVENT = re.compile(rf"^{MARK}(?P<note>.*)$|(?P<key>{_KEY.pattern})|{_CHOSEN.pattern}", re.MULTILINE)


@dataclass
class Observed:
    package: Path | None = None
    """The framework's folder."""
    kernels: list[Kernel] = field(default_factory=list)
    """Each once, in the order of their first launch."""
    launches: int = 0
    """How many kernels forward launched."""
    launcher: dict[str, Any] | None = None
    """The innermost Python function that launched them all: its `file`, `function` and the `lines` that ran."""


def observe(record: Record, index: int) -> Observed:
    assert record.case is not None
    plan = plan_for(record.case, record.settings)
    side, call = plan.settings.sides[index], plan.calls_with(record.inputs)[index]
    with tempfile.NamedTemporaryFile(prefix="opdiff-") as log:
        pool.ask([(side, Watch(_at_its_order(call, record), log.name))], record.settings.timeout)
        pool.refresh(side) if record.runs[index].failure else None  # the call may have damaged the worker
        seen = _read(log.read().decode("latin-1"))  # one character a byte, as the worker counts
    seen.kernels = [kernel for kernel in seen.kernels if not _undoes_our_own(kernel, call, seen.kernels)]
    return seen


def _at_its_order(call: Call, record: Record) -> Call:
    if not record.directions:
        return call
    upstream, directions = (
        {k: Packed.of(x) for k, x in fed.items()} for fed in (record.upstream, record.directions)
    )
    return replace(call, upstream=upstream, directions=directions, differentiate=tuple(directions))


def _read(log: str) -> Observed:
    seen, phase, launched = Observed(), "forward", list[int]()
    found: list[Kernel] = []
    for event in _EVENT.finditer(log):
        note = json.loads(event["note"] or "{}")
        if chosen := _CHOSEN.match(event[0]):  # the API's name gives way to the kernel's
            found[-1].name, found[-1].layout = chosen[1], chosen[2] or ""
        elif key := _KEY.match(event[0]):
            found.append(Kernel(key[1], phase, backend=key[3], dtype=key[4]))
        elif "kernel" in note:
            found.append(Kernel(note["kernel"], phase))
        elif "node" in note:
            found.append(Kernel(note["node"], phase, "derivative"))
        elif "package" in note:
            seen.package = Path(note["package"])
        elif "phase" in note:
            phase, launched = note["phase"], []
        elif (
            launched and note["start"] <= launched[0] and (not seen.launcher or len(launched) > seen.launches)
        ):
            seen.launcher, seen.launches = note, len(launched)
        if event["key"] or "kernel" in note:
            launched.append(event.start())
    seen.kernels = [kernel for i, kernel in enumerate(found) if kernel not in found[:i]]
    return seen


def _undoes_our_own(kernel: Kernel, call: Call, kernels: list[Kernel]) -> bool:
    """Backward also passes through the copies and conversions that the runner makes around the call."""
    is_copied = (call.receiver or call.route == "function") and Kernel("assign", "forward").name not in [
        other.name for other in kernels if other.phase == "forward"
    ]
    ours = ["assign"] * bool(is_copied) + ["to_dense_grad", "coo_to_dense_grad", "to_dense"] * bool(
        call.sparse
    )
    return kernel.phase == "backward" and kernel.name in ours
