"""Display the kernels that ran, and their source."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from opdiff.checks.finding import describe
from opdiff.checks.record import Record
from opdiff.fix.source.kernels import Kernel, Quote, SideSource
from opdiff.judge.findings import Difference
from opdiff.text.blocks import Block, Code, Fold, Heading, Link, Text
from opdiff.text.phrases import say

_LANGUAGES = {".py": "python", ".yaml": "yaml"}
_MOST_OPEN = 4  # kernels of a side whose source is shown unfolded


def source_blocks(record: Record, sides: Sequence[SideSource]) -> list[Block]:
    blocks: list[Block] = []
    for build, side in zip((record.subject, record.reference), sides, strict=True):
        quoted = [kernel for kernel in side.kernels if kernel.quotes]
        if any(quote.reason for quote in side.guilty):  # this side comes first, and the rest of it is folded
            fold = Fold(say("Everything that ran"), [*_overview(side), *_kernel_blocks(quoted)])
            blocks[:0] = [Heading(describe(build)), *guilty_blocks(side.guilty), fold]
            continue
        blocks += [Heading(describe(build)), *_overview(side)]
        has_finding = record.differences or side.died_in
        shown = suspect_kernels(record.differences, side) if has_finding else quoted[:_MOST_OPEN]
        blocks += _kernel_blocks(shown)
        if rest := [kernel for kernel in quoted if kernel not in shown]:
            blocks.append(Fold(say("The other kernels"), list(_kernel_blocks(rest))))
    return blocks


def guilty_blocks(quotes: Sequence[Quote]) -> Iterator[Block]:
    for quote in quotes:
        yield from [Text(quote.reason)] if quote.reason else ()
        yield from _quote_blocks(None, quote) if quote.file else ()


def what_runs(side: SideSource) -> Iterator[str]:
    if forward := _names(side.kernels, "forward"):
        yield say("Forward runs {kernels}.", kernels=forward)
    if backward := _names(side.kernels, "backward"):
        yield say("Backward runs {kernels}.", kernels=backward)
    if side.died_in and side.last:
        yield say("The last kernel to start was {kernel}.", kernel=side.last.name)


def _overview(side: SideSource) -> Iterator[Block]:
    """The kernels by name, and those of Paddle's for which there is no source."""
    yield from map(Text, [side.why_none] if side.why_none else what_runs(side))
    unknown = (k.name for k in side.kernels if k.backend and all(q.role != "runs" for q in k.quotes))
    if names := ", ".join(dict.fromkeys(unknown)):
        text = say(
            "No body for {kernels} was found in the wheel. A checkout of Paddle would have it.", kernels=names
        )
        has_checkout = any(quote.from_checkout for kernel in side.kernels for quote in kernel.quotes)
        yield Text(
            say("No body was found for {kernels}.", kernels=names) if has_checkout else text, quiet=True
        )
    for quote in side.raised_at:
        yield Link(say("The error is raised at"), f"{quote.file}:{quote.line}", quote.url)


def suspect_kernels(differences: Sequence[Difference], side: SideSource) -> list[Kernel]:
    """The kernels with source in the phase of the first difference, or only a declaration that explains it."""
    if side.died_in:
        return [side.last] if side.last and side.last.phase == side.died_in and side.last.quotes else []
    phase = "backward" if differences and differences[0].where.is_gradient else "forward"
    quoted = [kernel for kernel in side.kernels if kernel.quotes]
    declared = [kernel for kernel in quoted if kernel.main and kernel.main.role == "declaration"]
    in_phase = [kernel for kernel in quoted if kernel.phase == phase or kernel.kind == "composite"]
    return (declared or in_phase)[:_MOST_OPEN]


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
        yield Code(quote.excerpt, _LANGUAGES.get(PurePath(quote.file).suffix, "cpp"))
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


def _names(kernels: Sequence[Kernel], phase: str) -> str:
    """A derivative that launches nothing, such as that of a sum of two tensors, is named itself."""
    in_phase = [kernel for kernel in kernels if kernel.phase == phase]
    launched = [kernel for kernel in in_phase if kernel.kind == "kernel"] or in_phase
    return ", ".join(dict.fromkeys(kernel.name for kernel in launched))
