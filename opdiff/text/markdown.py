"""Blocks for a pull request or an issue on GitHub."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from html import escape
from typing import Any

from opdiff.text.blocks import Block, Bullets, Code, Heading, Headline, Link, Table, Text, clipped, printable
from opdiff.text.html import framed, rendered, unframed
from opdiff.text.phrases import LANGUAGES, code_runs, say, translated

LIMIT = 60_000  # a body holds 65,536 characters, and the author needs some of them
_LONGEST_SENTENCE = 2_000

# Backslashes don't stop GitHub from notifying @name or linking #12, but a code span does.
_WORD = re.compile(r"[!-~]*[!-+\-/-9<-~]")  # a run of ASCII, less any closing , . : ;
_ACTIVE = re.compile(r"[@#*`\\$~]|\]\(|\[\^|<[^=]|&\w+;|(?<![^\W_])_|:\w+:|://|www\.|(?i:gh-)\d")
_OPENS_A_BLOCK = re.compile(r"^(\d+(?=[.)] )|(?=[-+] |[>\[]|-+$))")

_PADDLE_TEMPLATE = """\
### PR Category
Operator Mechanism

### PR Types
Bug fixes

### Description
{description}
### 是否引起精度变化
{answer}
"""


class Copyable(str):
    """Text to paste elsewhere. A notebook shows a preview of it, with a button that copies it."""

    preview: Sequence[Block] = ()

    def versions(self) -> Mapping[str, Copyable]:
        """The text in each language that it has, its own first. The key is empty if that is unknown."""
        return {"": self}

    def _preview_html(self) -> str:
        return unframed(self.preview or [Code(self)])

    def _repr_html_(self) -> str:
        return framed(rendered("text/templates/copy.html", text=self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


class Markdown(Copyable):
    _lang = ""

    def written(self, preview: Sequence[Block], lang: str, write: Callable[[str], Markdown]) -> Markdown:
        """Note how it looks, its language, and the function that writes it in another."""
        self.preview, self._lang, self._write = preview, lang, write
        return self

    def versions(self) -> Mapping[str, Copyable]:
        others = [lang for lang in LANGUAGES if self._lang and lang != self._lang]
        return {self._lang: self} | {lang: self._write(lang) for lang in others}

    def _preview_html(self) -> str:
        return unframed(self.preview) if self.preview else _as_page(self)

    def _repr_markdown_(self) -> str:
        return str(self)


def as_markdown(
    blocks: Iterable[Block], lang: str = "en", *, changes_precision: bool | None = None
) -> Markdown:
    """Blocks that don't fit GitHub's limit are left out, and the text says so.

    An answer to `changes_precision` wraps the text in Paddle's PR template, which asks that question.
    """
    kept, parts, room = [], [], LIMIT
    everything = translated(blocks := list(blocks), lang)
    for block in everything:
        if (size := len((part := _one(block)).encode()) + 2) <= room:
            kept.append(block)
            parts.append(part)
            room -= size
    if len(kept) < len(everything):
        kept += translated([Text(say("Some details were left out to fit GitHub's limit."))], lang)
        parts.append(_one(kept[-1]))
    body = "\n\n".join(parts) + "\n"
    if changes_precision is not None:
        body = _PADDLE_TEMPLATE.format(description=body, answer="是" if changes_precision else "否")
    return Markdown(body).written(
        kept, lang, partial(as_markdown, blocks, changes_precision=changes_precision)
    )


def _as_page(text: str) -> str:
    """Markdown that a user put together. Of the HTML in it, only the folds stay HTML."""
    import mistune

    page = str(mistune.create_markdown(escape=True, plugins=["table"])(text))
    page = re.sub(
        r"<p>&lt;details&gt;&lt;summary&gt;(.*)&lt;/summary&gt;</p>", r"<details><summary>\1</summary>", page
    )
    page = page.replace("<p>&lt;/details&gt;</p>", "</details>")
    return page.replace("<table>", '<div class="od-scroll"><table>').replace("</table>", "</table></div>")


def _one(block: Block) -> str:
    match block:
        case Headline(verdict, parts):
            return f"#### {_plain(' · '.join([verdict, *parts]))}"
        case Heading(text):
            return f"#### {_plain(text)}"
        case Link(text, place, url):
            return f"{_sentence(text)} " + (f"[{_plain(place)}]({url})" if url else _plain(place))
        case Text(text):
            return _sentence(text)
        case Bullets(items):
            return "\n".join(f"- {_sentence(item)}" for item in items)
        case Code(text, language):
            fence = _backticks(text, 3)
            return "\n".join([fence + language, *block.lines, fence])
        case Table(header, rows, _, words):
            rule = "".join("|:--" if i in words else "|--:" for i in range(len(header))) + "|"
            return "\n".join([_row(header), rule, *map(_row, rows)])
    title = re.sub(r"\S*(@|#\d)\S*", r"<code>\g<0></code>", escape(printable(block.title), quote=False))
    return "\n\n".join([f"<details><summary>{title}</summary>", *map(_one, block.blocks), "</details>"])


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(_plain(cell).replace("|", "\\|") for cell in cells) + " |"


def _sentence(text: str) -> str:
    return _OPENS_A_BLOCK.sub(r"\1\\", _plain(text).strip())


def _plain(text: str) -> str:
    """Names from the code are in code spans, and so is any other word that Markdown or GitHub would act on."""
    runs = code_runs(text if len(text) <= _LONGEST_SENTENCE else clipped(text, _LONGEST_SENTENCE))
    return "".join((_span if is_code else _harmless)(printable(run)) for is_code, run in runs)


def _harmless(text: str) -> str:
    return _WORD.sub(lambda word: _span(word[0]) if _ACTIVE.search(word[0]) else word[0], text)


def _span(code: str) -> str:
    ticks, pad = _backticks(code, 1), " " * ("`" in code)
    return f"{ticks}{pad}{code}{pad}{ticks}"


def _backticks(text: str, least: int) -> str:
    """A run that is longer than any in the text, so that the text can't close it."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
