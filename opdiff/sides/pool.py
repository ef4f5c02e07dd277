"""The sides that this process keeps running."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from opdiff.errors import SideError
from opdiff.sides.calls import Absent, Build, Call, Failure, Question, Run
from opdiff.sides.process import START_LIMIT, SideProcess
from opdiff.sides.side import Side, scrubbed

_MOST = 8  # each holds a few hundred MB
_PARALLEL_BYTES = 1 << 26

_processes: dict[Side, SideProcess] = {}
_lock = threading.RLock()


def _process(side: Side) -> SideProcess:
    if side.cannot_start:
        raise SideError(side.cannot_start)
    process = _processes.pop(side, None)
    if process is None or not process.alive:
        if process:
            process.close()
        process = SideProcess(side)
    _processes[side] = process  # now the most recently used
    if len(_processes) > _MOST:
        _processes.pop(next(iter(_processes))).close()
    return process


def launch(side: Side) -> None:
    """Begin to start a side, and don't wait for it."""
    with _lock:
        _process(side)


def builds(*sides: Side) -> list[Build]:
    """Start these sides, all at once, and say what they are. Raises `SideError`."""
    with _lock:
        return [process.build for process in [_process(side) for side in sides]]


def pin(core: int, *sides: Side) -> None:
    """Run this process and these sides on one core. For a small call, waking another costs more than it saves."""
    with _lock:
        builds(*sides)
        for side in sides:
            _process(side).pin(core)
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, {core})


def known_build(side: Side) -> Build:
    """For a call that was never run, which is no reason to start a side."""
    process = _processes.get(side)
    return process.build if process and process.alive else Build(side.name, side.framework, "", side.device)


def are_fresh(*sides: Side) -> bool:
    return not any(side in _processes and _processes[side].served for side in sides)


def ask(requests: Sequence[tuple[Side, Any]], timeout: float) -> list[Any]:
    """Send each side its request, and collect the answers. An interrupt stops the running calls."""
    with _lock:
        processes = [_process(side) for side, _ in requests]
        try:
            for process, (_, request) in zip(processes, requests, strict=True):
                process.send(request, timeout)
            return [process.receive() for process in processes]
        finally:
            for process in processes:
                process.abandon()


def run(calls: Sequence[tuple[Side, Call]], timeout: float) -> list[Run]:
    """Run the calls side by side; or in turn, if they share a worker or would crowd the memory."""
    size = sum(packed.bits.nbytes for packed in calls[0][1].inputs.values())
    if len(calls) > 1 and (size > _PARALLEL_BYTES or len({side for side, _ in calls}) < len(calls)):
        return [run([call], timeout)[0] for call in calls]
    runs = [_unpacked(reply, side) for (side, _), reply in zip(calls, ask(calls, timeout), strict=True)]
    for (side, _), result in zip(calls, runs, strict=True):
        if _has_damaged_worker(side, result):
            refresh(side)
    return runs


def run_batches(batches: Sequence[tuple[Side, list[Call]]], timeout: float) -> list[list[Run | None]]:
    """Each side's runs. None stands for one too large to send along, or lost with its worker."""
    found: list[list[Run | None]] = []
    for (side, calls), answers in zip(batches, ask(batches, timeout), strict=True):
        answers = [None] * len(calls) if isinstance(answers, Failure) else answers
        found.append([None if x is None else _unpacked(x, side) for x in answers])
    return found


def parameters(side: Side, api: str, are_tensors: tuple[bool, ...] = ()) -> tuple[str, ...]:
    """The names of an operator's positional parameters in this build. The arguments choose among overloads."""
    names = answer(side, "parameters", api, are_tensors)
    return () if isinstance(names, Failure) else names


def documentation(side: Side, api: str) -> str:
    text = answer(side, "documentation", api)
    return "" if isinstance(text, Failure) else text


def answer(side: Side, name: str, *args: Any, timeout: float = START_LIMIT) -> Any:
    """The answer to a `Question`, or a `Failure`."""
    return ask([(side, Question(name, args))], timeout)[0]


def _unpacked(reply: Failure | tuple[Any, Any], side: Side) -> Run:
    def redacted(reason: Any) -> Any:
        return replace(reason, message=scrubbed(reason.message, side))

    values, twin = (reply, None) if isinstance(reply, Failure) else reply
    if isinstance(values, Failure):
        return Run(failure=redacted(values), twin=twin)
    arrays = {k: redacted(v) if isinstance(v, Absent) else v.unpack() for k, v in values.items()}
    return Run(arrays, twin=twin)


def _has_damaged_worker(side: Side, result: Run) -> bool:
    """After some errors on a device, every later call in that process fails."""
    if result.failure and result.failure.kind == "crash":
        return True
    is_at_risk = side.device != "cpu" and result.problems & {"raises", "error", "too-large", "no-kernel"}
    return bool(is_at_risk) and answer(side, "is_sound") is not True


def refresh(*sides: Side) -> None:
    """Have the next call on these sides run in a worker that has run nothing else."""
    with _lock:
        for side in sides:
            if side in _processes:
                _processes[side].refresh()


@atexit.register
def close() -> None:
    while _processes:
        _processes.popitem()[1].close()


def _forget() -> None:
    global _lock
    _lock = threading.RLock()
    while _processes:
        _processes.popitem()[1].disown()


os.register_at_fork(after_in_child=_forget)
