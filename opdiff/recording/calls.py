"""Record the operator calls of Paddle code, and check each on its own."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdiff.cases import stored
from opdiff.checks.record import Record
from opdiff.checks.settings import TIMEOUT, Settings
from opdiff.durable import write_whole
from opdiff.errors import OpdiffError, SideError
from opdiff.recording.findings import Finding, Omission, Point
from opdiff.recording.gaps import gaps
from opdiff.recording.recorded_call import RecordedCall
from opdiff.recording.report import Findings
from opdiff.shrink.symptom import signature
from opdiff.text.blocks import Block, Bullets, Headline, Table
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    from opdiff.recording.recorder import Recorder

MEMORY = 2**31
RECORDED = "recorded"


class Calls(Viewable, Sequence[RecordedCall]):
    """The distinct calls that were recorded, in the order of execution. Each has a `case`, a `layer` and a `line`."""

    def __init__(self, memory: int = MEMORY, results: bool = False) -> None:
        from opdiff.recording.recorder import Recorder  # it imports Paddle

        self._recorder: Recorder = Recorder(memory, results)
        self._stack = ExitStack()

    def __enter__(self) -> Calls:
        self._stack.enter_context(self._recorder.running())
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def __getitem__(self, index: Any) -> Any:
        return self._recorder.calls[index]

    def __len__(self) -> int:
        return len(self._recorder.calls)

    @property
    def not_recorded(self) -> list[Omission]:
        """The operators of which some calls were not kept, and why."""
        return list(self._recorder.omissions)

    def check(
        self,
        subject: Any = "paddle",
        reference: Any = "torch",
        seed: int = 0,
        *,
        timeout: float = TIMEOUT,
        progress: bool = True,
        **standard: Any,
    ) -> Findings:
        """Replay each call alone on two sides, and list the operators that differ on this data.

        Either side can be "recorded", for the results that `record(results=True)` kept. The other keywords
        are `rtol`, `atol`, `bitwise` and `audit`, as in `opdiff.check`.
        """
        if unknown := standard.keys() - {"rtol", "atol", "bitwise", "audit"}:
            raise OpdiffError(f"check has no option {min(unknown)}; it takes rtol, atol, bitwise and audit")
        if not (self or self.not_recorded):
            raise OpdiffError("no operator was called; run the model inside `with opdiff.record() as calls:`")
        sides = {"subject": subject, "reference": reference}
        live = ["paddle" if side == RECORDED else side for side in sides.values()]
        settings = Settings.of(live[0], live[1], seed, timeout=timeout, **standard)
        found: dict[object, Finding] = {}
        confirmed: set[str] = set()
        points, omissions, shortfall = [], self.not_recorded, self._recorder.shortfall
        is_replay = RECORDED in (subject, reference)
        if is_replay and not self._recorder.keeps_results:
            raise OpdiffError("the results were not kept; use opdiff.record(results=True)")
        for call in progress_bar(progress, iterable=self, unit="call"):
            if is_replay and not call.results:
                omissions.append(Omission("not-recorded", call.api, say("Its results were not kept.")))
                continue
            dumps: dict[str, Any] = {role: call.recorded for role, side in sides.items() if side == RECORDED}
            try:
                record = call.examine(replace(settings, confirm=call.api not in confirmed, **dumps))
            except OpdiffError as error:
                if isinstance(error, SideError):
                    raise
                omissions.append(Omission("invalid", call.api, str(error)))  # results that fit no live run
                continue
            if record.verdict in ("match", "differs"):
                points.append(_point(call, record))
                if is_replay and call.upstream and not call.is_replayed:
                    reason = say("Its gradients were not kept, so only its outputs were compared.")
                    omissions.append(Omission("not-recorded", call.api, reason))
                    shortfall = shortfall or "no-twin"
            if record.verdict in ("differs", "crash", "timeout"):
                confirmed.add(call.api)  # in fresh workers, which takes too long to do for every call
                kind = call.layer, call.line, call.api, signature(record)
                found.setdefault(kind, Finding.at(call.layer, "framework", record, call.line))
            elif record.verdict == "no-kernel":
                shortfall = "no-kernel"
                reason = say(
                    'A side has no kernel for their dtypes. Name one that has, or use record(results=True) and check("recorded").'
                )
                omissions.append(Omission(record.verdict, call.api, reason))
            elif record.verdict != "match":
                omissions.append(Omission(record.verdict, call.api, record.summary))
        counts = {"compared": len(points), "calls": len(self)}
        scope = say(
            "{compared} of {calls} distinct calls were compared, each with its real inputs.", **counts
        )
        return Findings(list(found.values()), scope, points, omissions, shortfall=shortfall)

    def save(self, path: str | os.PathLike[str], values: int = 4096) -> Path:
        """Write a list for `opdiff sweep`. Tensors of more than `values` elements go to `opdiff-values/` beside it."""
        path = Path(path).expanduser()
        store = partial(stored.store, stored.folder_of(path))
        try:
            lines = [*(call.line_for_a_sweep(values, store) for call in self), *self._recorder.too_large]
            write_whole(path, "".join(f"{line}\n" for line in dict.fromkeys(lines)))
        except OSError as error:
            raise OpdiffError(f"can't save to {path}: {error.strerror}") from None
        return path

    def _blocks(self) -> list[Block]:
        apis: dict[str, list[RecordedCall]] = {}
        for call in self:
            apis.setdefault(call.api, []).append(call)
        rows = [(api, str(len(calls)), calls[0].layer, calls[0].line) for api, calls in apis.items()]
        size = f"{self._recorder.used / 1e6:,.1f}"
        blocks: list[Block] = [
            Headline(say("{count} distinct calls, in {size} MB", count=len(self), size=size)),
            Table((say("operator"), say("calls"), say("first in"), say("at")), rows, words=(0, 2, 3)),
        ]
        items = [say("{what}: {reason}", what=x.what, reason=x.reason) for x in self.not_recorded]
        return [*blocks, Headline(say("Not recorded")), Bullets(items)] if items else blocks


def record(*, memory: int = MEMORY, results: bool = False) -> Calls:
    """Record the operators that Paddle code calls inside `with`, with their inputs and upstream gradients.

    The copies take at most `memory` bytes; calls beyond that are listed as not recorded.
    With `results`, this device's outputs and gradients are kept too, to serve as a side.
    """
    if "paddle" not in sys.modules:
        raise OpdiffError("record() watches the Paddle of this process; import paddle first")
    if not (isinstance(memory, int | float) and memory > 0):
        raise OpdiffError(f"memory must be a positive number of bytes, not {memory!r}")
    return Calls(memory, results)


def _point(call: RecordedCall, record: Record) -> Point:
    found, differs = gaps(record.runs), record.verdict == "differs"
    label, floor = (
        f"{call.layer} {call.api.rpartition('.')[2]}",
        max((x.limit for x in found.values()), default=0),
    )
    return Point.of(label.strip(), call.layer, found, floor, differs)
