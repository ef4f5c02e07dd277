"""The pull request that fixes a finding. Its readers know the framework, and none of opdiff's terms."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opdiff.checks.finding import describe, line
from opdiff.checks.record import Record
from opdiff.checks.view import places, shown_names, view
from opdiff.comparison import tables
from opdiff.comparison.measure import is_identical, pick
from opdiff.dtypes import Array, number_text
from opdiff.errors import OpdiffError
from opdiff.fix.bug_report import reproducer, to_markdown, versions
from opdiff.fix.source.kernels import SideSource
from opdiff.fix.source.view import guilty_blocks, overview, phase_of, quote_blocks, suspect_kernels
from opdiff.judge.findings import SIDES, Difference
from opdiff.keys import Key
from opdiff.sides.calls import Build
from opdiff.text.blocks import Block, Bullets, Code, Fold, Heading, Table, Text
from opdiff.text.language import translated
from opdiff.text.markdown import Markdown, as_markdown
from opdiff.text.phrases import say

_MOST = 3  # differences


class PullRequest(Markdown):
    """The title on the first line, and then the body."""

    title: str  # type: ignore[assignment]
    body: str


@dataclass(frozen=True)
class Fix:
    """All that a pull request is written from."""

    before: Record
    after: Record | None
    side: int
    """The one that changes."""
    sources: Sequence[SideSource] | None
    script: str | None
    twin: Sequence[str]
    """The other side's statements."""
    checks: Sequence[str]

    @property
    def differences(self) -> list[Difference]:
        """Those that the change removes; or if it removes none, all."""
        own = [d for d in self.before.differences if not d.follows] or self.before.differences
        return ([d for d in own if self.after is not None and _agrees(self.after, d.where)] or own)[:_MOST]

    @property
    def fixed(self) -> Build | None:
        return None if self.after is None else (self.after.subject, self.after.reference)[self.side]

    @property
    def builds(self) -> tuple[Build, Build]:
        return self.before.subject, self.before.reference

    @property
    def other(self) -> str:
        return shown_names(self.before)[1 - self.side]


def changed_side(before: Record, after: Record | None) -> int:
    """The subject, unless `after` has changed only the reference. Raises unless the two can be compared."""
    if before.verdict not in ("differs", "crash", "timeout"):
        raise OpdiffError(f"a pull request needs something to fix, and the verdict is {before.verdict}")
    if after is None:
        return 0
    old, new = ([x.tobytes() for x in r.inputs.values()] for r in (before, after))
    is_same_call = before.case and after.case and before.case.brief() == after.case.brief()
    if not (is_same_call and old == new and before.seed == after.seed):
        raise OpdiffError("`after` must be the same call on the same inputs; make it with rerun(subject=...)")
    return int(before.subject == after.subject and before.reference != after.reference)


def what_was_checked(check: Any) -> Iterable[str]:
    """Sentences for a Result, a probe, a history, or the changes between two sweeps."""
    if isinstance(check, Record):
        facts = {"call": check.case.brief() if check.case else "", "build": check.subject.name}
        return [say("{call} on {build}: {summary}", **facts, summary=check.summary)]
    if not hasattr(check, "_what_was_checked"):
        kinds = "Results, probes, histories and sweep.since(...)"
        raise OpdiffError(f"`checked` takes {kinds}, not a {type(check).__name__}")
    return check._what_was_checked()


def pull_request(fix: Fix, lang: str, template: bool) -> PullRequest:
    blocks: list[Block] = [
        *(Heading(say("What goes wrong")), *_problem(fix)),
        *(Heading(say("Why it happens")), *_root_cause(fix)),
        *(Heading(say("What this pull request changes")), *_change(fix)),
        *(Heading(say("How the results change")), *_before_and_after(fix)),
        Heading(say("What else was checked")),
        *([Bullets(fix.checks)] if fix.checks else []),
        _todo(say("name the unit tests that were added, and the devices that they ran on")),
        *reproducer(fix.before, fix.script),
        versions(fix.before, *filter(None, [fix.fixed])),
    ]
    blocks = [_without_keys(block, fix.before) for block in translated(blocks, lang)]
    body = to_markdown(blocks, fix.before, lang, template)
    title = as_markdown([Text(_title(fix))], lang).strip()
    text = PullRequest(f"# {title}\n\n{body}")
    text.title, text.body = title, str(body)
    preview = [*translated([Heading(_title(fix))], lang), *body.preview]
    text.written(preview, lang, partial(pull_request, fix, template=template))
    return text


