"""What a model's check found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from opdiff.api.result import Result, Results
from opdiff.engine.record import FORMAT, Record
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Verdict
from opdiff.models.model import LOSS
from opdiff.phrases import say
from opdiff.show import finding
from opdiff.show.blocks import Block, Bullets, Code, Fold, Headline, Text, clipped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

OPTIMIZER = "optimizer"
Origin = Literal["port", "framework"]
_MOST = 12  # findings that are shown whole, and names in a sentence


class Finding(Result):
    """A Result, and its place in the model."""

    path: str
    origin: Origin
    """`framework` if an operator or an optimizer was shown to differ on equal arguments."""
    line: str | None
    """For an operator: the file and line that called it."""

    @classmethod
    def at(cls, path: str, origin: Origin, record: Record, line: str | None = None) -> Finding:
        found = cls(**{field.name: getattr(record, field.name) for field in fields(record)})
        vars(found).update(vars(record), path=path, origin=origin, line=line)
        return found

    @property
    def layer(self) -> str:
        """The path in `named_sublayers()`; "" for the model's own code and the loss; or "optimizer"."""
        return "" if self.path.startswith(LOSS) else self.path

    @property
    def is_operator(self) -> bool:
        return not (self.case and self.case.callables)

    def to_dict(self) -> dict[str, Any]:
        place = {"layer": self.layer, "in_loss": self.path.startswith(LOSS), "origin": self.origin}
        return super().to_dict() | place | {"called_at": self.line}

    def rerun(self, subject: Any = None, reference: Any = None) -> Result:
        self._require_operator()
        return super().rerun(subject, reference)

    def shrink(self, budget: float = 30.0) -> Result:
        self._require_operator()
        return super().shrink(budget)

    @property
    def _forward(self) -> Any:  # type: ignore[override]
        self._require_operator()
        return super()._forward

    def _require_operator(self) -> None:
        if not self.is_operator:
            raise OpdiffError(
                "this finding is about a layer, which only check_model can run; call that again"
            )


class Point(NamedTuple):
    """The relative errors at one layer or call, forward and backward. None where there is nothing to compare."""

    label: str
    path: str
    own: tuple[float | None, float | None]
    rounding: tuple[float, float]
    accumulated: tuple[float | None, float | None] = (None, None)


@dataclass(frozen=True)
class Omission:
    """Something that went uncompared."""

    kind: str
    what: str
    reason: str


class Findings(Results):
    """A Result for each thing that doesn't match, in the order of execution. Each has a `layer`."""

    _results: list[Any]

    def __init__(
        self,
        found: Sequence[Finding],
        scope: str,
        points: Sequence[Point],
        not_compared: Sequence[Omission] = (),
        notes: Sequence[str] = (),
        shortfall: Verdict | None = None,
    ) -> None:
        """`shortfall` is the verdict without findings, if that is not `match`."""
        self._shortfall = shortfall or (None if points else "no-twin")
        self._results, self._scope, self._points = list(found), scope, points
        self.not_compared, self.notes = list(dict.fromkeys(not_compared)), list(dict.fromkeys(notes))

    @property
    def verdict(self) -> Verdict:
        """`differs`, if any finding does. `match` is about what was compared: see `not_compared` for the rest."""
        verdicts = [result.verdict for result in self]
        return "differs" if "differs" in verdicts else next(iter(verdicts), self._shortfall or "match")

    def assert_match(self, *, ignore_frameworks: bool = False) -> None:
        """Raise `AssertionError` with all findings. `ignore_frameworks` passes those that no port could mend."""
        __tracebackhide__ = True
        left = [x for x in self._results if not (ignore_frameworks and x.origin == "framework")]
        if left or self._shortfall:
            raise AssertionError(repr(self))

    def plot(self) -> Figure:
        """Each layer's own error and the accumulated error along the depth, beside what rounding explains."""
        from opdiff.models.plot import depth_plot  # matplotlib is slow to import

        if not self._points:
            raise OpdiffError("there is nothing to plot, since nothing was compared")
        return depth_plot(self._points, self._results)

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "findings": [result.to_dict() for result in self],
            "not_compared": [
                {k: str(text) for k, text in vars(omission).items()} for omission in self.not_compared
            ],
            "notes": [str(note) for note in self.notes],
        }

    def _blocks(self) -> list[Block]:
        alike: dict[object, list[Finding]] = defaultdict(list)
        for found in self._results:
            kinds = tuple((d.where, d.cause, d.right) for d in found.differences)
            api = found.case and found.case.api if found.is_operator else found.summary
            alike[api, found.verdict, kinds, found.origin].append(found)
        groups = sorted(alike.values(), key=lambda group: group[0].origin == "framework")
        count = {0: say("no findings"), 1: say("1 finding")}.get(len(self)) or say(
            "{count} findings", count=len(self)
        )
        omitted = [say("{count} not compared", count=len(self.not_compared))] if self.not_compared else []
        blocks: list[Block] = [Headline(say(self.verdict), [count, *omitted]), Text(self._scope, quiet=True)]
        blocks += [block for group in groups[:_MOST] for block in _told(group)]
        if rest := [place(found.path) for group in groups[_MOST:] for found in group]:
            blocks.append(Text(say("More findings are in {places}.", places=listed(rest))))
        if self.not_compared:
            by_reason: dict[str, list[str]] = defaultdict(list)
            for omission in self.not_compared:
                by_reason[omission.reason].append(omission.what)
            items = [
                say("{what}: {reason}", what=listed(what), reason=why) for why, what in by_reason.items()
            ]
            blocks += [Headline(say("Not compared")), Bullets(items)]
        return [*blocks, *(Text(note, quiet=True) for note in self.notes)]


def _told(group: list[Finding]) -> list[Block]:
    """The first of findings that are alike, with its numbers folded."""
    first = group[0]
    headline, *rest = finding.statement(replace(first, differences=first.differences[:1], notes=[]))
    assert isinstance(headline, Headline) and first.case
    parts = list(headline.parts)
    if first.origin == "port" and first.differences and first.differences[0].right == "undecided":
        parts.pop()
    where = [place(first.path), *([first.case.api] if first.is_operator else [])]
    blocks: list[Block] = [replace(headline, parts=[*where, *parts])]
    told = 2 if first.differences and first.differences[0].evidence else 1
    blocks += rest[:told]
    if others := [difference.where for difference in first.differences[1:]]:
        blocks.append(Text(say("More differences: {places}.", places=listed(others))))
    if group[1:]:
        blocks.append(
            Text(say("The same holds in {places}.", places=listed([place(x.path) for x in group[1:]])))
        )
    if first.line:
        blocks.append(Text(say("Called at {line}.", line=first.line), quiet=True))
    if first.is_operator:
        blocks.append(Code(clipped(first.case.brief(4), 400)))
    return [*blocks, *([Fold(say("Values"), rest[told:])] if rest[told:] else [])]


def place(path: str) -> str:
    if path.startswith(LOSS):
        return say("the loss")
    return path or say("the model's own code")


def listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) == 1:
        return names[0]
    shown = ", ".join(names[:_MOST])
    return say("{names} and {count} more", names=shown, count=len(names) - _MOST) if names[_MOST:] else shown
