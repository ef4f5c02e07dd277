"""One side's kernels for a result, with all the source that can be found for them."""

import math
import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from opdiff.checks.record import Record
from opdiff.fix.source import wheel
from opdiff.fix.source.checkout import Checkout
from opdiff.fix.source.kernels import MARK, Kernel, Observed, Quote, observe
from opdiff.fix.source.python import what_ran
from opdiff.fix.source.steps import blame
from opdiff.sides.calls import Absent, Build, Failure
from opdiff.sides.side import is_release
from opdiff.text.phrases import say

MOST_SUSPECTS = 4
_REPOSITORIES = {"paddle": "PaddlePaddle/Paddle", "torch": "pytorch/pytorch"}
_PYTHON_FOLDERS = {"paddle": "python/paddle", "torch": "torch"}
_GENERATED = re.compile(r"generated|/api/lib/|_api\.cc|/_C_ops|pybind/.*op_function|^build/")
_NUMBER = re.compile(r"(?<![\w.])\d+\.?\d*(?:[eE][-+]?\d+)?")


class SideSource:
    def __init__(self, record: Record, index: int, checkout: Checkout | None) -> None:
        self.record, self.index, self.checkout = record, index, checkout
        self.build, self.run = (record.subject, record.reference)[index], record.runs[index]
        is_traceable = not (self.build.recorded or record.settings.sides[index].is_compiled)
        self.seen = observe(record, index) if is_traceable else Observed()
        self.kernels = list(self.seen.kernels)
        for kernel in self.kernels:
            kernel.quotes = [linked(quote, self.build) for quote in self._quotes(kernel)]
        self._add_launcher()
        failure = self.run.failure
        self.died_in = failure.phase if failure and failure.kind in ("crash", "timeout") else ""
        """The phase in which the side crashed or hung."""

    @property
    def raised_at(self) -> list[Quote]:
        """The places that the side's error messages name."""
        errors = (x for x in (self.run.failure, *self.run.values.values()) if isinstance(x, Failure | Absent))
        places = dict.fromkeys(
            re.findall(r"\(at (paddle/[\w./-]+):(\d+)\)", " ".join(x.message for x in errors))
        )
        return [linked(Quote(Path(file).name, file, int(n), role="refers"), self.build) for file, n in places]

    @property
    def in_question(self) -> list[Kernel]:
        """What runs in the phase of the first difference."""
        kind = self.record.differences[0].where.kind if self.record.differences else "out"
        found = [kernel for kernel in self.kernels if (kernel.phase == "backward") == kind.startswith("grad")]
        return [kernel for kernel in found if kind == "grad2" and "double_grad" in kernel.name] or found

    @property
    def suspects(self) -> list[Kernel]:
        """The kernels with source in the phase of the first difference, or only a declaration that explains it."""
        quoted = [kernel for kernel in self.kernels if kernel.quotes]
        if self.died_in:
            return [kernel for kernel in quoted if kernel is self.seen.last and kernel.phase == self.died_in]
        declared = [kernel for kernel in quoted if kernel.main and kernel.main.role == "declaration"]
        in_phase = [kernel for kernel in quoted if kernel in self.in_question or kernel.kind == "composite"]
        return (declared or in_phase)[:MOST_SUSPECTS]

    @cached_property
    def guilty(self) -> list[Quote]:
        """Empty unless this side died, or is the one in which the first difference is followed."""
        is_followed = any(self.index == (d.right == "subject") for d in self.record.differences[:1])
        if not (self.kernels and (self.died_in or is_followed)):
            return []
        quotes = self.suspects[0].formula if len(self.suspects) == 1 else []
        if not any(quote.role == "declaration" for quote in quotes):  # which says all there is to say
            quotes = self._guilty_step() or quotes or self._kernel_without_body()
        if marked := next(self._marked_constants(quotes), None):
            quotes = [*(quote for quote in quotes if quote.reason), marked]
        return [linked(quote, self.build) for quote in quotes]

    def what_runs(self) -> Iterator[str]:
        if self.build.recorded:
            yield say("The results come from a dump, so the kernels are not known.")
        elif self.record.settings.sides[self.index].is_compiled:
            yield say("The kernels of a compiled graph can't be traced; check the call in eager mode.")
        elif not self.kernels:
            yield say("No kernel was seen to run.")
        if forward := self._names("forward"):
            yield say("Forward runs {kernels}.", kernels=forward)
        if backward := self._names("backward"):
            yield say("Backward runs {kernels}.", kernels=backward)
        if self.died_in and self.seen.last:
            yield say("The last kernel to start was {kernel}.", kernel=self.seen.last.name)

    def path(self, quote: Quote) -> Path:
        """Where this machine has the C++ file."""
        root = self.checkout.root if self.checkout and quote.from_checkout else self.seen.package / "include"
        return root / quote.file

    def _names(self, phase: str) -> str:
        """A derivative that launches nothing, such as that of a sum of two tensors, is named itself."""
        in_phase = [kernel for kernel in self.kernels if kernel.phase == phase]
        launched = [kernel for kernel in in_phase if kernel.kind == "kernel"] or in_phase
        return ", ".join(dict.fromkeys(kernel.name for kernel in launched))

    def _quotes(self, kernel: Kernel) -> Iterator[Quote]:
        if self.build.framework == "torch":
            yield from wheel.derivatives(self.seen.package, self.build.commit).get(kernel.name, ())
            return
        headers = wheel.headers(self.seen.package, self.build.commit)
        missing = (d.where for d in self.record.differences if d.cause == "missing-gradient")
        if any(self.run.array(where) is None for where in missing):
            yield from headers.declaration(kernel)
        yield from headers.quotes(kernel)
        yield from self.checkout.quotes(kernel) if self.checkout else ()

    def _add_launcher(self) -> None:
        """Python that launches several kernels is a composite. For one kernel, it is shown if there is no other source."""
        launcher = self.seen.launcher
        if not (launcher and (found := what_ran(Path(launcher["file"]), launcher["lines"]))):
            return
        quote = linked(self._python(launcher, *found), self.build)
        if self.seen.launches > 1:
            self.kernels.insert(0, Kernel(quote.symbol, "forward", "composite", quotes=[quote]))
        elif self.build.framework == "paddle" and not self.kernels[0].main:
            self.kernels[0].quotes.append(replace(quote, role="caller"))

    def _python(self, function: dict[str, Any], line: int, excerpt: str | None = None) -> Quote:
        file = os.path.relpath(function["file"], self.seen.package)
        return Quote(function["function"], f"{_PYTHON_FOLDERS[self.build.framework]}/{file}", line, excerpt)

    def _guilty_step(self) -> list[Quote]:
        """The Python that is at fault; or the line with a call that differs, and what is guilty within that call."""
        if not (found := blame(self.record, self.index)):
            return []
        within = SideSource(found.check, self.index, self.checkout).guilty if found.check else []
        places = [(step.file, step.line) for step in ([found.marked] if found.marked else found.steps)]
        file, line = places[0]
        callers = [x for x in self.seen.functions if any((x["file"], n) in places for n in x["lines"])]
        if not callers:
            return [Quote(say("Your function"), Path(file).name, line, reason=found.reason), *within]
        outermost = callers[-1]
        path, ran = Path(outermost["file"]), [line] if found.check else outermost["lines"]
        constant = self._line_with_constant(path, ran)
        if within and len(found.steps) == 1 and not constant:
            return within  # this function only passes the call on
        text = what_ran(path, ran, line if found.marked else constant) or (line, None)
        return [replace(self._python(outermost, *text), reason=found.reason), *within]

    def _kernel_without_body(self) -> list[Quote]:
        """If a single kernel is in question, its name in C++ is what the reader can search for."""
        if self.died_in or [bool(kernel.backend) for kernel in self.in_question] != [True]:
            return []
        declared = wheel.headers(self.seen.package, self.build.commit).functions(self.in_question[0])
        reason = say(
            "This kernel computes it. The wheel only declares it, so search Paddle's source for its name."
        )
        return [Quote(x.name, x.file, x.line, role="refers", reason=reason) for x in declared[:1]]

    def _marked_constants(self, quotes: list[Quote]) -> Iterator[Quote]:
        """A kernel's own file is searched whole, as its helpers are there."""
        for quote in quotes if self.record.differences else ():
            if quote.reason or not quote.file.startswith("paddle/"):
                continue
            path, span = self.path(quote), range(quote.line, quote.line + str(quote.excerpt).count("\n") + 1)
            is_own = "_kernel" in path.name and "activation" not in path.name
            if line := self._line_with_constant(path, span, or_anywhere=is_own):
                lines = path.read_text("utf-8", "replace").split("\n")
                lines[line - 1] += f"  // {MARK}"
                excerpt = textwrap.dedent("\n".join(lines[max(0, line - 5) : line + 4])).strip("\n")
                constant = f"{self.record.differences[0].constant:g}"
                reason = say("The marked line has the constant {n}.", n=constant)
                yield replace(quote, line=line, excerpt=excerpt, reason=reason)

    def _line_with_constant(self, path: Path, among: Iterable[int], or_anywhere: bool = False) -> int:
        """The first line that has the mechanism's constant, or 0. A factor comes from sizes; 1 and 2 are everywhere."""
        difference = self.record.differences[0]
        if (size := abs(difference.constant or 0)) in (0, 1, 2) or difference.mechanism_kind == "factor":
            return 0
        lines = dict(enumerate(re.sub("(//|#).*", "", path.read_text("utf-8", "replace")).split("\n"), 1))
        numbers = (
            (n, x) for n in [*among, *(lines if or_anywhere else ())] for x in _NUMBER.findall(lines[n])
        )
        return next((n for n, number in numbers if math.isclose(float(number), size, rel_tol=1e-3)), 0)


def linked(quote: Quote, build: Build) -> Quote:
    """Add a link to GitHub. Only a release is sure to be there, and generated files are not."""
    is_public = is_release(build.version) and re.fullmatch(r"[0-9a-f]{40}", build.commit)
    if not (is_public and quote.file) or quote.from_checkout or _GENERATED.search(quote.file):
        return quote
    root = f"https://github.com/{_REPOSITORIES[build.framework]}/blob/{build.commit}"
    return replace(quote, url=f"{root}/{quote.file}#L{quote.line}")
