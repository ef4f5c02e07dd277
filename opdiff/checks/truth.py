"""A plan whose reference is the true values.

They start as the subject's own results in float64, from contiguous tensors, run eagerly on the CPU.
Finite differences and the table's formulas replace those wherever they contradict them.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby
from typing import get_args

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.numeric import NumericPlan, rounded_like
from opdiff.checks.plan import home
from opdiff.checks.settings import Settings
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.judge.conventions import in_force
from opdiff.judge.derivatives import adjoint
from opdiff.judge.failures import describe_failure
from opdiff.judge.findings import Cause, Judgement, Note
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import largest, magnitude, spread
from opdiff.judge.thresholds import EPS32, MARGIN, SAMPLE
from opdiff.judge.trial import Rerun
from opdiff.judge.truth import from_definition, from_formula
from opdiff.keys import Key
from opdiff.ops.for_torch import has_surrogate_gradient
from opdiff.sides import pool
from opdiff.sides.calls import Absent, Failure, Run
from opdiff.sides.messages import Packed
from opdiff.text.phrases import say

_ALL, _SOME = 256, 64  # mpmath gets all elements up to the first count, and the second of a larger result


class TruthPlan(NumericPlan):
    has_ideal_reference = True

    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings, "truth")
        self.sources: dict[str, str] = {}
        """Where the truth of each result comes from."""
        self.needs_correction: dict[str, bool] = {}
        """For `grad` and `grad2`. If the float64 run proved right, the judge's experiments need only that."""

    def annotate(self, judgement: Judgement, runs: tuple[Run, Run]) -> None:
        if judgement.verdict == "rejected" and runs[0].failure:
            judgement.summary = describe_failure(self.names[0], runs[0].failure)
        if (found := judgement.differences) and all(d.right in ("both", "subject") for d in found):
            judgement.notes += [Note(d.where, d.cause, text) for d in found for text in d.evidence[:1]]
            judgement.verdict, judgement.differences = "match", []  # the truth is not unique, as at a tie
        if judgement.verdict != "match":
            return
        if unknown := [where for where in judgement.checked if where not in self.sources]:
            text = say(
                "No true values can be had for {places}: the call has no formula, and no wider dtype to run in.",
                places=", ".join(unknown),
            )
            if unknown == judgement.checked:
                judgement.verdict, judgement.summary, judgement.agreement = "no-twin", text, None
            judgement.checked = [where for where in judgement.checked if where in self.sources]
            judgement.notes += [Note(unknown[0], "no-truth", text)] if judgement.checked else []
        arrays = [x for where in judgement.checked if (x := runs[0].array(where)) is not None]
        if judgement.agreement != "tolerance" and any(np.isfinite(x).any() for x in arrays):
            judgement.agreement = "rounding" if any(dtypes.eps(x.dtype) for x in arrays) else "bit-identical"
            judgement.summary = say("{side} gives the true values, up to rounding.", side=self.names[0])
            for source, places in groupby(judgement.checked, self.sources.get):
                facts = {"text": judgement.summary, "places": ", ".join(places), "source": source}
                judgement.summary = say("{text} For {places}, they come from {source}.", **facts)

    @np.errstate(all="ignore")
    def _reference(self, rerun: Rerun, subject: Run, loose: dict[Key, int]) -> Run:
        """If the subject fails, its dtypes are kept, since it may be right to refuse them."""
        kind = "grad" if self.calls[0].directions is None else "grad2"
        plain = replace(self._as_given(rerun, subject), contiguous=True)
        if (run := self._plain(wide := replace(plain, wide=rerun.wide or not subject.failure))).failure:
            run = self._plain(wide := plain)
        if run.failure or subject.failure or rerun.draws:
            return run
        if kind not in self.needs_correction and (source := self._plain_source(wide, run)):
            self.sources.update({where: source for where in run.values if where not in self.sources})
        if self.needs_correction.get(kind, True):
            is_off = self._correct_by_differences(wide, run, kind)
            is_by_formula = kind == "grad" and self._correct_by_formulas(wide, run, subject)
            self.needs_correction.setdefault(kind, is_off or is_by_formula)
            if is_by_formula and rerun.scalars:
                return Run(failure=Failure("no-kernel", "setup", "the formula has the call's own scalars"))
        for where, value in run.values.items() if not rerun.wide else ():
            like = plain.inputs.get(where.input, value) if (own := subject.array(where)) is None else own
            if isinstance(value, np.ndarray) and isinstance(like, np.ndarray):
                run.values[where] = rounded_like(value, like)
        return run

    def _plain(self, rerun: Rerun, numeric: str = "") -> Run:
        return self._on(self.settings.subject.on_cpu(), self.calls[0], rerun, numeric)

    def _plain_source(self, rerun: Rerun, run: Run) -> str | None:
        """None if the plain run is the subject's own, and so says nothing about it."""
        subject, call = self.settings.subject, self.calls[0]
        if rerun.wide and any(dtypes.eps(x.dtype) >= EPS32 for x in self.case.tensors):
            return say("a run in float64")
        if not any(
            dtypes.eps(y.dtype) for y in run.outputs.values()
        ):  # a kernel for floats may confirm integers
            floats = {name: Packed.of(x.real.astype(np.float32)) for name, x in rerun.inputs.items()}
            (other,) = pool.run(
                [(subject, replace(call, inputs=floats, differentiate=()))], self.settings.timeout
            )
            if floats and all(
                np.array_equal(y, other.outputs.get(k, np.nan)) for k, y in run.outputs.items()
            ):
                return say("a run in float32")
        is_other = subject != subject.on_cpu() or call.strides or call.upstream_strides
        return say("an eager run on the CPU with contiguous tensors") if is_other else None

    def _correct_by_differences(self, rerun: Rerun, run: Run, kind: str) -> bool:
        """Returns whether a gradient was off. torch gives none for an input that it doesn't differentiate by."""
        trial, is_off = self.trial(rerun.inputs, (run, run)), False
        if not rerun.upstream or trial.holds(trial.facts.random) or has_surrogate_gradient(self.case):
            return False
        for where, found in self._plain(rerun, "truth").values.items():
            if where.kind != kind or isinstance(found, Absent):
                continue
            own, slope, bound = run.get(where), found[0, ...], found[1, ...].real
            if isinstance(own, Absent) and own.kind == "none":
                own = None if (kind, home(self.case)) == ("grad", "torch") else np.zeros_like(slope)
            if not isinstance(own, np.ndarray) or not np.isfinite(bound).any():
                continue
            self.sources[where] = say("finite differences")
            off = distance(own, slope) > bound
            if (off := off if self.case.callables else off & ~_by_triangles(own, slope, bound)).any():
                run.values[where], is_off = np.where(off, slope, own).astype(own.dtype), True
        return is_off

    def _correct_by_formulas(self, rerun: Rerun, run: Run, subject: Run) -> bool:
        """Returns whether a result was off. A formula may take another branch, or the other framework's convention."""
        trial, is_off = replace(self.trial(rerun.inputs, (run, run)), fed=lambda: rerun.upstream or {}), False
        causes = [cause for cause in get_args(Cause) if cause not in ("raises", "dtype")]
        is_open = trial.facts.equivalence or any(map(np.iscomplexobj, rerun.inputs.values()))
        if is_open or any(next(in_force(trial, cause), None) for cause in causes):
            return False
        for where in run.values:
            if (own := run.array(where)) is None or (given := subject.array(where)) is None or not own.size:
                continue
            pair = ResultPair(trial, where, (own, own), spread(own.size, SAMPLE))
            exact = from_formula(pair, pair.given, own.size if own.size <= _ALL else _SOME)
            if not (known := exact or from_definition(pair, pair.given)):
                continue
            self.sources[where] = known.source
            allowed = MARGIN * (eps := dtypes.eps(given.dtype)) * magnitude(known.values)
            allowed += EPS32 * largest([known.values]) if eps and not exact else 0  # numpy rounds too
            off = distance(pair.values[0][known.rows], known.values) > allowed
            if (wrong := known.only(off & np.isfinite(known.values))).rows.size:
                run.values[where], is_off = (corrected := own.copy()), True
                corrected.flat[pair.at[wrong.rows]] = wrong.values
        return is_off


def _by_triangles(own: Array, slope: Array, bound: Array) -> Array:
    """An operator that reads one triangle of a matrix may share its gradient with the other, or fill that."""
    if own.ndim > 1 and own.shape[-1] == own.shape[-2]:
        for unread in (lower := np.tri(own.shape[-1], k=-1, dtype=bool), lower.T):
            if (np.abs(slope) <= bound)[..., unread].all():
                return unread | (distance(own + adjoint(own), slope) <= bound)
    return np.zeros(own.shape, bool)
