"""Plans whose reference is no framework: a numpy function, the subject's own forward, or the true values."""

from dataclasses import replace
from itertools import groupby
from typing import Any, get_args

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.plan import Plan
from opdiff.checks.settings import Settings, home
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.conventions import in_force
from opdiff.judge.derivatives import adjoint
from opdiff.judge.failures import describe_failure
from opdiff.judge.findings import Cause, Judgement, Note
from opdiff.judge.pair import ResultPair
from opdiff.judge.sizes import largest, magnitude, spread
from opdiff.judge.thresholds import EPS32, MARGIN, SAMPLE
from opdiff.judge.trial import Arrays, Rerun
from opdiff.judge.truth import from_definition, from_formula, from_smaller_ties
from opdiff.keys import Key
from opdiff.ops.for_torch import BY_DTYPE, SURROGATE
from opdiff.sides import pool
from opdiff.sides.calls import Absent, Build, Failure, Run
from opdiff.sides.messages import Packed
from opdiff.sides.side import NUMERIC
from opdiff.text.phrases import say

_LOOSE = 0.05  # a bound beyond this share of the gradient's size would let a wrong one pass
_OF_THE_DTYPE = ("hidden-constant", "conversion", "inf-propagation", "shape", "dtype-kernel")
_ALL, _SOME = 256, 64  # mpmath gets all elements up to the first count, and the second of a larger result


