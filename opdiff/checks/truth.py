"""A plan whose reference is the true values.

They start as the subject's own results in float64, from contiguous tensors, run eagerly on the CPU.
Finite differences and the table's formulas replace those wherever they contradict them.
"""

from __future__ import annotations

import warnings
from dataclasses import replace
from itertools import groupby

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
from opdiff.judge.findings import Judgement, Note
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import largest, magnitude
from opdiff.judge.thresholds import EPS32, EPS64, MARGIN
from opdiff.judge.trial import Arrays, Rerun, Trial
from opdiff.judge.truth import Truth, from_definition, from_formula
from opdiff.keys import Key
from opdiff.sides import pool
from opdiff.sides.calls import Absent, Failure, Run
from opdiff.text.phrases import say

_BY_FORMULA, _SAMPLE = 1024, 64  # the most elements for mpmath, and how many it gets of a larger result


class TruthPlan(NumericPlan):
    def __init__(self, case: Case, settings: Settings) -> None:
        super().__init__(case, settings, "truth")
        self.sources: dict[str, str] = {}
        """What vouches for each result."""
        self.is_corrected: dict[int, bool] = {}
        """By order. Where the float64 run proved right at first, the judge's experiments need no more than it."""

    def trial(self, inputs: Arrays, runs: tuple[Run, Run]) -> Trial:
        return replace(super().trial(inputs, runs), has_ideal_reference=True)

    def annotate(self, judgement: Judgement, runs: tuple[Run, Run]) -> None:
        if judgement.differences and all(d.right in ("both", "subject") for d in judgement.differences):
            judgement.notes += [
                Note(d.where, d.cause, d.evidence[0]) for d in judgement.differences if d.evidence
            ]
            judgement.verdict, judgement.differences = "match", []  # the truth is not unique, as at a tie
        if judgement.verdict != "match":
            return
        unknown = [where for where in judgement.checked if where not in self.sources]
        judgement.checked = [where for where in judgement.checked if where in self.sources]
        text = say(
            "No true values can be had for {places}: there is no formula for this call, and no wider dtype to run it in.",
            places=", ".join(unknown),
        )
        if not judgement.checked:
            judgement.verdict, judgement.summary, judgement.agreement = "no-twin", text, None
            return
        judgement.notes += [Note(unknown[0], "no-truth", text)] if unknown else []
        arrays = [x for where in judgement.checked if (x := runs[0].array(where)) is not None]
        if judgement.agreement != "tolerance" and any(np.isfinite(x).any() for x in arrays):
            judgement.agreement = "rounding" if any(dtypes.eps(x.dtype) for x in arrays) else "bit-identical"
            judgement.summary = say("{side} gives the true values, up to rounding.", side=self.names[0])
            for source, places in groupby(judgement.checked, self.sources.get):
                facts = {"text": judgement.summary, "places": ", ".join(places), "source": source}
                judgement.summary = say("{text} For {places}, they come from {source}.", **facts)

    def _reference(self, rerun: Rerun, subject: Run, loose: dict[Key, int]) -> Run:
        plain, order = replace(rerun, contiguous=True), 1 + (self.calls[0].directions is not None)
        if subject.failure:  # float64 may accept what the call's own dtypes are rightly refused for
            return self._run(plain)
        wide = replace(self._as_given(plain, subject), wide=True)
        if (run := self._run(wide)).failure:
            wide, run = plain, self._run(plain)
        if run.failure or rerun.draws:
            return run
        trial = self.trial(wide.inputs, (run, run))
        if order not in self.is_corrected and (source := self._plain_source(wide)):
            self.sources.update({where: source for where in run.values if where not in self.sources})
        if self.is_corrected.get(order, True) and not trial.holds(trial.facts.random):
            with np.errstate(all="ignore"), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                is_off = self._by_differences(wide, run, trial)
                is_by_formula = order == 1 and self._by_formulas(wide, run, subject)
            self.is_corrected.setdefault(order, is_off or is_by_formula)
            if is_by_formula and rerun.scalars:
                return Run(failure=Failure("no-kernel", "setup", "the formula has the call's own scalars"))
        for where, value in run.values.items():
            like = subject.array(where) if where.is_output else subject.values.get(where)
            if isinstance(value, np.ndarray) and not rerun.wide:
                like = like if isinstance(like, np.ndarray) else rerun.inputs.get(where.input, value)
                run.values[where] = rounded_like(value, like)
        return run

    def _run(self, rerun: Rerun, numeric: str = "") -> Run:
        call = replace(self._changed(self.calls[0], rerun), numeric=numeric)
        return pool.run([(self.settings.subject.on_cpu(), call)], self.settings.time_left())[0]

    def _plain_source(self, rerun: Rerun) -> str | None:
        """None if the plain run is the subject's own, and so says nothing about it."""
        subject, call = self.settings.subject, self.calls[0]
        floats = [x.dtype for x in self.case.tensors if dtypes.is_inexact(x.dtype)]
        if rerun.wide and any(dtypes.widest(x) != x for x in floats):
            return say("a run in float64")
        is_other = subject != subject.on_cpu() or call.strides or call.upstream_strides
        return say("an eager run on the CPU with contiguous tensors") if is_other else None

    def _by_differences(self, rerun: Rerun, run: Run, trial: Trial) -> bool:
        """Correct the gradients. Returns whether any needed it."""
        if not (rerun.upstream and self.calls[0].differentiate) or trial.holds(
            trial.facts.surrogate_gradient
        ):
            return False
        is_off = False
        for where, found in self._run(rerun, "truth").values.items():
            if not isinstance(found, np.ndarray) or self._is_declined(where, own := run.get(where)):
                continue
            slope, bound = found[0, ...], found[1, ...].real
            own = own if isinstance(own, np.ndarray) and own.shape == slope.shape else np.zeros_like(slope)
            off = distance(own, slope) > bound
            if off.any() and not self.case.callables:
                off &= ~_by_triangles(own, slope, bound)
            if off.any():
                run.values[where], is_off = np.where(off, slope, own).astype(own.dtype), True
            if np.isfinite(bound).any():
                self.sources[where] = say("finite differences")
        return is_off

    def _is_declined(self, where: Key, own: Array | Absent | None) -> bool:
        """torch marks each result and input that it doesn't differentiate, so no gradient is then no fault."""
        is_marked = where.kind == "grad" and home(self.case) == "torch"
        return isinstance(own, Absent) and (own.kind != "none" or is_marked)

    def _by_formulas(self, rerun: Rerun, run: Run, subject: Run) -> bool:
        """Correct any result by the table. Returns whether one needed it."""
        trial = replace(self.trial(rerun.inputs, (run, run)), fed=lambda: rerun.upstream or {})
        causes = {cause for convention in trial.facts.conventions for cause in convention.causes}
        if any(True for cause in causes - {"raises", "dtype"} for _ in in_force(trial, cause)):
            return False  # the table's formula may follow the other framework
        is_off = False
        for where, own in run.values.items():
            if not (isinstance(own, np.ndarray) and own.size and where.kind != "after"):
                continue
            pair = ResultPair(trial, where, (own, own), np.arange(own.size if own.size <= 1 << 16 else 0))
            if known := _formula(pair):
                self.sources[where] = known.source
                eps = dtypes.eps(x.dtype) if (x := subject.array(where)) is not None else EPS64
                # A definition runs in numpy, which rounds as much as the kernel does.
                noise = 0 if known.is_reliable or not eps else EPS32 * largest([known.values])
                allowed = MARGIN * eps * magnitude(known.values) + noise
                off = (distance(pair.values[0][known.rows], known.values) > allowed) & np.isfinite(
                    known.values
                )
                if off.any():
                    run.values[where], is_off = _with(own, pair.at[known.rows[off]], known.values[off]), True
        return is_off


def _by_triangles(own: Array, slope: Array, bound: Array) -> Array:
    """An operator that reads one triangle of a matrix may share its gradient with the other, or fill that."""
    if own.ndim > 1 and own.shape[-1] == own.shape[-2]:
        lower = np.tri(own.shape[-1], k=-1, dtype=bool)
        for unread in (lower, lower.T):
            if (np.abs(slope) <= bound)[..., unread].all():
                return unread | (distance(own + adjoint(own), slope) <= bound)
    return np.zeros(own.shape, bool)


def _formula(pair: ResultPair) -> Truth | None:
    size, everything = pair.results[0].size, ~pair.no_rows
    if known := from_formula(pair, everything, size if size <= _BY_FORMULA else _SAMPLE):
        return known
    return None if pair.trial.facts.equivalence else from_definition(pair, everything)


def _with(array: Array, positions: Array, values: Array) -> Array:
    changed = array.copy()
    changed.flat[positions] = values
    return changed
