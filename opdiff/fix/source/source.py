"""Each side's kernels for a result, with all the source that can be found for them."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.fix.source.checkout import Checkout
from opdiff.fix.source.derivatives import derivatives
from opdiff.fix.source.headers import headers
from opdiff.fix.source.kernels import Kernel, Quote, SideSource
from opdiff.fix.source.observe import Observed, observe
from opdiff.fix.source.python import what_ran
from opdiff.fix.source.view import source_blocks
from opdiff.sides.calls import Absent, Build, Failure, Run
from opdiff.sides.side import is_release
from opdiff.text.blocks import Block
from opdiff.text.phrases import say
from opdiff.text.terminal import as_text
from opdiff.text.viewable import Viewable

_REPOSITORIES = {"paddle": "PaddlePaddle/Paddle", "torch": "pytorch/pytorch"}
_PYTHON_FOLDERS = {"paddle": "python/paddle", "torch": "torch"}
_GENERATED = re.compile(r"generated|/api/lib/|_api\.cc|/_C_ops|pybind/.*op_function|^build/")


class Source(Viewable):
    """The kernels that ran on each side, in order, with their source where it was found."""

    def __init__(self, record: Record, checkout: str | os.PathLike[str] | None = None) -> None:
        if not record.settings.is_resolved:
            raise OpdiffError("source is read from the installed builds; rerun() a loaded result first")
        if record.case is None or not any(run.values or run.failure for run in record.runs):
            raise OpdiffError(f"the call did not run, so it has no kernels: {record.summary}")
        files = None if checkout is None else Checkout(Path(checkout).expanduser())
        self._record, self._sides = record, [_of_side(record, index, files) for index in (0, 1)]

    @property
    def subject(self) -> list[Kernel]:
        return self._sides[0].kernels

    @property
    def reference(self) -> list[Kernel]:
        return self._sides[1].kernels

    def to_dict(self) -> dict[str, list[dict[str, Any]]]:
        sides = {"subject": self.subject, "reference": self.reference}
        return {name: [kernel.to_dict() for kernel in kernels] for name, kernels in sides.items()}

    def __repr__(self) -> str:
        return as_text(self._blocks(), unfold=True)

    def _blocks(self) -> list[Block]:
        return source_blocks(self._record, self._sides)


def _of_side(record: Record, index: int, checkout: Checkout | None) -> SideSource:
    build, run = (record.subject, record.reference)[index], record.runs[index]
    raised_at = [_linked(quote, build) for quote in _raised_at(run)]
    if build.recorded:
        return SideSource(why_none=say("The results come from a dump, so the kernels are not known."))
    if record.settings.sides[index].is_compiled:
        why = say("The kernels of a compiled graph can't be traced; check the call in eager mode.")
        return SideSource([], raised_at, why)
    seen = observe(record, index)
    if not (seen.kernels and seen.package):
        return SideSource([], raised_at, say("No kernel was seen to run."))
    for kernel in seen.kernels:
        if build.framework == "torch":
            quote = derivatives(seen.package, build.commit).get(kernel.name)
            kernel.quotes = [quote] if quote else []
        else:
            known = headers(seen.package, build.commit)
            declared = known.declaration(kernel) if _lacks_a_gradient(record, index) else None
            kernel.quotes = [*filter(None, [declared]), *known.quotes(kernel)]
            kernel.quotes += checkout.quotes(kernel) if checkout else []
    kernels = _with_launcher(seen, build)
    for kernel in kernels:
        kernel.quotes = [_linked(quote, build) for quote in kernel.quotes]
    died_in = run.failure.phase if run.failure and run.failure.kind in ("crash", "timeout") else ""
    return SideSource(kernels, raised_at, died_in=died_in, last=seen.last)


def _with_launcher(seen: Observed, build: Build) -> list[Kernel]:
    """Python that launches several kernels is a composite. For one kernel, it is shown if there is no other source."""
    if not (seen.launcher and seen.package):
        return seen.kernels
    path, name, first = Path(seen.launcher["file"]), seen.launcher["function"], seen.kernels[0]
    if not (found := what_ran(path, name, seen.launcher["lines"])):
        return seen.kernels
    quote = Quote(name, f"{_PYTHON_FOLDERS[build.framework]}/{path.relative_to(seen.package)}", *found)
    if seen.launches > 1:
        return [Kernel(name, "forward", "composite", quotes=[quote]), *seen.kernels]
    if build.framework == "paddle" and not first.main:
        first.quotes.append(replace(quote, role="caller"))
    return seen.kernels


def _lacks_a_gradient(record: Record, index: int) -> bool:
    return any(
        difference.cause == "missing-gradient" and record.runs[index].array(difference.where) is None
        for difference in record.differences
    )


def _raised_at(run: Run) -> list[Quote]:
    errors = (x for x in (run.failure, *run.values.values()) if isinstance(x, Failure | Absent))
    messages = " ".join(error.message for error in errors)
    places = dict.fromkeys(re.findall(r"\(at (paddle/[\w./-]+):(\d+)\)", messages))
    return [Quote(Path(file).name, file, int(line), role="refers") for file, line in places]


def _linked(quote: Quote, build: Build) -> Quote:
    """Add a link to GitHub. Only a release is sure to be there, and generated files are not."""
    is_public = is_release(build.version) and re.fullmatch(r"[0-9a-f]{40}", build.commit)
    if not is_public or quote.from_checkout or _GENERATED.search(quote.file):
        return quote
    root = f"https://github.com/{_REPOSITORIES[build.framework]}/blob/{build.commit}"
    return replace(quote, url=f"{root}/{quote.file}#L{quote.line}")
