"""Why a part differs: a setting, the masks that it is given, one of its operators, or else its code."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge.findings import Difference
from opdiff.judge.standard import Standard
from opdiff.judge.trial import Rerun, Trial
from opdiff.judge.verdict import judge
from opdiff.keys import OUT, Key
from opdiff.models.findings import difference
from opdiff.models.parts import Part
from opdiff.models.settings import Setting
from opdiff.models.weights import Weight
from opdiff.ops.facts import Facts
from opdiff.recording.gaps import ErrorNorms, Gaps, gaps, limit
from opdiff.sides.calls import Run
from opdiff.text.phrases import say

_VISIBLE = 1e-10  # the relative gap in float64 from which a setting counts as having an effect
_PERSISTS = 1 / 4  # of a gap, in float64, if it is not rounding
_HARMLESS = 16  # times the rounding limit: lost digits that are not worth the judge's time
_REPEATS = 3


@dataclass
class Measured:
    """A part, and how far apart its sides are."""

    part: Part
    ignored: set[Key] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.gaps = self._gaps(self.part.runs)
        self._wide: Gaps | None = None

    def _gaps(self, runs: tuple[Run, Run]) -> Gaps:
        return {where: gap for where, gap in gaps(runs).items() if where not in self.ignored}

    @property
    def wide(self) -> Gaps:
        if self._wide is None:
            self._wide = self.gaps if self.part.wide is self.part.runs else self._gaps(self.part.wide)
        return self._wide

    @property
    def lasting(self) -> list[Key]:
        """The results that are apart by more than rounding, and as far in float64. Outputs come first."""
        suspects = [where for where, gap in self.gaps.items() if gap.is_suspect]
        wide = {where: self.wide.get(where, self.gaps[where]) for where in suspects}
        kept = [where for where in suspects if wide[where].absolute >= _PERSISTS * self.gaps[where].absolute]
        return sorted(kept, key=lambda where: not where.is_output)

    @property
    def suspects(self) -> list[Key]:
        """Those, and the results in which a side may have lost many digits."""
        rough = [where for where, gap in self.gaps.items() if gap.relative > _HARMLESS * gap.limit]
        rough = [where for where in rough if not self.is_zero(where)]
        return sorted(dict.fromkeys([*self.lasting, *rough]), key=lambda where: not where.is_output)

    def is_zero(self, where: Key) -> bool:
        """Whether terms cancel exactly, as in the gradient of a bias before a softmax. What is left is noise."""
        true = self.part.wide[1].array(where)
        largest = self.gaps[where].absolute * 1e-6
        return (
            true is not None and self.wide is not self.gaps and np.abs(true).max(initial=0) < largest < np.inf
        )

    def visible(self) -> Gaps:
        """The gaps in float64 that aren't its own noise."""
        return {
            where: gap
            for where, gap in self.wide.items()
            if gap.relative > _VISIBLE and gap.absolute >= 1e-6 * self.gaps.get(where, ErrorNorms()).absolute
        }

    def changed(self, **changes: Any) -> Measured:
        return Measured(replace(self.part, **changes), self.ignored)

    def is_random(self) -> bool:
        """Whether a side differs from itself."""
        part = self.part
        repeats = (part.execute(Rerun({}, None)) for _ in range(_REPEATS))
        return any(
            gap.relative > _HARMLESS * gap.limit
            for again in repeats
            for first, second in zip(part.runs, again, strict=True)
            if not (first.failure or second.failure)
            for gap in gaps([Run(dict(first.outputs)), Run(dict(second.outputs))]).values()
        )


T = TypeVar("T")


def confirmed(suspects: Sequence[T], gaps_with: Callable[[Sequence[T]], Gaps]) -> dict[T, Key]:
    """The suspects without whose change a gap stays open, each with the first such result."""
    best, found = gaps_with(suspects), {}
    for suspect in suspects:
        without = gaps_with([other for other in suspects if other is not suspect])
        if closed := [
            where for where, gap in without.items() if gap.is_closed_in(best.get(where, ErrorNorms()))
        ]:
            found[suspect] = closed[0]
    return found


