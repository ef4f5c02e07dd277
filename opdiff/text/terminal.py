"""Blocks for a terminal."""

import unicodedata
from collections.abc import Iterable

from opdiff.text.blocks import Block, Bullets, Code, Fold, Heading, Headline, Link, Table, Text, printable
from opdiff.text.phrases import translated

_INDENT = "    "


def as_text(blocks: Iterable[Block], lang: str = "en", *, unfold: bool = False) -> str:
    """Folded details are left out, unless `unfold`."""
    lines: list[str] = []
    previous, was_quiet = None, False
    for block in translated(blocks, lang):
        if isinstance(block, Fold) and not unfold:
            continue
        continues = isinstance(previous, Headline | Heading | Text) and isinstance(block, Text | Bullets)
        is_quiet = isinstance(block, Text) and block.quiet
        if previous and not (continues and is_quiet == was_quiet):
            lines.append("")
        lines += _lines(block)
        previous, was_quiet = block, is_quiet
    return "\n".join(line.rstrip() for line in lines)


def _lines(block: Block) -> list[str]:
    match block:
        case Headline(verdict, parts):
            return [printable(" · ".join([verdict, *parts]))]
        case Heading(text):
            return [printable(text), "-" * _width(text)]
        case Link(text, place, url):
            return [printable(f"{text} {place}"), *([url] if url else [])]
        case Text(text):
            return [printable(text)]
        case Bullets(items):
            return [f"  - {printable(item)}" for item in items]
        case Code():
            return [_INDENT + line for line in block.lines]
        case Table():
            return _table(block)
    return [f"{printable(block.title)}:", *as_text(block.blocks, unfold=True).split("\n")]


def _table(table: Table) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]

    def padded(column: int, cell: str) -> str:
        padding = " " * (widths[column] - _width(cell))
        return cell + padding if column in table.words else padding + cell

    return [_INDENT + "   ".join(padded(*item) for item in enumerate(row)) for row in rows]


def _width(text: str) -> int:
    """A Chinese character takes two columns."""
    return sum(2 if unicodedata.east_asian_width(c) in ("W", "F") else 1 for c in text)
