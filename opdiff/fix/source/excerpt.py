"""The few lines of a kernel that a reader needs. The choice of lines is no claim about the cause."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import replace

from opdiff.checks.record import Record
from opdiff.fix.source.cpp import Definition, for_dtype
from opdiff.fix.source.kernels import MARK, Quote

_LINES = 12
_ROUTINE = re.compile(
    r"^ *(?:PADDLE_ENFORCE\w*|VLOG)\([^;]*;\n"  # checks of the arguments
    r"|^ *//.*\n|^ *\n|^ *template ?<[^{;]*?>\n|^.* FwdDeps\(\) \{[^}]*\}\n"
    r"|^  \w+\([^;{]*\)\s+: [^;{]*\{\}\n"  # a constructor
    r"|^ *private:\n|^  [\w:<>* ]+ \w+_;\n",  # members
    re.MULTILINE,
)
_PARAMETERS = re.compile(r"\((?:[^(){};\n]+,\n){2,}[^(){};]+\)(?=( const)? \{)")


def brief(quote: Quote, record: Record) -> Quote:
    """Long code is cut to its mark, a cast or an option's branch; or else to a kernel's end, or to its start."""
    if quote.role == "declaration" or not quote.excerpt:
        return quote
    lines = _PARAMETERS.sub("(...)", _ROUTINE.sub("", quote.excerpt)).split("\n")
    options = [*record.case.args, *record.case.kwargs.values()] if record.case else []
    clues = [MARK, *(f'== "{x}"' for x in options if isinstance(x, str))]
    clues += ["Cast" for difference in record.differences if difference.cause == "conversion"]
    usual = len(lines) - _LINES * 2 // 3 if quote.symbol.endswith("Kernel") else 0
    start = next((n for clue in clues for n, line in enumerate(lines) if clue in line), usual)
    start = start if len(lines) > _LINES else 0
    kept = textwrap.dedent("\n".join(lines[start : start + _LINES]))
    return replace(quote, excerpt="...\n" * (start > 0) + kept + "\n..." * (start + _LINES < len(lines)))


def helpers(quote: Quote, known: list[Definition], dtype: str) -> Iterator[Quote]:
    """What these lines call, each in its version for this dtype."""
    for name in dict.fromkeys(re.findall(r"(?<![.>\w])(?!Inverse)(\w+)[<(]", quote.excerpt or "")):
        variants = [x for x in known if x.name == name != quote.symbol and x.has_body and not x.is_cuda]
        if found := for_dtype(variants, dtype):
            is_local = quote.from_checkout and found.file == quote.file
            yield Quote(name, found.file, found.line, found.text, from_checkout=is_local)
