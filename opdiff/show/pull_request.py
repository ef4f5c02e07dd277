"""A finding as the text of a pull request."""

from __future__ import annotations

from opdiff.engine.record import Record
from opdiff.phrases import say
from opdiff.show.blocks import Block, Code, Fold, Table, Text
from opdiff.show.finding import details, footer, statement
from opdiff.show.markdown import LIMIT, Markdown, as_markdown
from opdiff.version import __version__


def pull_request(record: Record, script: str | None, lang: str, template: bool) -> Markdown:
    blocks = [*statement(record), *footer(record), *_reproducer(record, script), *details(record)]
    if record.case:
        blocks.append(Fold(say("Versions"), _versions(record)))
    return as_markdown(blocks, lang, changes_precision=_changes_values(record) if template else None)


def _reproducer(record: Record, script: str | None) -> list[Block]:
    if script and len(script) < LIMIT // 3:
        return [Fold(say("Reproducer"), [Code(script, "python")])]
    if record.inputs and record.verdict in ("differs", "crash", "timeout"):
        return [
            Text(say("There is no short reproducer for this call; shrinking it may give one."), quiet=True)
        ]
    return []


def _versions(record: Record) -> list[Block]:
    header = say("side"), say("version"), say("commit"), say("device"), "Python", say("settings")
    rows = [
        (
            name,
            f"{build.framework} {build.version}",
            build.commit[:12],
            f"{build.device} {build.hardware}",
            build.python,
            ", ".join([build.mode, *(f"{key}={value}" for key, value in (build.flags | build.env).items())]),
        )
        for name, build in zip(record.names, (record.subject, record.reference), strict=True)
    ]
    made_by = say(
        "opdiff {version}, input generator {generator}.", version=__version__, generator=record.generator
    )
    return [Table(header, rows, words=range(len(header))), Text(made_by, quiet=True)]


def _changes_values(record: Record) -> bool:
    """Whether aligning the sides would change numbers that callers get today."""
    return any(d.cause not in ("raises", "missing-gradient") for d in record.differences)
