"""What a comparison of two sweeps checked."""

from collections.abc import Iterable, Iterator
from typing import Any

from opdiff.fix import pull_request
from opdiff.fix.pull_request import changed_side
from opdiff.text.phrases import say

__all__ = ["changed_side", "what_was_checked"]


def what_was_checked(check: Any) -> Iterable[str]:
    return _of_sweeps(check) if hasattr(check, "unchecked") else pull_request.what_was_checked(check)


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