def by_settings(
    start: Measured, settings: Sequence[Setting]
) -> tuple[list[Difference], Measured, list[Setting]]:
    """A difference for each setting that matters, the part with those changed, and the other settings."""

    def mended(chosen: Sequence[Setting]) -> Measured:
        changes = [setting.changes[min(way, len(setting.changes) - 1)] for setting in chosen]
        return start.changed(changes=changes) if changes else start

    found: dict[Setting, Key] = {}
    for way in range(max((len(setting.changes) for setting in settings), default=0)):  # noqa: B007
        if not any(run.failure for run in mended(settings).part.runs):
            found = confirmed(settings, lambda chosen: mended(chosen).visible())
        if found:
            break
    after = mended(list(found))
    differences = []
    for setting, where in found.items():
        evidence = confirmation(
            [x.fix for x in found], where, start.wide.get(where), where not in after.lasting
        )
        differences.append(difference(start.part.runs, where, "setting", setting.text, *evidence))
    return differences, after, [setting for setting in settings if setting not in found]


def confirmation(fixes: Sequence[str], where: str, gap: ErrorNorms | None, agree: bool) -> list[str]:
    """What changing the settings showed."""
    size = [_size(where, gap)] if gap and gap.relative < np.inf else []
    if agree:
        return [*size, say("With {fix} on Paddle's side, that is gone.", fix=", ".join(fixes))]
    return [*size, say("With {fix} on Paddle's side, most of that is gone.", fix=", ".join(fixes))]


def _size(where: str, gap: ErrorNorms) -> str:
    return say("{where} is apart by {gap} of its size.", where=where, gap=f"{gap.relative:.2g}")


def by_dropout(part: Part) -> Difference | None:
    """Dropout drops nothing here, so results can't show along which axes it would."""
    here, there = (sorted({n for visit in part.own_calls(side) for n in visit.dropouts}) for side in (0, 1))
    if not (here and there) or here == there:
        return None
    text = say(
        "The number of elements that dropout drops together is {here} here and {there} there.",
        here=", ".join(map(str, here)),
        there=", ".join(map(str, there)),
    )
    return Difference(OUT, "setting", "undecided", text, ())


def agrees_with(part: Part, ours: Mapping[Weight, Array]) -> bool:
    """Whether Paddle's layer gives torch's outputs once it has these weights."""
    own = {name: ours[weight] for name, weight in part.reachable.items() if weight in ours}
    runs = [*part.execute(Rerun(own, None, (0,))), *part.execute(Rerun({}, None, (1,)))]
    return not any(gap.is_suspect for gap in gaps(runs).values())


def by_transposing(part: Part) -> Weight | None:
    """The layer's square weight, of unknown layout, whose transpose makes the outputs agree."""
    squares = [
        w for w in part.reachable.values() if w.layer == part.joint.path and w.is_square and not w.transposed
    ]
    if not squares or agrees_with(part, {}):
        return None
    return next((w for w in squares if agrees_with(part, {w: w.value().T})), None)


def by_masks(measured: Measured) -> str | None:
    """What shows that the layer differs only because of the masks that it is given."""
    part, joint = measured.part, measured.part.joint
    ours, theirs = (list(joint.masks(side).values()) for side in (0, 1))
    shapes = [[(mask.value.shape, mask.value.dtype) for mask in masks] for masks in (ours, theirs)]
    can_share = ours and shapes[0] == shapes[1]
    if can_share and not measured.changed(masks=dict(zip(ours, theirs, strict=True))).lasting:
        return say("The masks have other values, and with torch's on both sides the layer agrees.")
    is_attention = part.kinds == {"attention"}
    if (ours or theirs) and is_attention and not measured.changed(masks=dict.fromkeys(ours + theirs)).lasting:
        return say(
            "Without masks the layer agrees. In a mask of booleans, Paddle attends where it is True, and torch where it is False."
        )
    return None


def by_judge(measured: Measured) -> list[Difference]:
    """What the judge makes of the first results that differ."""
    part, suspects = measured.part, measured.suspects
    shown = {where for where in suspects if where.is_output} or set(suspects)

    def narrowed(run: Run) -> Run:
        return Run({k: x for k, x in run.values.items() if k.is_output or k in shown}, run.failure)

    trial = Trial(
        ("paddle", "torch"),
        part.inputs,
        (narrowed(part.runs[0]), narrowed(part.runs[1])),
        Facts(),
        lambda rerun: [narrowed(run) for run in part.execute(rerun)],
        dict,
        lambda: part.upstream,
    )
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        differences = judge(trial, Standard()).differences
    differences = [d for d in differences if d.where in shown or d.cause == "shape"]
    if differences or not (lasting := measured.lasting) or part.wide is part.runs:
        return differences
    where = lasting[0]  # too small for the judge to tell from rounding in this dtype
    if measured.gaps[where].limit <= limit("float64"):  # there is no wider one to tell it
        return []
    evidence = say("The gap is as wide in float64, so it is not rounding.")
    return [difference(part.runs, where, "unexplained", _size(where, measured.gaps[where]), evidence)]
