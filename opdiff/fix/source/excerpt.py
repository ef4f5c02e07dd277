"""The few lines of a kernel that a reader needs. The choice of lines is no claim about the cause."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from opdiff.checks.record import Record
from opdiff.fix.source.cpp import definitions, for_dtype
from opdiff.fix.source.kernels import MARK, Quote
from opdiff.fix.source.side import SideSource, linked
from opdiff.fix.source.wheel import headers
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
    is_kernel = quotes[-1].file.startswith("paddle/") and not quotes[-1].reason
    return quotes + [_brief(x, side.record) for x in (_helpers(quotes[-1], side) if is_kernel else ())]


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
    starts += [len(lines) - _LINES] if quote.is_python or quote.symbol.endswith("Kernel") else [0]
    start = max(starts[0], 0) if len(lines) > _LINES else 0
    kept = textwrap.dedent("\n".join(lines[start : start + _LINES]))
    return replace(quote, excerpt="...\n" * (start > 0) + kept + "\n..." * (start + _LINES < len(lines)))


def _helpers(quote: Quote, side: SideSource) -> Iterator[Quote]:
    """What these lines call, from their own file or among the functors, each in its version for this dtype."""
    own = definitions(side.path(quote).read_text("utf-8", "replace"), quote.file)
    by_name = headers(side.seen.package, side.build.commit).by_name
    for name in dict.fromkeys(_HELPER.findall(quote.excerpt or "")):
        known = own + [x for x in by_name[name.lower()] if "functor" in name.lower() and x.file != quote.file]
        variants = [x for x in known if x.name == name != quote.symbol and x.has_body and not x.is_cuda]
        if found := for_dtype(variants, side.kernels[-1].dtype):
            is_local = quote.from_checkout and found.file == quote.file
            yield linked(Quote(name, found.file, found.line, found.text, from_checkout=is_local), side.build)
