"""Gather what a pull request is written from."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.search.probe.search import Search
from opdiff.shrink.symptom import SHARED
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable


def changed_side(before: Record, after: Record | None) -> int:
    """The subject, unless `after` has changed only the reference. Raises unless the two can be set side by side."""
    if before.verdict not in ("differs", "crash", "timeout"):
        raise OpdiffError(f"a pull request needs something to fix, and the verdict is {before.verdict}")
    if after is None:
        return 0
    old, new = ([x.tobytes() for x in r.inputs.values()] for r in (before, after))
    is_same_call = before.case and after.case and before.case.brief() == after.case.brief()
    if not (is_same_call and old == new and before.seed == after.seed):
        raise OpdiffError("`after` must be the same call on the same inputs; make it with rerun(subject=...)")
    return int(before.subject == after.subject and before.reference != after.reference)


def what_was_checked(check: Any) -> Iterator[str]:
    """Sentences for a Result, a probe, a history, or the changes between two sweeps."""
    from opdiff.sweeps.baseline import Changes  # it imports much that a check doesn't need

    if isinstance(check, Record):
        yield _of_a_result(check)
    elif isinstance(check, Changes):
        yield from _of_sweeps(check)
    elif isinstance(search := getattr(check, "_search", None), Search):
        yield from _of_a_probe(search)
    elif isinstance(check, Viewable) and isinstance(summary := getattr(check, "summary", None), str):
        yield say("Across builds, this call {story}.", story=summary)
    else:
        raise OpdiffError(
            f"`checked` takes Results, probes, histories and sweep.since(...), not a {type(check).__name__}"
        )


def _of_a_result(record: Record) -> str:
    facts = {"call": record.case.brief() if record.case else "", "build": record.subject.name}
    return say("{call} on {build}: {summary}", **facts, summary=record.summary)


def _of_sweeps(changes: Any) -> Iterator[str]:
    lists = changes.fixed, changes.remaining, changes.new, changes.unchecked
    fixed, remaining, new, unchecked = (sum(group.count for group in groups) for groups in lists)
    side = changes.after.names[0]
    if fixed and not (remaining or new or unchecked):
        yield say("On {side}, all {count} failing lines now match, and none is new.", side=side, count=fixed)
        return
    counts = {"fixed": fixed, "remaining": remaining, "new": new}
    yield say(
        "Failing lines on {side}: {fixed} fixed, {remaining} remaining, {new} new.", side=side, **counts
    )
    if unchecked:
        yield say("Lines that were compared before, and now are not: {count}.", count=unchecked)


def _of_a_probe(search: Search) -> Iterator[str]:
    if search.start is None:
        return
    found = [example.record for example in search.examples if example.symptom.kind != SHARED]
    facts = {"count": sum(tried.compared for tried in search.tried.values()), "side": search.start.names[0]}
    if found:
        yield say("On {side}, {count} variations of the call were compared, and these still differ:", **facts)
        yield from (
            say("{call}: {summary}", call=record.case, summary=record.summary) for record in found[:5]
        )
    else:
        yield say("On {side}, {count} variations of the call were compared, and none differs.", **facts)
    if len(found) > 5:
        yield say("Further differences: {count}.", count=len(found) - 5)
    if not search.complete:
        yield say("That search was stopped before it had finished.")
