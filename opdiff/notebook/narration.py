"""A checked sentence, and a table of several records."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html import escape

from opdiff.checks.finding import headline
from opdiff.checks.record import Record
from opdiff.judge.findings import Difference
from opdiff.text.blocks import Block, Table, clipped
from opdiff.text.phrases import say
from opdiff.text.style import AGREES, DIFFERS

_DENIAL = "Not so in this run:"
_PARAGRAPH = (
    '<p class="tex2jax_ignore mathjax_ignore" title="Checked when the notebook ran" style="max-width: 62em; '
    'margin: .3em 0; padding-left: .7em; border-left: 3px solid {colour}; text-align: left">{body}</p>'
)


@dataclass(frozen=True, repr=False)
class CheckedSentence:
    holds: bool
    text: str
    otherwise: str

    def __repr__(self) -> str:
        return self.text if self.holds else f'{_DENIAL} "{self.text}" {self.otherwise}'.rstrip()

    def _repr_html_(self) -> str:
        if self.holds:
            return _PARAGRAPH.format(colour=AGREES, body=_inline(self.text))
        body = f'<b>{_DENIAL}</b> <s style="opacity: .7">{_inline(self.text)}</s> {_inline(self.otherwise)}'
        return _PARAGRAPH.format(colour=DIFFERS, body=body)


def _inline(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def overview_blocks(records: Mapping[str, Record], heading: str) -> list[Block]:
    header = heading, say("verdict"), say("result"), say("cause"), say("extent"), ""
    rows = [
        ("", "", *row) if n else (label, say(record.verdict), *row)
        for label, record in records.items()
        for n, row in enumerate(_rows(record))
    ]
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    head, *body = ([row[column] for column in used] for row in (header, *rows))
    return [Table(head, body, words=range(len(used)))]


def _rows(record: Record) -> Iterator[tuple[str, str, str, str]]:
    """The result, the cause, the extent and who is right, for each difference; or else how it ended."""
    for difference in record.differences:
        who = headline(record, difference).parts[-1]
        yield difference.where, difference.cause, _extent(record, difference), who
    if not record.differences:
        reason = clipped(record.summary.partition(":")[0], 100)
        yield "", "", "", next(iter(headline(record).parts), reason)


def _extent(record: Record, difference: Difference) -> str:
    if difference.cause == "missing-gradient":
        return say("refused") if difference.refused else say("silent")
    array = record.runs[0].array(difference.where)
    return f"{difference.count:,} / {array.size:,}" if array is not None and difference.count else ""
