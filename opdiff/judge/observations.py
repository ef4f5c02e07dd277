"""What interventions show about a group of differing elements. Each is run when a cause first asks for it."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.judge import interventions as do
from opdiff.judge import truth
from opdiff.judge.findings import SIDES, Difference, Right
from opdiff.judge.pair import ResultPair, Values
from opdiff.judge.sizes import largest, magnitude
from opdiff.judge.standard import Standard, find_suspects
from opdiff.judge.thresholds import ACCURATE, ENOUGH, GROSS, HAIR, JITTER, MARGIN, MOST, OFF_POLE, VANISHES
from opdiff.judge.truth import Truth

_BISECTIONS, _NEIGHBOURS = 9, 16
_OTHER_SIZE = 0.63  # a factor that changes every digit, and keeps nearly every domain


@dataclass(frozen=True)
class Support:
    """The evidence for a cause, where it also says what the result must be."""

    evidence: str
    right: Right | None = None
    """With None, the true values decide."""
    remarks: tuple[str, ...] = ()
    truth: Truth | None = None
    """The true values, if they had to be computed for this cause."""


Evidence = Support | str | None
"""What the test for a cause returns, None if it doesn't hold. A bare sentence is filled in by `Observations.support`."""


@dataclass
class Observations:
    pair: ResultPair
    mask: Array
    """The rows of the group."""
    forward: list[Difference]
    """For a gradient: how the outputs differ."""

    def support(
        self, template: str, side: int = 0, right: Right | None = None, *remarks: str, **facts: object
    ) -> Support:
        """Evidence about one side. Its sentences may also name the `dtype`, and the number of `terms` in a sum."""
        facts = {"dtype": self.pair.tolerance.dtype, "terms": f"{self.pair.tolerance.terms:,.0f}"} | facts
        evidence, *said = (self.pair.trial.say(text, side, **facts) for text in (template, *remarks))
        return Support(evidence, right, tuple(said))

    def blame(self, side: int, template: str, **facts: object) -> Support:
        return self.support(template, side, SIDES[1 - side], **facts)

    def most(self, holds: Array) -> bool:
        return bool(np.mean(holds[self.mask]) >= MOST)

    def only_side(self, holds: Iterable[Array]) -> int | None:
        """The side for which this holds at most rows, if there is exactly one."""
        first, second = map(self.most, holds)
        return None if first == second else int(second)

    # In which precision the difference shows

    @cached_property
    def float64_cures(self) -> bool:
        return self.most(self.pair.agree_in_float64)

    @cached_property
    def float64_keeps(self) -> bool:
        """The difference is there in float64, and not just a far larger one. A stand-in must give the recorded values."""
        pair = self.pair
        if pair.wide is None or self.float64_cures:
            return False
        gap = distance(*pair.wide)
        if self.most(np.isfinite(gap) & (gap * VANISHES > pair.gap)):
            return False
        strays = [distance(pair.values[side], pair.wide[side]) for side in pair.trial.recorded]
        return all(self.most((stray == 0) | (stray < pair.gap / 2)) for stray in strays)

    @cached_property
    def side_wrong_only_in_float64(self) -> int | None:
        """On the same inputs the sides agree in float32, and this one alone departs from that in float64.

        Special inputs don't count, since float32 may be too coarse to tell them from others.
        """
        pair = self.pair
        if pair.can_widen or not pair.tolerance.eps or not (narrow := pair.both(do.fit_float32, True)):
            return None
        if not (wide := pair.both(do.fit_float32, False)):
            return None
        gap = distance(*wide)
        near = np.where(np.isfinite(gap), gap / MARGIN**2, VANISHES * magnitude(*narrow))
        misses = (np.maximum(*(distance(own, x) for x in narrow)) for own in wide)
        stays = self.only_side((gap > 0) & (miss <= near) for miss in misses)
        return None if stays is None or self.resizing_cures(do.redraw) else 1 - stays

    @cached_property
    def in_float64(self) -> bool:
        """Interventions run in float64 if the difference survives that, since rounding then blurs nothing."""
        return self.pair.can_widen and self.float64_keeps

    @cached_property
    def before(self) -> Values:
        return (self.in_float64 and self.pair.wide) or self.pair.values

    @cached_property
    def is_finite(self) -> bool:
        return self.most(np.isfinite(self.before[0]) & np.isfinite(self.before[1]))

    @cached_property
    def worst_row(self) -> int:
        """The row that stands for the group where one element is followed through many runs."""
        return int(self.pair.worst(self.mask, 1)[0])

    def after(self, intervention: do.Intervention, *args: Any) -> Values | None:
        return self.pair.both(intervention, *args, wide=self.in_float64)

    def cures(self, intervention: do.Intervention, *args: Any) -> bool:
        return self.most(self.pair.cured(self.before, self.after(intervention, *args)))

    def resizing_cures(self, intervention: do.Intervention, *args: Any, or_fades: bool = False) -> bool:
        """Agreeing on 0 or NaN is no cure, and nor is differing elsewhere. An added constant only fades."""
        pair, after = self.pair, self.after(intervention, *args)
        if after is None:
            return False
        cured = pair.cured(self.before, after)
        if not pair.tolerance.eps:
            return self.most(cured)
        was = np.minimum(pair.relative_gap(self.before), 1)
        cured |= or_fades & (pair.relative_gap(after) < MARGIN * VANISHES * was)
        is_all_zero = (magnitude(*after)[self.mask] <= pair.tolerance.quantum / VANISHES).all()
        if is_all_zero or not self.most(cured & np.isfinite(after[0])):
            return False
        change = intervention(pair.trial, *args) or {}
        a, b = (run.array(pair.key) for run in pair.trial.rerun(**change, wide=self.in_float64))
        if a is None or b is None or a.shape != b.shape:
            return False
        at, excesses = find_suspects(a, b, pair.tolerance, Standard())
        is_as_bad = excesses * pair.tolerance.limit * pair.tolerance.eps > was[self.worst_row] / 2
        return bool(np.isin(at[is_as_bad], pair.run_at[pair.given]).all())

    def unmoved_side(self, intervention: do.Intervention, *args: Any) -> int | None:
        """The side whose results stay as they were, if just one's do."""
        after = self.after(intervention, *args)
        if after is None:
            return None
        gap = np.nan_to_num(distance(*self.before))
        return self.only_side(distance(after[side], self.before[side]) <= gap / MARGIN for side in (0, 1))

    def changes(self, side: int, intervention: do.Intervention) -> bool:
        """Whether any element of this side moves by a good part of the gap, in the call's own dtype."""
        pair, again = self.pair, self.pair.each(intervention)[side]
        if again is None:
            return False
        moved = distance(again, pair.values[side])
        return bool(((moved > pair.allowed(*pair.values)) & (moved >= pair.gap / MARGIN))[self.mask].any())

    @cached_property
    def nondeterministic_side(self) -> int | None:
        """A side that gives other values each time. Any intervention would seem to change those."""
        self.pair.each(do.redraw)  # leaves other values behind
        return next((side for side in (0, 1) if self.changes(side, do.repeat)), None)

    @cached_property
    def is_at_a_point(self) -> bool:
        """The least move of the inputs cures it, or shows a singularity."""
        step = 2 * self.pair.tolerance.eps if self.pair.can_widen and not self.in_float64 else HAIR
        return self.cures(do.leave_point, step) or self.is_singular or self._is_on_a_jump()

    def _is_on_a_jump(self) -> bool:
        """Both results jump here, and a side gives the value from beside the point, as when a tie is rounded.

        A zero takes a longer step than in `leave_point`, which is lost if the zero is added to another number.
        """
        pair = self.pair
        up, down = (self.after(do.nudge, HAIR, direction) for direction in (0, 1))
        if not (up and down) or not self.most(pair.cured(self.before, up) & pair.cured(self.before, down)):
            return False
        jump = distance(up[1], down[1])
        miss = np.min([distance(x[1], own) for x in (up, down) for own in self.before], axis=0)
        return self.most(miss < VANISHES * jump) and self.is_finite

    @cached_property
    def is_singular(self) -> bool:
        """Both results are noise, even in float64: the least move changes them wholly, and only a larger one cures it.

        A constant would hold one side still, and beside a jump or a kink the sides would agree at once.
        """
        pair = self.pair
        if self.float64_cures or not pair.wide or not (moved := pair.both(do.leave_point, HAIR, wide=True)):
            return False
        jumps = (distance(moved[i], pair.wide[i]) > GROSS * magnitude(pair.wide[i]) for i in (0, 1))
        if not all(map(self.most, jumps)) or self.most(pair.cured(pair.wide, moved)):
            return False
        return self.most(pair.cured(pair.wide, pair.both(do.nudge, OFF_POLE, 0, None, wide=True)))

    # How the error behaves

    @cached_property
    def moderation(self) -> str | None:
        """Which extreme inputs must be made moderate for the sides to agree."""
        choices = ("large", "tiny", "both", "edges")
        return next((x for x in choices if self.resizing_cures(do.moderate, x, or_fades=x != "large")), None)

    @cached_property
    def neighbours(self) -> Values | None:
        """The witness at a row of nearby inputs, moderated if need be until it has some digits right."""
        if not self.pair.tolerance.eps or not self.after(do.repeat):
            return None
        which, way = self.moderation, 0.0
        if which and self._error(self.before) > self.halfway:
            wrong, way = 0.0, 1.0
            for _ in range(_BISECTIONS):
                middle = (wrong + way) / 2
                is_wrong = self._error(self.after(do.moderate, which, middle)) > self.halfway
                wrong, way = (middle, way) if is_wrong else (wrong, middle)

        def scaled(factor: float) -> Values | None:
            change = (do.moderate, which, way, factor) if way else (do.rescale, factor, True)
            return self.after(*change)

        # Far enough to change the digits that are rounded, in uneven steps that can't come back to the same ones.
        error = self.halfway if way else self._error(self.before)
        furthest = min(max(error, dtypes.eps(self.pair.coarsest), VANISHES**2) / GROSS**2, 1 - _OTHER_SIZE)
        factors = 1 - np.geomspace(furthest * GROSS / 2, furthest, _NEIGHBOURS)
        row = self.worst_row
        few = [x[0][row] / x[1][row] - 1 if x else np.nan for x in map(scaled, factors[::5])]
        if not way and np.allclose(few, few[0], rtol=GROSS, atol=0):
            return None  # an error as steady as that needs no closer look
        a, b = (np.array([x[side][row] for x in map(scaled, factors) if x]) for side in (0, 1))
        finite = np.isfinite(a) & np.isfinite(b)
        return (a[finite], b[finite]) if finite.sum() >= ENOUGH else None

    @property
    def halfway(self) -> float:
        """The relative error that lies midway, in digits, between rounding and no digit at all."""
        return (self.pair.tolerance.limit * self.pair.tolerance.eps) ** 0.5

    def _error(self, values: Values | None) -> float:
        if values is None:
            return np.inf
        error = float(self.pair.relative_gap(values)[self.worst_row])
        is_zero = not self.pair.tolerance.mixes and not magnitude(*values)[self.worst_row]
        return max(error, 1.0) if is_zero and error else error  # a 0 has no correct digit

    @cached_property
    def changes_sign(self) -> bool:
        """The error takes both signs from one input to the next: the mark of rounding, and of no formula.

        Errors far smaller than the one in question count as none, and those that leave no digit say nothing.
        On the way from extreme inputs it is enough that the error comes and goes: a threshold is crossed once.
        """
        if self.neighbours is None:
            return False
        a, b = self.neighbours
        errors = (a - b) / np.where(np.abs(a) > np.abs(b), a, b)
        least = min(self._error(self.before), self.halfway) * GROSS**2
        counts = np.abs(errors) > max(least, ACCURATE * self.pair.tolerance.eps)
        signs = [np.sign(x[counts & (2 * np.abs(x) > np.abs(errors))]) for x in (errors.real, errors.imag)]
        turns = max(np.count_nonzero(np.diff(x)) for x in signs)
        flickers = bool(self.moderation) and np.count_nonzero(np.diff(counts)) > 2
        return bool((turns >= 2 or flickers) and np.median(np.abs(errors[counts])) < 0.5)

    @cached_property
    def is_smooth(self) -> bool:
        """The errors hardly change when the inputs change in their last digits, which would shuffle any rounding."""
        after = self.after(do.rescale, 1 - 3 * max(dtypes.eps(self.pair.coarsest), JITTER), True)
        if after is None:
            return False
        was, now = self.before[0] - self.before[1], after[0] - after[1]
        return bool(np.mean((np.abs(now - was) < np.abs(was) / 4)[self.mask]) > 0.5)

    @cached_property
    def factor(self) -> complex | None:
        """The ratio of the smaller result to the larger, if it is the same on other inputs: no rounding does that."""
        tolerance, (a, b) = self.pair.tolerance, (values[self.mask] for values in self.before)
        small, large = (0, 1) if np.abs(a).sum() < np.abs(b).sum() else (1, 0)

        def ratios(values: Values) -> Array:
            found = (values[small] / values[large])[self.mask]
            return found[np.isfinite(found) & np.isfinite(values[large][self.mask])]

        if not (here := ratios(self.before)).size:
            return None
        usual = here[np.argsort(here.real)[here.size // 2]]
        slack = min(tolerance.limit * tolerance.eps * abs(usual), abs(1 - usual) / 4)
        others = [self.after(do.redraw, 1, True), self.after(do.rescale, _OTHER_SIZE, True)]
        found = [x for values in others if values and (x := ratios(values)).size]
        sizes = np.abs((a, b)[large])
        if not found and usual and (sizes.size < ENOUGH or sizes.max() < 2 * sizes.min()):
            return None  # with no side to run again, only elements of many sizes could show it
        is_fixed = all(np.mean(np.abs(x - usual) <= slack) > 0.5 for x in (here, *found))
        return complex(usual) if is_fixed else None

    def cancels_against_one(self, eps: float) -> bool:
        """Tiny results that differ by one rounding of an ordinary number, as 1 - erf(x) does from erfc(x)."""
        rounding = eps * self.pair.unit
        smaller, gap = magnitude(*self.before), distance(*self.before)
        if not self.most((gap <= MARGIN * rounding) & ((smaller == 0) | (smaller >= rounding * VANISHES))):
            return False  # cancellation leaves 0, or some multiple of the rounding
        moved = self.after(do.rescale, _OTHER_SIZE) or self.before
        if not self.most((gap >= rounding * VANISHES) | (distance(distance(*moved), gap) > GROSS * gap)):
            return False  # a tiny constant is a floor
        return self.resizing_cures(do.redraw)

    # Truth

    @cached_property
    def lasting(self) -> list[Difference]:
        """The differences of the outputs that float64 wouldn't take away."""
        narrow = ("precision-loss", "inf-propagation", "dtype-kernel") if self.pair.can_widen else ()
        return [d for d in self.forward if d.cause not in ("dtype", "rounding", *narrow)]

    @cached_property
    def is_beyond_forward(self) -> bool:
        """The outputs differ at most in their last digits, and the gradients by far more than that."""
        is_gross = self.most(self.pair.relative_gap(self.before) > GROSS**2)
        return all(is_gross and difference.cause == "precision-loss" for difference in self.lasting)

    @cached_property
    def truth(self) -> Truth | None:
        if self.is_singular:  # whatever else is computed in float64 is noise too
            return truth.from_formula(self.pair, self.mask)
        if self.lasting and self.is_beyond_forward:
            return truth.establish(self.pair, self.mask, (1,)) or truth.establish(self.pair, self.mask, (0,))
        rights = {difference.right for difference in self.lasting}
        return truth.establish(self.pair, self.mask, tuple(i for i in (1, 0) if rights <= {SIDES[i]}))

    @cached_property
    def truth_at_smaller_ties(self) -> Truth | None:
        """If the subject loses a term beside large equal inputs, and the reference keeps it."""
        known = truth.from_smaller_ties(self.pair, self.mask)
        return known if known and truth.weigh(self.pair, known) == "reference" else None

    def matches_own_forward(self, side: int) -> bool | None:
        """Whether a side's gradient is the derivative of its own output; None if that can't be told."""
        pair, own = self.pair, truth.from_forward(self.pair, self.mask, side)
        if own is None:
            return None
        error = distance(self.before[side][own.rows], own.values) - own.bound
        matters = np.minimum(pair.gap[own.rows], largest([self.before[side]])) / MARGIN
        is_off = (truth.errors(pair, own, self.before)[side] > 1) & (error >= matters)
        return not is_off.any()
