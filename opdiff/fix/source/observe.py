"""Run a record's call again on one side, and read from the worker's log what it ran."""

import json
import re
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opdiff.checks.planning import plan_for
from opdiff.checks.record import Record
from opdiff.fix.source.kernels import Kernel
from opdiff.sides import pool
from opdiff.sides.calls import MARK, Call
from opdiff.sides.messages import Packed

# Paddle logs a kernel's key, and then the kernel that it chose, whose layout tells a view's or a sparse one.
_EVENT = re.compile(
    rf"^{MARK}(?P<note>.*)$"
    r"|\] (?P<name>\w+) (?:API|api (?P<sparse>sparse)) kernel key: \[(?P<backend>\w+), [^,]+, (?P<dtype>\w+)\]"
    r'|\] \w+ (?:API |api sparse )?kernel: \{"input":\[\s*(?:"|backend: )\w+, +(?:layout: )?(?P<layout>STRIDED|SPARSE_\w+)',
    re.MULTILINE,
)
_CONVERSIONS = ("to_dense_grad", "to_sparse_coo_grad")


@dataclass
class Observed:
    package: Path | None = None
    """The framework's folder."""
    kernels: list[Kernel] = field(default_factory=list)
    """Each once, in the order of their first launch."""
    last: Kernel | None = None
    launches: int = 0
    """How many kernels forward launched."""
    launcher: dict[str, Any] | None = None
    """The innermost Python function that launched them all: its `file`, `function` and the `lines` that ran."""
    functions: list[dict[str, Any]] = field(default_factory=list)  # the same, of each that launched any


def observe(record: Record, index: int) -> Observed:
    assert record.case is not None
    plan = plan_for(record.case, record.settings)
    side, call = plan.settings.sides[index], plan.calls_with(record.inputs)[index]
    with tempfile.NamedTemporaryFile(prefix="opdiff-") as log:
        watched = _with_second_order(call, record)
        pool.answer(side, "watcher.watch", watched, log.name, timeout=record.settings.timeout)
        pool.refresh(side)  # the call may be one that damages its worker
        seen = _read(log.read().decode("latin-1"))  # one character a byte, as the worker counts
    seen.kernels = _without_runner_kernels(seen.kernels, call)
    return seen


def _with_second_order(call: Call, record: Record) -> Call:
    if not record.directions:
        return call
    upstream = {where: Packed.of(g) for where, g in record.upstream.items()}
    directions = {name: Packed.of(v) for name, v in record.directions.items()}
    return replace(call, upstream=upstream, directions=directions, differentiate=tuple(directions))


def _read(log: str) -> Observed:
    seen, phase, launched = Observed(), "", list[int]()
    found: list[Kernel] = []
    for event in _EVENT.finditer(log):
        note = json.loads(event["note"] or "{}")
        if name := event["name"] or note.get("kernel"):
            key = event.groupdict("")
            found.append(Kernel(name, phase, "kernel", key["backend"], key["sparse"].upper(), key["dtype"]))
            if phase == "forward":
                launched.append(event.start())
                seen.launches, seen.launcher = len(launched), None
        elif event["layout"] and found:
            found[-1].layout = event["layout"]
        elif "node" in note:
            found.append(Kernel(note["node"], phase, "derivative"))
        elif "package" in note:
            seen.package = Path(note["package"])
        elif "phase" in note:
            phase, launched = note["phase"], []
        elif "start" in note:
            seen.functions.append(note)
            if launched and note["start"] <= launched[0]:
                seen.launcher = seen.launcher or note
    seen.kernels = [kernel for i, kernel in enumerate(found) if kernel not in found[:i]]
    seen.last = seen.kernels[seen.kernels.index(found[-1])] if found else None
    return seen


def _without_runner_kernels(kernels: list[Kernel], call: Call) -> list[Kernel]:
    """Backward also passes through the copies and conversions that the runner makes around the call."""
    ours = set(_CONVERSIONS if call.sparse else ())
    if call.receiver or call.route == "function":
        ours |= {"assign"} - {kernel.name for kernel in kernels if kernel.phase == "forward"}
    return [kernel for kernel in kernels if kernel.phase == "forward" or kernel.name not in ours]
