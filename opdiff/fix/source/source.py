"""Display the kernels that ran on each side, and their source."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from opdiff.checks.finding import describe
from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.fix.source.checkout import Checkout
from opdiff.fix.source.excerpt import excerpts
from opdiff.fix.source.kernels import Kernel, Quote
from opdiff.fix.source.side import MOST_SUSPECTS, SideSource
from opdiff.text.blocks import Block, Code, Fold, Heading, Link, Text
from opdiff.text.phrases import say
from opdiff.text.terminal import as_text
from opdiff.text.viewable import Viewable

_LANGUAGES = {".py": "python", ".yaml": "yaml"}


class Source(Viewable):
    """The kernels that ran on each side, in order, with their source where it was found."""

    def __init__(self, record: Record, checkout: str | os.PathLike[str] | None = None) -> None:
        if not record.settings.is_resolved:
            raise OpdiffError("source is read from the installed builds; rerun() a loaded result first")
        if record.case is None or not any(run.values or run.failure for run in record.runs):
            raise OpdiffError(f"the call did not run, so it has no kernels: {record.summary}")
        files = None if checkout is None else Checkout(Path(checkout).expanduser())
        self._record, self._sides = record, [SideSource(record, index, files) for index in (0, 1)]
        self.subject, self.reference = (side.kernels for side in self._sides)
        self.guilty = self._sides[0].guilty or self._sides[1].guilty
        """The few lines at which the first difference arises, from the outermost Python to the kernel."""

    def to_dict(self) -> dict[str, list[dict[str, Any]]]:
        sides = {"subject": self.subject, "reference": self.reference}
        data = {name: [kernel.to_dict() for kernel in kernels] for name, kernels in sides.items()}
        return data | ({"guilty": [quote.to_dict() for quote in self.guilty]} if self.guilty else {})

    def _excerpts(self, side: int) -> list[Quote]:
        """Those of the side that is to change, and then the other's formula."""
        reason = say("For comparison, the code of {side}:", side=self._record.names[1 - side])
        others = [x for x in excerpts(self._sides[1 - side])[:1] if x.excerpt and not x.is_python]
        return [*excerpts(self._sides[side]), *(replace(x, reason=reason) for x in others)]

    def __repr__(self) -> str:
        return as_text(self._blocks(), unfold=True)

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for side in self._sides:
            heading, quoted = Heading(describe(side.build)), [x for x in side.kernels if x.quotes]
            if any(quote.reason for quote in side.guilty):  # this side comes first, and the rest is folded
                fold = Fold(say("Everything that ran"), [*_overview(side), *_kernel_blocks(quoted)])
                blocks[:0] = [heading, *guilty_blocks(side.guilty), fold]
                continue
            shown = side.suspects if self._record.differences or side.died_in else quoted[:MOST_SUSPECTS]
            blocks += [heading, *_overview(side), *_kernel_blocks(shown)]
            if rest := [kernel for kernel in quoted if kernel not in shown]:
                blocks.append(Fold(say("The other kernels"), list(_kernel_blocks(rest))))
        return blocks


def guilty_blocks(quotes: Sequence[Quote]) -> Iterator[Block]:
    for quote in quotes:
        yield from [Text(quote.reason)] if quote.reason else ()
        yield from _quote_blocks(None, quote) if quote.file else ()


def _overview(side: SideSource) -> Iterator[Block]:
    """The kernels by name, and those of Paddle's for which there is no source."""
    yield from map(Text, side.what_runs())
    unknown = (k.name for k in side.kernels if k.backend and all(q.role != "runs" for q in k.quotes))
    if names := ", ".join(dict.fromkeys(unknown)):
        advice = say(
            "No body for {kernels} was found in the wheel. A checkout of Paddle would have it.", kernels=names
        )
        text = say("No body was found for {kernels}.", kernels=names) if side.checkout else advice
        yield Text(text, quiet=True)
    for quote in side.raised_at:
        yield Link(say("The error is raised at"), f"{quote.file}:{quote.line}", quote.url)


def _kernel_blocks(kernels: Sequence[Kernel]) -> Iterator[Block]:
    """The function around a quoted functor, or behind a declaration, is folded."""
    for kernel in kernels:
        folded = [quote for quote in kernel.quotes if quote.role == "runs" and quote not in kernel.formula]
        yield from (block for x in kernel.quotes if x not in folded for block in _quote_blocks(kernel, x))
        yield from (Fold(quote.symbol, list(_quote_blocks(kernel, quote))) for quote in folded)


def _quote_blocks(kernel: Kernel | None, quote: Quote) -> Iterator[Block]:
    label = _label(kernel, quote) if kernel else say("{symbol}", symbol=quote.symbol)
    label = say("{label}, in the checkout", label=label) if quote.from_checkout else label
    yield Link(say("{label}:", label=label), f"{quote.file}:{quote.line}", quote.url)
    if quote.excerpt:
        yield Code(quote.excerpt, _LANGUAGES.get(Path(quote.file).suffix, "cpp"))
    if quote.caveat:
        yield Text(quote.caveat, quiet=True)


def _label(kernel: Kernel, quote: Quote) -> str:
    facts = {"kernel": kernel.name, "symbol": quote.symbol, "device": quote.device or "CPU, CUDA"}
    if kernel.kind == "composite":
        return say("{kernel} is written in Python, and ran these lines", **facts)
    if kernel.kind == "derivative":
        return say("The derivative of {symbol}", **facts)
    return {
        "runs": say("{kernel} runs {symbol}", **facts),
        "other-device": say("The version of {kernel} for the other device, {device}", **facts),
        "declaration": say("{kernel} has no output for some of the inputs", **facts),
        "caller": say("The Python that launched {kernel}", **facts),
        "refers": say("{kernel} refers to {symbol}", **facts),
        "registration": say("{kernel} is registered for {device}", **facts),
        "backward": say("The inputs and outputs of {kernel}", **facts),
        "test": say("The unit test of {kernel}", **facts),
    }[quote.role]
