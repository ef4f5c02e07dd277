"""Blocks for a terminal."""

from __future__ import annotations

from collections.abc import Iterable

from opdiff.text.blocks import (
    Block,
    Bullets,
    Code,
    Fold,
    Heading,
    Headline,
    Link,
    Table,
    Text,
    code_lines,
    printable,
)

_INDENT = "    "


def as_text(blocks: Iterable[Block], *, unfold: bool = False) -> str:
    """Folded details are left out, unless `unfold`."""
    lines: list[str] = []
    previous = None
    for block in blocks:
        if isinstance(block, Fold) and not unfold:
            continue
        runs_on = isinstance(previous, Headline | Heading | Text) and isinstance(block, Text | Bullets)
        if previous and not (runs_on and _is_quiet(block) == _is_quiet(previous)):
            lines.append("")
        lines += _lines(block)
        previous = block
    return "\n".join(line.rstrip() for line in lines)


def _is_quiet(block: Block) -> bool:
    return isinstance(block, Text) and block.quiet


def _lines(block: Block) -> list[str]:
    match block:
        case Headline(verdict, parts):
            return [printable(" · ".join([verdict, *parts]))]
        case Heading(text):
            return [printable(text), "-" * len(text)]
        case Link(text, place, url):
            return [printable(f"{text} {place}"), *([url] if url else [])]
        case Text(text):
            return [printable(text)]
        case Bullets(items):
            return [f"  - {printable(item)}" for item in items]
        case Code():
            return [_INDENT + line for line in code_lines(block)]
        case Table():
            return _table(block)
    return [f"{printable(block.title)}:", *as_text(block.blocks, unfold=True).split("\n")]


def _table(table: Table) -> list[str]:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layout = "   ".join(f"{{:{'<' if i in table.words else '>'}{n}}}" for i, n in enumerate(widths))
    return [_INDENT + layout.format(*row) for row in rows]
