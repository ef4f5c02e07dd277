"""Hand a part's operator calls to the engine, and test whether those that differ are why the part does."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import paddle

from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.keys import OUT, Key
from opdiff.models.causes import Measured
from opdiff.models.model import Model, dtype_of
from opdiff.recording import nests
from opdiff.recording.calls import Calls
from opdiff.recording.findings import Finding
from opdiff.recording.gaps import ErrorNorms
from opdiff.sides.named import resolve
from opdiff.sides.worker.adapter import Tensor
from opdiff.sides.worker.intercept import Invocation, intercepted
from opdiff.text.phrases import say


def by_operators(measured: Measured) -> tuple[list[Finding], bool]:
    """The operators to blame, and whether they account for all that differs."""
    part, calls = measured.part, Calls()
    measured.changed(around=lambda: calls)
    sides = [resolve(f"{m.side.name}:{m.side.device}".removesuffix(":cpu")) for m in part.models]
    settings = Settings(sides[0], sides[1], part.seed)
    records = {
        call.number: (call, call.examine(settings)) for call in calls if not call.api.endswith(".clone")
    }
    differing = {n: record for n, (_, record) in records.items() if record.verdict == "differs"}
    if not differing:
        return [], False
    grafts = {n: record for first, record in differing.items() for n in records[first][0].numbers}
    after = measured.changed(around=lambda: _grafted(part.models[0], grafts))
    left = [where for where in measured.suspects if after.gaps.get(where, ErrorNorms()).is_suspect]
    left = [where for where in left if not measured.gaps[where].is_closed_in(after.gaps[where])]
    if any(run.failure for run in after.part.runs) or left == measured.suspects:
        return [], False
    evidence = say(
        "It is the framework's doing: with torch's results for this call, the layer's difference is gone."
    )
    found: dict[object, Finding] = {}
    for n, record in differing.items():
        first, *rest = record.differences
        record.differences = [replace(first, evidence=(*first.evidence, evidence)), *rest]
        call = records[n][0]
        found.setdefault((call.api, call.line), Finding.at(part.joint.path, "framework", record, call.line))
    return list(found.values()), not left


@contextmanager
def _grafted(model: Model, records: Mapping[int, Record]) -> Iterator[None]:
    """Have these calls, by number, give the reference's results, forward and backward."""

    def handle(call: Invocation) -> Any:
        result = call.run()
        if (record := records.get(call.number)) is None or record.runs[1].failure:
            return result
        theirs, outputs = record.runs[1], nests.leaves(result, OUT, model.is_tensor)
        inputs = dict(zip(record.inputs, call.tensors, strict=False))

        def tensor(where: Key, like: Tensor) -> Tensor:
            array = theirs.array(where)
            return paddle.zeros_like(like) if array is None else model.leaf(array, dtype_of(like))

        class Graft(paddle.autograd.PyLayer):
            @staticmethod
            def forward(context: Any, *_: Tensor) -> tuple[Tensor, ...]:
                return tuple(tensor(where, y) for where, y in outputs.items())

            @staticmethod
            def backward(context: Any, *_: Tensor) -> tuple[Tensor, ...]:
                return tuple(tensor(Key.of("grad", name), x) for name, x in tracked.items())

        for name, x in inputs.items():
            if theirs.array(where := Key.of("after", name)) is not None:
                paddle.assign(tensor(where, x), x)
        tracked = {name: x for name, x in inputs.items() if model.is_tracked(x)}
        new = Graft.apply(*tracked.values()) if tracked else Graft.forward(None)
        grafts = dict(zip(outputs, new if isinstance(new, list | tuple) else [new], strict=True))
        return nests.mapped(result, OUT, model.is_tensor, lambda where, _: grafts[where])

    with intercepted(handle):
        yield
