"""Each side's kernels for a result, with all the source that can be found for them."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.fix.source.checkout import Checkout
from opdiff.fix.source.cpp import definitions
from opdiff.fix.source.derivatives import derivatives
from opdiff.fix.source.excerpt import brief, helpers
from opdiff.fix.source.headers import headers
from opdiff.fix.source.kernels import Kernel, Quote, SideSource, around, line_with
from opdiff.fix.source.observe import Observed, observe
from opdiff.fix.source.python import what_ran
from opdiff.fix.source.steps import blame
from opdiff.fix.source.view import source_blocks, suspect_kernels, what_runs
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
        self.guilty = self._sides[0].guilty or self._sides[1].guilty
        """The few lines at which the first difference arises, from the outermost Python to the kernel."""

    @property
    def subject(self) -> list[Kernel]:
        return self._sides[0].kernels

    @property
    def reference(self) -> list[Kernel]:
        return self._sides[1].kernels

    def to_dict(self) -> dict[str, list[dict[str, Any]]]:
        sides = {"subject": self.subject, "reference": self.reference}
        data = {name: [kernel.to_dict() for kernel in kernels] for name, kernels in sides.items()}
        return data | ({"guilty": [quote.to_dict() for quote in self.guilty]} if self.guilty else {})

    def _excerpts(self, side: int) -> list[Quote]:
        """Those of the side that is to change, and then the other's formula."""
        reason = say("For comparison, the code of {side}:", side=self._record.names[1 - side])
        others = (replace(x, reason=reason) for x in self._sides[1 - side].excerpts[:1] if x.excerpt)
        return [*self._sides[side].excerpts, *others]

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
    source = SideSource(kernels, raised_at, died_in=died_in, last=seen.last)
    if died_in or any(index == (difference.right == "subject") for difference in record.differences[:1]):
        suspects = suspect_kernels(record.differences, source)
        quotes = suspects[0].formula if len(suspects) == 1 else []
        if not any(quote.role == "declaration" for quote in quotes):  # which says all there is to say
            quotes = _guilty_step(record, index, seen, checkout) or quotes
        if marked := next(_constants(quotes, record, seen.package, checkout), None):
            quotes = [*(quote for quote in quotes if quote.reason), marked]
        source.guilty = [_linked(quote, build) for quote in quotes]
    source.excerpts = [
        _linked(x, build) for x in _excerpts(record, source, seen.package, build.commit, checkout)
    ]
    return source


def _excerpts(
    record: Record, side: SideSource, wheel: Path, commit: str, files: Checkout | None
) -> list[Quote]:
    """The guilty lines, or else the formulas; and then the helpers that the last of them calls."""
    quotes = side.guilty or [x for k in suspect_kernels(record.differences, side) for x in k.formula]
    quotes = [brief(quote, record) for quote in quotes]
    if side.raised_at:
        return [replace(side.raised_at[0], reason=say("The error is raised here."))]
    if side.died_in or not quotes:
        return [*(Quote(reason=sentence) for sentence in what_runs(side)), *quotes]
    if not (last := quotes[-1]).file.startswith("paddle/") or last.reason:
        return quotes
    own = definitions(_path(last, wheel, files).read_text("utf-8", "replace"), last.file)
    functors = (x for name, xs in headers(wheel, commit).by_name.items() if "functor" in name for x in xs)
    called = helpers(last, [*own, *(x for x in functors if x.file != last.file)], side.kernels[-1].dtype)
    return [*quotes, *(brief(x, record) for x in called)]


def _path(quote: Quote, wheel: Path, files: Checkout | None) -> Path:
    return (files.root if files and quote.from_checkout else wheel / "include") / quote.file


def _guilty_step(record: Record, index: int, seen: Observed, checkout: Checkout | None) -> list[Quote]:
    """The Python that is at fault; or the line with a call that differs, and what is guilty within that call."""
    if not (found := blame(record, index)):
        return []
    within = _of_side(found.check, index, checkout).guilty if found.check else []
    places = [(step.file, step.line) for step in ([found.marked] if found.marked else found.steps)]
    callers = [x for x in seen.functions if any((x["file"], n) in places for n in x["lines"])]
    path, line = Path(callers[-1]["file"] if callers else places[0][0]), places[0][1]  # the last is outermost
    quote = Quote(say("Your function"), path.name, line)
    if callers:
        ran = [line] if found.check else callers[-1]["lines"]
        constant = line_with(record.differences[0], path, ran)
        if within and len(found.steps) == 1 and not constant:
            return within  # this function only passes the call on
        text = what_ran(path, ran, line if found.marked else constant) or (line, None)
        quote = Quote(callers[-1]["function"], f"python/paddle/{os.path.relpath(path, seen.package)}", *text)
    return [replace(quote, reason=found.reason), *within]


def _constants(quotes: list[Quote], record: Record, wheel: Path, files: Checkout | None) -> Iterator[Quote]:
    """A kernel's own file is searched whole, as its helpers are there."""
    for quote in (x for x in quotes if x.file.startswith("paddle/") and not x.reason and record.differences):
        path = _path(quote, wheel, files)
        span = range(quote.line, quote.line + str(quote.excerpt).count("\n") + 1)
        is_own = "_kernel" in path.name and "activation" not in path.name
        if line := line_with(record.differences[0], path, span, or_anywhere=is_own):
            reason = say("The marked line has the constant {n}.", n=f"{record.differences[0].constant:g}")
            yield replace(quote, line=line, excerpt=around(path, line), reason=reason)


def _with_launcher(seen: Observed, build: Build) -> list[Kernel]:
    """Python that launches several kernels is a composite. For one kernel, it is shown if there is no other source."""
    if not (seen.launcher and seen.package):
        return seen.kernels
    path, name, first = Path(seen.launcher["file"]), seen.launcher["function"], seen.kernels[0]
    if not (found := what_ran(path, seen.launcher["lines"])):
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
    if not (is_public and quote.file) or quote.from_checkout or _GENERATED.search(quote.file):
        return quote
    root = f"https://github.com/{_REPOSITORIES[build.framework]}/blob/{build.commit}"
    return replace(quote, url=f"{root}/{quote.file}#L{quote.line}")
