"""A finding as the text of a bug report."""

from __future__ import annotations

from opdiff.checks.finding import details, footer, statement
from opdiff.checks.record import Record
from opdiff.judge.findings import SIDES
from opdiff.sides.calls import Build
from opdiff.text.blocks import Block, Code, Fold, Heading, Table, Text
from opdiff.text.markdown import LIMIT, Markdown, as_markdown
from opdiff.text.phrases import say
from opdiff.version import __version__


def bug_report(record: Record, script: str | None, lang: str, template: bool) -> Markdown:
    is_torchs = record.subject.framework == record.reference.framework == "torch"
    if is_torchs and script and not template and record.verdict in ("differs", "crash"):
        return as_markdown(_torch_issue(record, script), lang)
    blocks = [*statement(record), *footer(record), *reproducer(record, script), *details(record)]
    return to_markdown([*blocks, versions(record)] if record.case else blocks, record, lang, template)


def _torch_issue(record: Record, script: str) -> list[Block]:
    """In the order of PyTorch's form for a bug."""
    blocks = [Heading(say("Describe the bug")), *statement(record), Code(script, "python")]
    for found in (x for x in record.differences[:1] if x.right in SIDES):
        runs = record.runs if found.right == "subject" else record.runs[::-1]
        for label, run in zip((say("Expected"), say("Got")), runs, strict=True):
            text = str(getattr(value := run.failure or run.get(found.where), "message", value))
            blocks += [Heading(label), Code(f"{found.where}: {text or None}")]
    return [*blocks, Heading(say("Versions")), *versions(record).blocks, *footer(record)]


def to_markdown(blocks: list[Block], record: Record, lang: str, template: bool) -> Markdown:
    """Paddle's `template` asks whether the fix changes numbers that callers get today."""
    changes_values = any(d.cause not in ("raises", "missing-gradient") for d in record.differences)
    return as_markdown(blocks, lang, changes_precision=changes_values if template else None)


def reproducer(record: Record, script: str | None) -> list[Block]:
    if script and len(script) < LIMIT // 3:
        return [Fold(say("Reproducer"), [Code(script, "python")])]
    if record.inputs and record.verdict in ("differs", "crash", "timeout"):
        return [
            Text(say("There is no short reproducer for this call; shrinking it may give one."), quiet=True)
        ]
    return []


def versions(record: Record, *others: Build) -> Fold:
    header = say("side"), say("version"), say("commit"), say("device"), "Python", say("settings")
    names = [*record.names, *(build.name for build in others)]
    rows = [
        (
            name,
            f"{build.framework} {build.version}",
            build.commit[:12],
            f"{build.device} {build.hardware}",
            build.python,
            ", ".join([build.mode, *(f"{key}={value}" for key, value in (build.flags | build.env).items())]),
        )
        for name, build in zip(names, (record.subject, record.reference, *others), strict=True)
    ]
    made_by = say(
        "opdiff {version}, input generator {generator}.", version=__version__, generator=record.generator
    )
    return Fold(say("Versions"), [Table(header, rows, words=range(len(header))), Text(made_by, quiet=True)])
