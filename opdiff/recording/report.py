"""All the findings of a model, shown as a whole."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, cast

from opdiff.checks import finding
from opdiff.checks.record import FORMAT
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Verdict
from opdiff.recording.findings import MOST, Finding, Omission, Point, listed
from opdiff.results.result import Results
from opdiff.text.blocks import Block, Bullets, Code, Fold, Headline, Text, clipped
from opdiff.text.phrases import say

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(eq=False, repr=False)
class Findings(Results):
    """A Result for each thing that doesn't match, in the order of execution. Each has a `layer`."""

    _results: list[Any]
    _scope: str
    _points: Sequence[Point]
    not_compared: Sequence[Omission] = ()
    notes: Sequence[str] = ()
    _shortfall: Verdict | None = None  # the verdict without findings, if that is not `match`
    _excused: Omission | None = None  # it prevents a match too, but is the frameworks' doing
    _lead: Sequence[str] = ()  # what is shown first

    def __post_init__(self) -> None:
        self._shortfall = self._shortfall or (None if self._points else "no-twin")
        self.not_compared = list(dict.fromkeys(filter(None, [*self.not_compared, self._excused])))
        self.notes = list(dict.fromkeys(self.notes))

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._results)

    @property
    def verdict(self) -> Verdict:
        """`differs`, if any finding does. `match` is about what was compared: see `not_compared` for the rest."""
        verdicts = [result.verdict for result in self]
        otherwise = self._shortfall or (self._excused.kind if self._excused else "match")
        return "differs" if "differs" in verdicts else next(iter(verdicts), cast(Verdict, otherwise))

    def assert_match(self, *, ignore_frameworks: bool = False) -> None:
        """Raise `AssertionError` with all findings. `ignore_frameworks` passes those that no port could mend."""
        __tracebackhide__ = True
        left = [x for x in self._results if not (ignore_frameworks and x.origin == "framework")]
        if left or self._shortfall or (self._excused and not ignore_frameworks):
            raise AssertionError(repr(self))

    def plot(self) -> Figure:
        """Each layer's own error and the accumulated error along the depth, beside what rounding explains."""
        from opdiff.recording.plot import depth_plot  # matplotlib is slow to import

        if not self._points:
            raise OpdiffError("there is nothing to plot, since nothing was compared")
        return depth_plot(self._points, self._results)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "findings": [result.to_dict() for result in self],
            "not_compared": [{k: str(text) for k, text in x._asdict().items()} for x in self.not_compared],
            "notes": [str(note) for note in self.notes],
        }

    def _blocks(self) -> list[Block]:
        alike: dict[object, list[Finding]] = defaultdict(list)
        for found in self._results:
            kinds = tuple((d.where, d.cause, d.right) for d in found.differences)
            api = found.case and found.case.api if found.is_operator else found.summary
            alike[api, found.verdict, kinds, found.origin].append(found)
        groups = sorted(alike.values(), key=lambda group: (group[0].origin == "framework", -group[0].effect))
        counts = [say("no findings"), say("1 finding"), say("{count} findings", count=len(self))]
        omitted = [say("{count} not compared", count=len(self.not_compared))] if self.not_compared else []
        headline = Headline(say(self.verdict), [counts[min(len(self), 2)], *omitted])
        blocks: list[Block] = [headline, *map(Text, self._lead), Text(self._scope, quiet=True)]
        blocks += [block for group in groups[:MOST] for block in _told(group)]
        if rest := [found.place for group in groups[MOST:] for found in group]:
            blocks.append(Text(say("More findings are in {places}.", places=listed(rest))))
        blocks += by_reason(say("Not compared"), self.not_compared)
        return [*blocks, *(Text(note, quiet=True) for note in self.notes)]


def by_reason(title: str, omissions: Sequence[Omission]) -> list[Block]:
    reasons: dict[str, list[str]] = defaultdict(list)
    for omission in omissions:
        reasons[omission.reason].append(omission.what)
    items = [say("{what}: {reason}", what=listed(what), reason=why) for why, what in reasons.items()]
    return [Headline(title), Bullets(items)] if items else []


def _told(group: list[Finding]) -> list[Block]:
    """The first of findings that are alike, with its numbers folded."""
    first = group[0]
    headline, *rest = finding.statement(replace(first, differences=first.differences[:1], notes=[]))
    assert isinstance(headline, Headline) and first.case
    parts = list(headline.parts)
    if first.origin == "port" and first.differences and first.differences[0].right == "undecided":
        parts.pop()
    where = [first.place, *([first.case.api] if first.is_operator else [])]
    blocks: list[Block] = [replace(headline, parts=[*where, *parts])]
    told = next((i for i, block in enumerate(rest) if not isinstance(block, Text | Bullets)), len(rest))
    blocks += rest[:told]
    if others := [difference.where for difference in first.differences[1:]]:
        blocks.append(Text(say("More differences: {places}.", places=listed(others))))
    if places := [path for x in group for path in (x.place, *x.also_in)][1:]:
        blocks.append(Text(say("The same holds in {places}.", places=listed(places))))
    if first.line:
        blocks.append(Text(say("Called at {line}.", line=first.line), quiet=True))
    if first.code:
        blocks.append(Code(first.code, "python"))
    if first.is_operator:
        blocks.append(Code(clipped(first.case.brief(4), 400)))
    return [*blocks, *([Fold(say("Values"), rest[told:])] if rest[told:] else [])]