class NumericPlan(Plan):
    """The reference's gradients are finite differences. Within their error, the subject's stand for them.

    The judge therefore sees a difference only where finite differences can vouch for one.
    """

    def __init__(self, case: Case, settings: Settings, kind: str) -> None:
        """`kind` is one of `NUMERIC`. The reference's worker is the subject's, unless it is a side of its own."""
        if settings.order == 2 and kind != "truth":
            raise OpdiffError(f'order=2 needs a framework or "truth" as the reference, not {kind}')
        if kind == "numpy" and not case.callables:
            raise OpdiffError('reference="numpy" needs the function: use Case.pair(op, numpy_function, ...)')
        worker = settings.subject if settings.reference.framework in NUMERIC else settings.reference
        super().__init__(case, replace(settings, reference=worker))
        self.names[1] = self.kind = kind
        self.second = self.calls[1]
        self.calls[1] = self.calls[0] if worker is settings.subject else self.calls[1]  # for reproducers
        self.loose: dict[Key, int] = {}
        self.sources: dict[str, str] = {}
        """Where the truth of each result comes from."""
        self.needs_correction: dict[str, bool] = {}
        """For `grad` and `grad2`. If the float64 run proved right, the judge's experiments need only that."""

    def builds(self) -> list[Build]:
        subject, reference = super().builds()
        return [subject, replace(reference, name=self.kind)]

    def run(self, inputs: Arrays) -> tuple[Run, Run]:
        (subject,) = pool.run([(self.settings.subject, self.calls_with(inputs)[0])], self.settings.timeout)
        self.loose = {}
        return subject, self._reference(Rerun(inputs, self.upstream((subject, subject))), subject, self.loose)

    def execute(self, rerun: Rerun) -> list[Run]:
        (subject,) = super().execute(replace(rerun, sides=(0,)))
        return [self._reference(rerun, subject, {}) if i else subject for i in rerun.sides]

    def annotate(self, judgement: Judgement, runs: tuple[Run, Run]) -> None:
        gradients = [where for where in judgement.checked if Key(where).is_gradient]
        if gradients:
            text = say(
                "The gradients of {side} are finite differences. Within their error, the subject's values stand for them.",
                side=self.kind,
            )
            judgement.notes.append(Note(gradients[0], "finite-differences", text))
        for where in filter(self.loose.get, map(Key, gradients)):
            text = say(
                "At {count} of the elements, a kink, a jump or a value that isn't finite leaves the gradient open.",
                count=self.loose[where],
            )
            judgement.notes.append(Note(where, "finite-differences", text))
        if gradients and judgement.agreement == "bit-identical":
            judgement.agreement = "rounding"
            judgement.summary = say("The gradients agree with finite differences.")

    def _reference(self, rerun: Rerun, subject: Run, loose: dict[Key, int]) -> Run:
        """In float64 if it can be, and then rounded as the subject's results are."""
        run, _ = self._widest(rerun := self._as_given(rerun, subject), self.kind)
        if run.failure and run.failure.kind == "timeout" and not subject.failure:
            advice = "make the inputs smaller, or raise the timeout"
            raise OpdiffError(f"finite differences ran out of time; {advice}")
        for where, value in list(run.values.items()):
            own = subject.array(where)
            if isinstance(value, Absent) and value.kind == "refused":
                raise OpdiffError(f"{value.message}, since the function isn't elementwise; make it smaller")
            if isinstance(value, Absent):
                continue
            if where.is_gradient:
                slope, bound, dtype = value[0, ...], value[1, ...].real, rerun.inputs[where.input].dtype
                dtype = dtypes.numpy_dtype(dtypes.widest(dtype)) if rerun.wide else dtype
                run.values[where] = _gradient(slope, bound, subject.get(where), dtype)
                sizes = np.abs(slope)
                usual = sizes.mean() if sizes.any() else 1
                loose[where] = int((bound > _LOOSE * np.maximum(sizes, usual)).sum())
            elif own is not None:
                run.values[where] = own if self.kind == "forward" else _rounded_like(value, own)
        return run

    def _as_given(self, rerun: Rerun, subject: Run) -> Rerun:
        """With the values as the subject got them, in its dtypes."""
        specs, outputs = {k: x.spec for k, x in self.binding.inputs.items()}, subject.outputs
        inputs = {k: dtypes.cast(x, rerun.dtype(specs[k].dtype)) for k, x in rerun.inputs.items()}
        fed = {k: _rounded_like(g, outputs.get(Key(k), g)) for k, g in (rerun.upstream or {}).items()}
        return replace(rerun, inputs=inputs, upstream=rerun.upstream and fed)

    def _widest(self, rerun: Rerun, numeric: str = "") -> tuple[Run, Rerun]:
        """The reference's run, in float64 if it can be, and how it was made."""
        run = self._once(wide := replace(rerun, wide=True), numeric)
        is_refused = run.failure and run.failure.kind in ("raises", "no-kernel") and not rerun.wide
        return (self._once(rerun, numeric), rerun) if is_refused else (run, wide)

    def _once(self, rerun: Rerun, numeric: str = "") -> Run:
        side = self.settings.reference
        side = side.on_cpu() if side.is_compiled or self.kind == "truth" else side
        call = self._changed(self.second if self.kind == "numpy" else self.calls[0], rerun)
        return self._alone(side, replace(call, numeric=numeric))


def _gradient(slope: Array, bound: Array, own: Array | Absent | None, dtype: np.dtype[Any]) -> Array | Absent:
    """The subject's own answer, as far as the bound allows it. No gradient is one way to say zero."""
    if bound.size and np.isinf(bound).all():
        return Absent("no-kernel", "finite differences need finite results")
    if isinstance(own, Absent) and own.kind != "raises" and (np.abs(slope) <= bound).all():
        return own
    rounded = dtypes.cast(slope, dtype)
    if not isinstance(own, np.ndarray) or (own.shape, own.dtype) != (slope.shape, dtype):
        return rounded
    return np.where(distance(own, slope) <= bound, own, rounded)


def _rounded_like(value: Array, own: Array) -> Array:
    return dtypes.cast(value, own.dtype) if dtypes.widest(value.dtype) == dtypes.widest(own.dtype) else value