def _without_keys(block: Block, record: Record) -> Block:
    """The experiments speak of `grad:x[1]`, which a reviewer knows as `x.grad[1]`."""
    if not isinstance(block, Bullets):
        return block
    forms = {"grad": "{}.grad", "grad2": "{}.grad2", "after": "{}"}
    items = list(block.items)
    for key in (key for run in record.runs for key in run.values if key.input):
        plain = forms[key.kind].format(key.input)
        items = [re.sub(rf"{re.escape(key)}(?![\w])", plain, item, flags=re.ASCII) for item in items]
    return replace(block, items=items)


def _todo(what: str) -> Text:
    return Text(say("【TODO: {what}】", what=what))


def _agrees(record: Record, where: str) -> bool:
    is_clean = where in record.checked and all(d.where != where for d in record.differences)
    return is_clean or record.verdict == "match"


def _title(fix: Fix) -> str:
    assert fix.before.case is not None
    api = fix.before.case.api
    if not (differences := fix.differences):
        return say(
            "Fix a crash in {api}" if fix.before.verdict == "crash" else "Fix a hang in {api}", api=api
        )
    first, framework = differences[0], fix.builds[1 - fix.side].framework
    facts = {"result": _result(first.where), "api": api, "topic": _topic(fix, first)}
    if first.right in (SIDES[1 - fix.side], "neither"):
        return say("Fix {result} in {api}: {topic}", **facts)
    is_same = fix.before.subject.framework == fix.before.reference.framework
    return say(
        "Align {result} in {api} with {other}: {topic}", **facts, other=fix.other if is_same else framework
    )


def _result(where: Key) -> str:
    return {
        "out": say("the output"),
        "after": say("the argument {name}", name=where.input),
        "grad": say("the gradient for {name}", name=where.input),
        "grad2": say("the second derivative for {name}", name=where.input),
    }[where.kind]


def _topic(fix: Fix, difference: Difference) -> str:
    where, cause = difference.where, difference.cause
    left = fix.before.runs[fix.side].array(where) if where.kind == "after" else None
    if left is not None and is_identical(left, fix.before.inputs[where.input]):
        return say("it is never written")
    return {
        "unset-memory": say("some elements are never written"),
        "forward-formula": say("the formulas differ"),
        "gradient-formula": say("a gradient is not the derivative of the output"),
        "dtype-kernel": say("the kernel for one dtype is wrong"),
        "layout": say("the result depends on an input's strides"),
        "shape": say("the shapes differ"),
        "missing-gradient": say("a gradient is missing"),
        "singular-gradient": say("the formula breaks down at a point where the derivative exists"),
        "conversion": say("a value passes through a type that can't hold it"),
        "hidden-constant": say("a built-in constant changes the result"),
        "masked-output": say("some elements are masked"),
        "inf-propagation": say("an intermediate value overflows or underflows"),
        "nan-fill": say("a constant is returned in place of NaN"),
        "nan-propagation": say("NaN in the input is treated differently"),
        "precision-loss": say("digits are lost"),
        "raises": say("the call raises an error"),
        "subgradient": say("a different value is chosen where no derivative exists"),
        "dtype": say("the dtypes differ"),
        "signed-zero": say("a zero has the other sign"),
        "shared-error": say("both sides have the same error"),
        "rounding": say("the results round differently"),
    }.get(cause) or say("the values differ")


def _problem(fix: Fix) -> Iterator[Block]:
    record = fix.before
    assert record.case is not None
    for difference in fix.differences:
        yield from [Text(difference.mechanism)] if difference.mechanism else ()
        yield Text(
            say("In {result}: {summary}", result=_result(difference.where), summary=difference.summary)
        )
    if not fix.differences:
        yield Text(record.summary)
    yield Code(line(record.case))


def _root_cause(fix: Fix) -> Iterator[Block]:
    for difference in fix.differences:
        if difference.cause != "unexplained":
            topic, who = _topic(fix, difference), _who(fix, difference)
            yield Text(say("In short, {topic}. {who}", topic=topic, who=who))
        elif not difference.mechanism:
            yield _todo(say("the experiments found no cause; explain it"))
        if difference.evidence:
            yield Bullets(difference.evidence)
    if not fix.differences:
        yield _todo(say("explain why the call does not finish"))
    if fix.sources is None:
        yield _todo(say("quote the two formulas; they are read from the installed builds, after rerun()"))
        return
    for side in (fix.side, 1 - fix.side) if fix.differences else (fix.side,):
        yield from _formula(fix, side, fix.sources[side])


