"""The few lines of a kernel that a reader needs. The choice of lines is no claim about the cause."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from opdiff.checks.record import Record
from opdiff.fix.source.cpp import Definition, definitions, for_dtype
from opdiff.fix.source.kernels import MARK, Quote
from opdiff.fix.source.side import SideSource, linked
from opdiff.fix.source.wheel import is_utility
from opdiff.text.phrases import say

_LINES = 12
_ROUTINE = re.compile(
    r"^ *(?:PADDLE_ENFORCE\w*|VLOG)\([^;]*;\n"  # checks of the arguments
    r"|^ *//.*\n|^ *\n|^ *template ?<[^{;]*?>\n|^.* FwdDeps\(\) \{[^}]*\}\n"
    r"|^  \w+\([^;{]*\)\s+: [^;{]*\{\}\n"  # a constructor
    r"|^  using AttrPair .*\n|^.* GetAttrs\(\) \{[^;]*;\s*\}\n"  # a functor's list of options
    r"|^  if \(.*numel\(\) == 0.*\{\n(?:    .*\n)*?    return;\n  \}\n"  # the way out for empty tensors
    r"|^ *auto \w+ =\s+EigenVector<\w+>::Flatten\([^;]*;\n"  # a tensor under another name
    r"|^ *private:\n|^  [\w:<>* ]+ \w+_;\n",  # members
    re.MULTILINE,
)
_PARAMETERS = re.compile(r"\((?:[^(){};\n]+,\n){2,}[^(){};]+\)(?=( const)? \{)")
_HELPER = re.compile(r"(?<![.>\w])(?<!public )(?!Inverse)(\w+Functor\b|\w+(?=[<(]))")


def excerpts(side: SideSource) -> list[Quote]:
    """The guilty lines, or else the formulas; and then the helpers that the last of them calls."""
    if not side.kernels:
        return []
    if side.raised_at:
        return [replace(side.raised_at[0], reason=say("The error is raised here."))]
    quotes = [_brief(x, side.record) for x in side.guilty or [x for k in side.suspects for x in k.formula]]
    if side.died_in or not quotes:
        return [*(Quote(reason=sentence) for sentence in side.what_runs()), *quotes]
    is_kernel = (last := quotes[-1]).file.startswith("paddle/") and last.role == "runs" and not last.reason
    return quotes + [_brief(x, side.record) for x in (_helpers(last, side) if is_kernel else ())]


def _brief(quote: Quote, record: Record) -> Quote:
    """Long code is cut to what leads to its mark, a cast or an option's branch; or else to its end or its start."""
    if quote.role == "declaration" or not quote.excerpt:
        return quote
    lines = _PARAMETERS.sub("(...)", _ROUTINE.sub("", quote.excerpt)).split("\n")
    options = [*record.case.args, *record.case.kwargs.values()] if record.case else []
    clues = [f'== "{x}"' for x in options if isinstance(x, str) and not quote.is_python]
    clues += ["Cast" for difference in record.differences if difference.cause == "conversion"]
    starts = [n + 2 - _LINES for n, line in enumerate(lines) if MARK in line]
    starts += [n for clue in clues for n, line in enumerate(lines) if clue in line]
    starts += [len(lines) - _LINES] if quote.is_python or lines[0].startswith("void ") else [0]
    start = max(starts[0], 0) if len(lines) > _LINES else 0
    kept = textwrap.dedent("\n".join(lines[start : start + _LINES]))
    return replace(quote, excerpt="...\n" * (start > 0) + kept + "\n..." * (start + _LINES < len(lines)))


def _helpers(quote: Quote, side: SideSource) -> list[Quote]:
    """What these lines call; or else the rest of their function. Each is in its version for this dtype."""
    known = list(_visible(quote, side))
    whole = next((x.text for x in known if (x.file, x.line) == (quote.file, quote.line)), "")
    for text in (quote.excerpt or "", whole):
        names = [x for x in dict.fromkeys(_HELPER.findall(text)) if x != quote.symbol and not is_utility(x)]
        names = [x for x in names if x.endswith("Functor")] or names  # which has the formula
        chosen = (for_dtype([x for x in known if x.name == name], side.kernels[-1].dtype) for name in names)
        if found := [replace(x.quote("runs", None), from_checkout=quote.from_checkout) for x in chosen if x]:
            return [linked(x, side.build) for x in found]
    return []


def _visible(quote: Quote, side: SideSource) -> Iterator[Definition]:
    """The definitions in its file and in the helpers' headers that it includes; in a checkout, in their `.cc` too."""
    headers = re.findall(r'#include "(paddle/phi/kernels/(?:funcs|impl|cpu)/\S+)\.h"', _text(quote, side))
    for file in (quote.file, *(header + suffix for header in headers for suffix in (".h", ".cc"))):
        found = definitions(_text(replace(quote, file=file), side), file)
        yield from (x for x in found if x.has_body and not x.is_cuda)


def _text(quote: Quote, side: SideSource) -> str:
    return path.read_text("utf-8", "replace") if (path := side.path(quote)).exists() else ""
