"""One text for an issue or a pull request. Its readers know the framework, and none of opdiff's terms."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from opdiff.checks.finding import (
    cells,
    describe,
    details,
    footer,
    line,
    outcome,
    places,
    shown_names,
    statement,
    view,
)
from opdiff.checks.record import Record
from opdiff.comparison import tables
from opdiff.fix.reproduce.arrays import has_infinity
from opdiff.fix.source.kernels import Quote
from opdiff.fix.source.source import guilty_blocks
from opdiff.judge.findings import SIDES, Difference
from opdiff.sides.calls import Build
from opdiff.text.blocks import Block, Bullets, Code, Fold, Heading, Table, Text
from opdiff.text.markdown import LIMIT, Markdown, as_markdown
from opdiff.text.phrases import reworded, say
from opdiff.version import __version__

FIXABLE = ("differs", "crash", "timeout")
_PROBLEMS = (*FIXABLE, "non-finite")
_ROWS = 4
_SOURCE_LINES = 36  # the rest is folded


class PullRequest(Markdown):
    """The title on the first line, and then the body."""

    title: str  # type: ignore[assignment]
    body: str
    _made_from: tuple[WriteUp, str, bool]


@cache
def wording() -> dict[str, dict[str, Any]]:
    return YAML(typ="base").load(Path(__file__).with_name("wording.yaml").read_bytes())


@dataclass
class WriteUp:
    before: Record
    side: int
    """The one that is to change."""
    quotes: Sequence[Quote]
    script: str | None
    test: str | None
    after: Record | None = None
    checks: Sequence[str] = ()
    conclusions: Sequence[tuple[str | None, str]] = ()
    """A notebook's claims that held, each after the section that it belongs in."""

    def __post_init__(self) -> None:
        """It is about the differences that the change removes; or else this side's faults; or else all."""
        self.name, self.other = shown_names(self.before)[:: -1 if self.side else 1]
        self.other = say("the definition") if self.other in ("truth", "forward") else self.other
        own = [d for d in self.before.differences if not d.follows] or self.before.differences
        removed = [d for d in own if self.after is not None and _agrees(self.after, d.where)]
        self.differences = (removed or [d for d in own if self._is_fault(d)] or own)[:2]

    def report(self, lang: str, template: bool = False) -> Markdown:
        title = [self._title()] if self.before.verdict in _PROBLEMS else []
        return self._markdown([*title, *self._body(is_pull_request=False)], lang, template)

    def pull_request(self, lang: str, template: bool) -> PullRequest:
        head = self._markdown([self._title()], lang, template=False)
        title, body = head.lstrip("# ").strip(), self._markdown(self._body(True), lang, template)
        text = PullRequest(f"# {title}\n\n{body}")
        text.title, text.body, text._made_from = title, str(body), (self, lang, template)
        text.written([*head.preview, *body.preview], lang, partial(self.pull_request, template=template))
        return text

    def _markdown(self, blocks: Iterable[Block], lang: str, template: bool) -> Markdown:
        """No side is named by its path. Outside the folds, `grad:x` is `x.grad`, and there is no twin."""
        record, builds = self.before, enumerate(self._builds(), 1)
        paths = {x.name: f"{x.framework} build {n}" for n, x in builds if "/" in x.name}
        words = {"the twin": say("the equivalent torch code"), "upstream": "grad_out"}
        words |= {} if "g" in record.inputs else {"g": "grad_out"}
        words |= {x.name: x.name.replace("@", " ") for x in self._builds()} | paths
        words |= {
            key: f"{key.input}.{key.kind}" for run in record.runs for key in run.values if key.is_gradient
        }
        plain = [reworded(x, paths if isinstance(x, Fold | Code) else words) for x in blocks]
        # Paddle's template asks whether the fix changes numbers that callers get today.
        changes_values = any(d.cause not in ("raises", "missing-gradient") for d in record.differences)
        return as_markdown(plain, lang, changes_precision=changes_values if template else None)

    def _builds(self) -> list[Build]:
        fixed = [] if self.after is None else [(self.after.subject, self.after.reference)[self.side]]
        return [self.before.subject, self.before.reference, *fixed]

    def _is_fault(self, difference: Difference) -> bool:
        return difference.right in (SIDES[1 - self.side], "neither")

    def _say(self, difference: Difference, what: str) -> str:
        """The `result` that differs, `who` is right, the cause's `topic`, or its `remedy`."""
        words, cause = wording(), self._narrowed_cause(difference)
        right = {SIDES[self.side]: "side", SIDES[1 - self.side]: "other"}.get(
            difference.right, difference.right
        )
        found = words["causes"].get(cause, words["causes"]["unexplained"])
        found = found | words["mechanisms"].get(difference.mechanism_kind or "", {}) | words["right"][right]
        found["result"] = words["results"][difference.where.kind]
        facts = {"name": difference.where.input, "n": f"{difference.constant or 0:g}"}
        return say(found[what], side=self.name, other=self.other, **facts)

    def _narrowed_cause(self, difference: Difference) -> str:
        """Some causes have words of their own for a special case."""
        if difference.cause == "inf-propagation" and has_infinity(self.before.inputs.values()):
            return "infinite-input"
        if difference.cause == "hidden-constant" and difference.constant is not None:
            return "known-constant"
        if difference.cause == "gradient-formula" and difference.where.kind == "grad2":
            return "second-derivative"
        return str(difference.cause)

    def _concluded(self, section: str | None) -> list[str]:
        return [claim for its_section, claim in self.conclusions if its_section == section]

    def _title(self) -> Heading:
        api = self.before.case.api if self.before.case else ""
        if api.startswith("paddle.") and self._builds()[self.side].framework == "torch":
            api = say("torch's version of {api}", api=api)
        if not self.differences:
            return Heading(say(wording()["verdicts"][self.before.verdict]["title"], api=api))
        facts = {what: self._say(self.differences[0], what) for what in ("result", "topic")} | {"api": api}
        if self._is_fault(self.differences[0]):
            return Heading(say("Fix {result} in {api}: {topic}", **facts))
        return Heading(say("Align {result} in {api} with {other}: {topic}", **facts, other=self.other))

    def _body(self, is_pull_request: bool) -> Iterator[Block]:
        record, finding = self.before, [*statement(self.before), *footer(self.before)]
        measured, builds = details(replace(record, twin=None)), self._builds()
        is_torchs = not is_pull_request and all(build.framework == "torch" for build in builds)
        if record.verdict in _PROBLEMS:
            yield Heading(say("Describe the bug" if is_torchs else "What goes wrong"))
            yield from self._problem()
            yield from self._expected_and_got() if is_torchs else ()
            yield from (Heading(say("Why it happens")), *cause) if (cause := [*self._cause()]) else ()
            yield from (Heading(say("The change")), *self._change(is_pull_request))
            measured = [Fold(say("The comparison in full"), [*finding, *measured])]
        else:
            yield from (*finding, *map(Text, self._concluded("cause") + self._concluded("change")))
        if checks := [*self.checks, *self._concluded("extent")]:
            yield from (Heading(say("What else was checked")), Bullets(checks))
        if self.conclusions and not any(section for section, _ in self.conclusions):
            yield Fold(say("What the investigation showed"), [Bullets(self._concluded(None))])
        for title, code in ((say("Test"), self.test), (say("Reproducer"), self.script)):
            yield from [Fold(title, [Code(code, "python")])] if code and len(code) < LIMIT // 4 else ()
        if record.verdict in FIXABLE and not self.script and not any(build.recorded for build in builds):
            yield Text(say("There is no short reproducer for this call; a smaller call may have one."))
        yield from measured
        made_by = f"opdiff {__version__}, generator {record.generator}"
        title, versions = say("Versions"), Code("\n".join([*map(_version, builds), made_by]))
        if record.case:
            yield from (Heading(title), versions) if is_torchs else (Fold(title, [versions]),)

    def _problem(self) -> Iterator[Block]:
        yield from [Code(line(self.before.case))] if self.before.case else ()
        if called_by := getattr(self.before, "code", ""):  # a recorded call has the user's own line
            yield Code(called_by, "python")
        yield from () if self.differences else [Text(self.before.summary)]
        for difference in self.differences:
            facts = {what: self._say(difference, what) for what in ("result", "who")}
            yield Text(say("In {result}: {summary} {who}", **facts, summary=difference.summary))
            yield from self._values(difference) if difference.where in places(self.before) else ()

    def _values(self, difference: Difference) -> list[Block]:
        """The worst elements, beside what they are after the change."""
        values, runs = (
            view(self.before, difference.where, difference),
            {self.name: self.before.runs[self.side]},
        )
        if self.after is not None:
            runs = {say("before"): runs[self.name], say("after"): self.after.runs[self.side]}
        runs[self.other] = self.before.runs[1 - self.side]
        if values.mask is not None or difference.cause == "missing-gradient":
            return tables.elements(
                values, _ROWS, {k: cells(x, values, values.worst(_ROWS)) for k, x in runs.items()}
            )
        return [
            Table(list(runs), [[outcome(run, difference.where) for run in runs.values()]], words=range(3))
        ]

    def _expected_and_got(self) -> Iterator[Block]:
        """PyTorch's form for a bug asks for these, after a script."""
        yield from [Code(self.script, "python")] if self.script else ()
        for found in (x for x in self.differences[:1] if x.right in SIDES):
            runs = self.before.runs if found.right == "subject" else self.before.runs[::-1]
            for label, run in zip((say("Expected"), say("Got")), runs, strict=True):
                shown = str(getattr(value := run.failure or run.get(found.where), "message", value))
                yield from (Heading(label), Code(f"{found.where}: {shown or None}"))

    def _cause(self) -> Iterator[Block]:
        """The most exact account that there is, and then the source."""
        concluded, quotes = self._concluded("cause"), list(self.quotes)
        exact = [*map(Text, concluded)] or getattr(self.before, "_last_bits", [])
        reasons = (
            [d.mechanism] if d.mechanism else [] if exact else d.evidence[:2] for d in self.differences
        )
        yield from (*map(Text, dict.fromkeys(chain(*reasons))), *exact)
        if concluded:  # it names the place better than a kernel's declaration can
            quotes = [quote for quote in quotes if quote.excerpt]
        lengths = accumulate(str(quote.excerpt).count("\n") + 3 for quote in quotes)
        shown = sum(length <= _SOURCE_LINES for length in lengths) or 1
        yield from guilty_blocks(quotes[:shown])
        if quotes[shown:]:
            yield Fold(say("Related source"), list(guilty_blocks(quotes[shown:])))

    def _change(self, is_pull_request: bool) -> Iterator[Block]:
        remedies = self._concluded("change") or [self._say(found, "remedy") for found in self.differences]
        yield from map(
            Text, dict.fromkeys(remedies or [say(wording()["verdicts"][self.before.verdict]["remedy"])])
        )
        if is_pull_request:
            yield Text(say("【TODO: say what changed in the code, and on which devices it was tested】"))
        if (after := self.after) is None:
            return
        if patch := (build := self._builds()[-1]).patch:
            yield Text(
                say("The change was tried as a patch in Python; no result here comes from a rebuilt kernel.")
            )
            yield from [Fold(say("The patch"), [Code(patch["source"], "python")])] if patch["source"] else ()
        patched = say("{build} with that patch", build=describe(replace(build, name=build.framework)))
        facts = {"build": patched if patch else describe(build), "other": self.other}
        if after.verdict == "match":
            yield Text(
                say('"After" is {build}. There, every result of this call agrees with {other}.', **facts)
            )
        else:
            yield Text(
                say('"After" is {build}. There, this call still does not agree with {other}:', **facts)
            )
            yield Bullets([d.summary for d in after.differences[:3]] or [after.summary])


def _agrees(record: Record, where: str) -> bool:
    is_clean = where in record.checked and all(d.where != where for d in record.differences)
    return is_clean or record.verdict == "match"


def _version(build: Build) -> str:
    settings = (f"{key}={value}" for key, value in (build.flags | build.env).items())
    python = build.python and f"Python {build.python}"
    return ", ".join(filter(None, [describe(build), build.commit[:12], build.hardware, python, *settings]))