def _who(fix: Fix, difference: Difference) -> str:
    names = {"side": fix.before.names[fix.side], "other": fix.other}
    return {
        SIDES[1 - fix.side]: say("The result of {other} is the right one.", other=fix.other),
        SIDES[fix.side]: say(
            "The present result of {side} is the right one, so agreeing with {other} costs accuracy.", **names
        ),
        "both": say(
            "Both results can be defended, so this is a choice to agree with {other}.", other=fix.other
        ),
        "neither": say("Neither result is right."),
        "undecided": say("No experiment showed which result is right."),
    }[difference.right]


def _formula(fix: Fix, side: int, source: SideSource) -> Iterator[Block]:
    """The code that ran is shown, and the other device's is folded."""
    yield Text(say("On {build}:", build=describe(fix.builds[side])))
    if any(quote.reason for quote in source.guilty):
        yield from guilty_blocks(source.guilty)
        return
    kernels = suspect_kernels(fix.differences, source)
    shown = [(kernel, quote) for kernel in kernels for quote in kernel.formula]
    rest = [(kernel, quote) for kernel in kernels for quote in kernel.quotes if quote not in kernel.formula]
    if not shown or source.died_in or source.raised_at:
        yield from overview(source, [source.died_in or phase_of(fix.differences)])
    yield from (block for pair in shown for block in quote_blocks(*pair))
    if not shown and side != fix.side and fix.twin:
        yield from (Text(say("The call that was compared:")), Code("\n".join(fix.twin), "python"))
    elif not shown:
        yield _todo(say("quote the lines of the kernel that are at fault"))
    if rest:
        yield Fold(say("Related source"), [block for pair in rest for block in quote_blocks(*pair)])


def _change(fix: Fix) -> Iterator[Block]:
    yield _todo(say("say what changed in the code, and for which devices"))
    if fix.fixed and (patch := fix.fixed.patch):
        text = say(
            "The new formula was tried as this patch in Python. No result below comes from a rebuilt kernel."
        )
        yield Text(text)
        yield from [Code(patch["source"], "python")] if patch["source"] else ()


def _before_and_after(fix: Fix) -> Iterator[Block]:
    for difference in fix.differences:
        if difference.where in places(fix.before) and (table := _table(fix, difference)):
            yield from (Text(say("Values of {result}:", result=_result(difference.where))), table)
    if fix.after is None or fix.fixed is None:
        yield _todo(say("run the call on a build with the change, or on a patch"))
        return
    build = describe(fix.builds[fix.side] if fix.fixed.patch else fix.fixed)
    build = say("{build} with the patch", build=build) if fix.fixed.patch else build
    facts = {"build": build, "other": fix.other}
    if not fix.differences:
        yield Text(say("Before the change: {summary}", summary=fix.before.summary))
    if fix.after.verdict == "match":
        yield Text(say("On {build}, every result of this call agrees with {other}.", **facts))
    else:
        yield Text(say("On {build}, this call still does not agree with {other}:", **facts))
        yield Bullets([d.summary for d in fix.after.differences[:_MOST]] or [fix.after.summary])


def _table(fix: Fix, difference: Difference) -> Table | None:
    """The worst elements before the change, beside what they are after it."""
    values = view(fix.before, difference.where, difference)
    results: list[tuple[str, Array | None]] = [(say("before"), values.results[fix.side])]
    if fix.after is not None:
        results += [(say("after"), fix.after.runs[fix.side].array(difference.where))]
    results += [(fix.other, values.results[1 - fix.side])]
    if difference.cause == "dtype" or len({x.shape for _, x in results if x is not None}) > 1:
        cells = ["None" if x is None else tables.kind_of(x) for _, x in results]
        return Table([name for name, _ in results], [cells])
    table = next(iter(tables.elements(values)), None)
    if not isinstance(table, Table):
        return None
    at, (start, last) = values.worst(len(table.rows)), table.sides
    columns = [["None"] * at.size if x is None else list(map(number_text, pick(x, at))) for _, x in results]
    header = [*table.header[:start], *(name for name, _ in results), *table.header[last + 1 :]]
    rows = [[*row[:start], *new, *row[last + 1 :]] for row, *new in zip(table.rows, *columns, strict=True)]
    # True values are known for a few elements only.
    kept = [i for i in range(len(header)) if difference.right == "neither" or all(row[i] for row in rows)]
    header, *rows = ([row[i] for i in kept] for row in (header, *rows))
    return replace(table, header=header, rows=rows, sides=())
