"""The content of a report, without its layout. `terminal`, `html` and `markdown` each render a list of blocks.

Every string in a block is plain text, which the renderers escape. A `Phrase` can also be translated.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Headline:
    """`differs · grad:x · nan-fill · torch is right`"""

    verdict: str
    parts: Sequence[str] = ()


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Link:
    """A few words, and then a place in some source, which is a link if its address is known."""

    text: str
    place: str
    url: str | None = None


@dataclass(frozen=True)
class Text:
    text: str
    quiet: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "text"

    @property
    def lines(self) -> list[str]:
        return [printable(line) for line in self.text.expandtabs().rstrip().split("\n")]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    sides: Sequence[int] = ()
    """The subject's column and the reference's, which get their colours."""
    words: Sequence[int] = ()
    """The columns that are aligned left. The others hold numbers."""


@dataclass(frozen=True)
class Fold:
    """Details that start out hidden."""

    title: str
    blocks: Sequence[Block]


Block = Headline | Heading | Link | Text | Bullets | Code | Table | Fold


def printable(text: str) -> str:
    """Escape control characters: in users' text they could send commands to a terminal or end a comment."""
    return "".join(c if c.isprintable() else " " if c.isspace() else ascii(c)[1:-1] for c in text)


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 2] + " …"
