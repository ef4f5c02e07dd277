"""Record the operator calls of Paddle's or torch's code."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opdiff.cases import stored
from opdiff.cases.arguments import write
from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.recording.checking import RECORDED, Checker
from opdiff.recording.findings import Omission
from opdiff.recording.graph import RecordedCall
from opdiff.recording.nonfinite import NonFinite
from opdiff.recording.recorder import Recorder
from opdiff.recording.report import Findings, by_reason
from opdiff.text.blocks import Block, Headline, Table
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MEMORY = 2**31
_OPTIONS = "order", "timeout", "rtol", "atol", "bitwise", "audit"


class Calls(Viewable, Sequence[RecordedCall]):
    """The distinct calls that were recorded, in the order of execution. Each has a `case`, a `layer` and a `line`."""

    def __init__(self, memory: int = MEMORY, results: bool = False) -> None:
        if not (isinstance(memory, int | float) and memory > 0):
            raise OpdiffError(f"memory must be a positive number of bytes, not {memory!r}")
        self._recorder, self._stack = Recorder(memory, results), ExitStack()
        self._recording = self._recorder.recording

    def __enter__(self) -> Calls:
        self._stack.enter_context(self._recorder.running())
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def __getitem__(self, index: Any) -> Any:
        return self._recording.calls[index]

    def __len__(self) -> int:
        return len(self._recording.calls)

    @property
    def not_recorded(self) -> list[Omission]:
        """The operators of which some calls were not kept, and why."""
        return list(self._recording.omissions)

    def check(
        self, subject: Any = None, reference: Any = None, seed: int = 0, *, progress: bool = True, **more: Any
    ) -> Findings:
        """Replay each call alone on two sides, and list the operators that differ on this data.

        By default a call runs on its own device: Paddle's against torch, and torch's against the truth.
        Either side can be "recorded", for the results that `record(results=True)` kept. The other keywords
        are `order`, `timeout`, `rtol`, `atol`, `bitwise` and `audit`, as in `opdiff.check`.
        """
        if unknown := more.keys() - set(_OPTIONS):
            raise OpdiffError(f"check has no option {min(unknown)}; it takes {', '.join(_OPTIONS)}")
        if not (self or self.not_recorded):
            raise OpdiffError("no operator was called while recording, so there is nothing to check")
        if RECORDED in (subject, reference) and not self._recorder.keeps_results:
            raise OpdiffError("the results were not kept; use opdiff.record(results=True)")
        return Checker(self._recording, subject, reference, seed=seed, **more).findings(progress)

    def first_nonfinite(self) -> NonFinite | None:
        """The call that gave birth to a NaN or an inf that reached the loss or a gradient, with `phase` and `path`."""
        return Checker(self._recording, None, None).first_nonfinite()

    def plot(self) -> Figure:
        """The largest magnitude of each output and gradient along the step, and where they are NaN or inf."""
        from opdiff.recording.plot import magnitude_plot  # matplotlib is slow to import

        return magnitude_plot(self._recording, self.first_nonfinite())

    def save(self, path: str | os.PathLike[str], values: int = 4096) -> Path:
        """Write a list for `opdiff sweep`. Tensors of more than `values` elements go to `opdiff-values/` beside it."""
        path = Path(path).expanduser()
        store = partial(stored.store, stored.folder_of(path))
        try:
            cases = (call.case for call in self if not call.bare.callables)
            lines = [write(x.api, x.args, x.kwargs, x.upstream, values, store) for x in cases]
            lines += [x.call.bare.brief(0) for x in self._recording.steps if not x.call.is_kept]
            write_whole(path, "".join(f"{line}\n" for line in dict.fromkeys(lines)))
        except OSError as error:
            raise OpdiffError(f"can't save to {path}: {error.strerror}") from None
        return path

    def _blocks(self) -> list[Block]:
        apis: dict[str, list[RecordedCall]] = {}
        for call in self:
            apis.setdefault(call.api, []).append(call)
        rows = [(api, str(len(calls)), calls[0].layer, calls[0].line) for api, calls in apis.items()]
        size = f"{self._recording.bytes_used / 1e6:,.1f}"
        return [
            Headline(say("{count} distinct calls, in {size} MB", count=len(self), size=size)),
            Table((say("operator"), say("calls"), say("first in"), say("at")), rows, words=(0, 2, 3)),
            *by_reason(say("Not recorded"), self.not_recorded),
        ]


def record(*, memory: int = MEMORY, results: bool = False) -> Calls:
    """Record the operators that Paddle's or torch's code calls inside `with`, with their inputs and upstream gradients.

    The copies take at most `memory` bytes; calls beyond that are listed as not recorded.
    With `results`, this device's outputs and gradients are kept too, to serve as a side.
    """
    return Calls(memory, results)