class TruthPlan(NumericPlan):
    """The true values start as the subject's own results in float64, from contiguous tensors, eager on the CPU.

    Finite differences and the table's formulas replace those wherever they contradict them.
    """

    has_ideal_reference = True

    def annotate(self, judgement: Judgement, runs: tuple[Run, Run]) -> None:
        if judgement.verdict == "rejected" and runs[0].failure:
            judgement.summary = describe_failure(self.names[0], runs[0].failure)
        if (found := judgement.differences) and all(d.right in ("both", "subject") for d in found):
            judgement.notes += [Note(d.where, d.cause, text) for d in found for text in d.evidence[:1]]
            judgement.verdict, judgement.differences = "match", []  # the truth is not unique, as at a tie
        elif found and BY_DTYPE.search(self.case.api) and all(d.cause in _OF_THE_DTYPE for d in found):
            judgement.verdict, judgement.differences = "match", []
            self.sources = {}  # float64 is another call
        if judgement.verdict != "match":
            return
        if unknown := [where for where in judgement.checked if where not in self.sources]:
            text = say(
                "No true values can be had for {places}: there is no formula, and no wider dtype that computes the same thing.",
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
        run, wide = (self._once(plain), plain) if subject.failure else self._widest(plain)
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
                run.values[where] = _rounded_like(value, like)
        return run

    def _plain_source(self, rerun: Rerun, run: Run) -> str | None:
        """None if the plain run is the subject's own, and so says nothing about it."""
        subject, call = self.settings.subject, self.calls[0]
        if rerun.wide and any(dtypes.eps(x.dtype) >= EPS32 for x in self.case.tensors):
            return say("a run in float64")
        if rerun.inputs and not any(dtypes.eps(y.dtype) for y in run.outputs.values()):
            floats = {name: Packed.of(x.real.astype(np.float32)) for name, x in rerun.inputs.items()}
            (other,) = pool.run([(subject, replace(call, inputs=floats))], self.settings.timeout)
            if all(np.array_equal(y, other.outputs.get(k, np.nan)) for k, y in run.outputs.items()):
                return say("a run in float32")  # the kernel for floats confirms that for integers
        is_other = subject != subject.on_cpu() or call.strides or call.upstream_strides
        return say("an eager run on the CPU with contiguous tensors") if is_other else None

    def _correct_by_differences(self, rerun: Rerun, run: Run, kind: str) -> bool:
        """Returns whether a gradient was off. torch gives none for an input that it doesn't differentiate by."""
        trial, is_off = self.trial(rerun.inputs, (run, run)), False
        if not rerun.upstream or trial.holds(trial.facts.random) or SURROGATE.search(self.case.api):
            return False
        for where, found in self._once(rerun, "truth").values.items():
            if where.kind != kind or isinstance(found, Absent):
                continue
            own, slope, bound = run.get(where), found[0, ...], found[1, ...].real
            absence = own.kind if isinstance(own, Absent) else None
            if absence == "none":
                own = None if (kind, home(self.case)) == ("grad", "torch") else np.zeros_like(slope)
            elif absence == "raises" and kind == "grad" and np.isfinite(bound).all():
                own = np.full_like(slope, np.nan)  # backward fails, though forward has a derivative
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
            known = exact or from_definition(pair, pair.given) or from_smaller_ties(pair, pair.given)
            if not known:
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


def numpy_plan(plan: Plan, run: Run) -> Plan | None:
    """The plan to use instead, if the reference's `run` has no gradient because its function uses numpy."""
    settings = plan.settings
    if not plan.case.callables or type(plan) is not Plan or settings.order != 1:
        return None
    gradients = [run.array(where) for where in run.values if where.is_gradient]
    has_none = gradients and all(x is None for x in gradients)
    is_lacking = run.failure.kind == "raises" if run.failure else has_none
    if not is_lacking or settings.subject.framework not in ("paddle", settings.reference.framework):
        return None
    call = plan.calls_with(plan.inputs)[1]
    answer = pool.answer(settings.reference, "reference.uses_numpy", call, timeout=settings.timeout)
    return NumericPlan(plan.case, settings, "numpy") if answer is True else None
