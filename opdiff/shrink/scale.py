"""Try a call that is too large for the machine at about a million elements."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from opdiff.cases import msprobe
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.errors import LineError
from opdiff.judge.findings import Note
from opdiff.shrink import editing
from opdiff.text.phrases import say

ELEMENTS = 1_000_000
_MEMORY = 1 << 30  # so that an outer product of two long vectors is refused, and tried again shorter


def examine_scaled(case_or_line: Case | str, settings: Settings) -> Record:
    """Like `examine`, but a large call is made smaller first, and a note says so."""
    if isinstance(case_or_line, str) and msprobe.COMMENT.search(case_or_line):
        return examine(case_or_line, settings)  # a dump has one size
    settings = settings.for_line(case_or_line)
    try:
        case = Case.parse(case_or_line) if isinstance(case_or_line, str) else case_or_line
    except LineError:
        return examine(case_or_line, settings)
    limited = replace(settings, memory=min(settings.memory, _MEMORY))
    sizes = [*map(math.prod, _shapes(case)), *(x.storage_size for x in case.tensors)]
    as_given = examine(case, limited) if max(sizes, default=0) <= 2 * ELEMENTS else None
    if as_given and as_given.verdict != "too-large":
        return replace(as_given, settings=settings)
    tried: list[Record] = []
    for elements in (ELEMENTS, math.isqrt(ELEMENTS)):
        for smaller in dict.fromkeys(scaled_down(case, elements)):
            tried.append(record := examine(smaller, limited))
            if record.checked or record.verdict in ("crash", "timeout", "no-kernel", "no-twin"):
                return _noted(record, case, settings)
        if tried and all(record.verdict != "too-large" for record in tried):
            break
    best = min(tried, key=lambda record: record.verdict == "too-large", default=None)
    return _noted(best, case, settings) if best else examine(case, settings)


def scaled_down(case: Case, elements: int) -> Iterator[Case]:
    """Smaller calls, the closest to the original first. Only running one tells whether it is still valid."""
    shapes = _shapes(case)
    for sizes in (_longest_first(shapes, elements), _evenly(shapes, elements)):
        if sizes:
            yield _with_counts(smaller := editing.resized(case, sizes), case, sizes)
            if case.tensors != smaller.tensors:
                yield smaller


def _shapes(case: Case) -> list[editing.Shape]:
    """Those of the tensors, and those that the arguments ask for."""
    asked = [name for name in editing.arguments(case) if "shape" in name and not _is_reshape(case, name)]
    shapes = [x.shape for x in case.tensors]
    shapes += [tuple(n for n in editing.integers(case, name.__eq__) if n > 0) for name in asked]
    return shapes or [(n,) for n in editing.integers(case) if n > 0]


def _is_reshape(case: Case, name: str) -> bool:
    """Whether the argument only rearranges a tensor's elements, so that it follows the tensor."""
    shape = editing.integers(case, name.__eq__)
    return "shape" in name and any(editing.can_reshape(shape, x.size) for x in case.tensors[:1])


def _longest_first(shapes: list[editing.Shape], elements: int) -> dict[int, int]:
    """Shorten the longest axes first. A length of 1 would broadcast, so the least is 2."""
    sizes: dict[int, int] = {}
    for shape in sorted(shapes, key=math.prod, reverse=True):
        for n, repeats in sorted(Counter(shape).items(), reverse=True):
            size = math.prod(sizes.get(m, m) for m in shape)
            if size > 1.5 * elements and n > 2:
                sizes[n] = max(2, round(sizes.get(n, n) * (elements / size) ** (1 / repeats)))
    return sizes


def _evenly(shapes: list[editing.Shape], elements: int) -> dict[int, int]:
    """Cap all axes at one power of two, which groups, strides and equal splits are likely to divide."""
    cap = 1 << elements.bit_length()
    while cap > 2 and any(math.prod(min(n, cap) for n in shape) > 2 * elements for shape in shapes):
        cap //= 2
    return {n: cap for shape in shapes for n in shape if n > cap}


def _with_counts(smaller: Case, case: Case, sizes: dict[int, int]) -> Case:
    """Sizes and positions among the arguments shrink with the shortest axis that they fitted in."""
    kept = {n for x in case.tensors for n in x.shape if n not in sizes}

    def scaled(count: int) -> int:
        n = min((n for n in sizes if sizes[n] < abs(count) <= n), default=None)
        if n is None or count in kept:
            return count
        return int(math.copysign(max(1, abs(count) * sizes[n] // n), count))

    before, after = editing.arguments(case), editing.arguments(smaller)
    untouched = {name for name in before if before[name] == after[name] and not _is_reshape(case, name)}
    return editing.map_integers(smaller, scaled, lambda name: name in untouched and editing.is_count(name))


def _noted(record: Record, original: Case, settings: Settings) -> Record:
    text = say(
        "Scaled down from {line}. Faults that need 2^31 elements or more can't show at this size.",
        line=original.brief(),
    )
    return replace(record, settings=settings, notes=[*record.notes, Note("out", "scaled", text)])
