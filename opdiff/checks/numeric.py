"""A plan whose reference is a numpy function, or the subject's own forward. Neither has a backward."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.plan import Plan
from opdiff.checks.settings import Settings
from opdiff.comparison.measure import distance
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Judgement, Note
from opdiff.judge.trial import Arrays, Rerun
from opdiff.keys import Key
from opdiff.sides import pool
from opdiff.sides.calls import Absent, Build, Run
from opdiff.sides.side import NUMERIC
from opdiff.text.phrases import say

_LOOSE = 0.05  # a bound beyond this share of the gradient's size would let a wrong one pass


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
        self.second = self.calls[1 if kind == "numpy" else 0]
        self.calls[1] = self.calls[0] if worker is settings.subject else self.calls[1]  # for reproducers
        self.loose: dict[Key, int] = {}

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
        rerun = self._as_given(rerun, subject)
        run = self._differences(replace(rerun, wide=True))
        if run.failure and run.failure.kind in ("raises", "no-kernel") and not rerun.wide:
            run = self._differences(rerun)
        if run.failure and run.failure.kind == "timeout" and not subject.failure:
            raise OpdiffError(
                "finite differences ran out of time; make the inputs smaller, or raise the timeout"
            )
        for where, value in list(run.values.items()):
            own = subject.array(where)
            if isinstance(value, Absent):
                if value.kind == "refused":
                    raise OpdiffError(
                        f"{value.message}, since the function isn't elementwise; make it smaller"
                    )
            elif where.is_gradient:
                slope, bound, dtype = value[0, ...], value[1, ...].real, rerun.inputs[where.input].dtype
                dtype = dtypes.numpy_dtype(dtypes.widest(dtype)) if rerun.wide else dtype
                run.values[where] = _gradient(slope, bound, subject.get(where), dtype)
                loose[where] = _loosely_bound(slope, bound)
            elif own is not None:
                run.values[where] = own if self.kind == "forward" else rounded_like(value, own)
        return run

    def _as_given(self, rerun: Rerun, subject: Run) -> Rerun:
        """With the values as the subject got them, in its dtypes."""
        specs, outputs = {k: x.spec for k, x in self.binding.inputs.items()}, subject.outputs
        inputs = {k: dtypes.cast(x, rerun.dtype(specs[k].dtype)) for k, x in rerun.inputs.items()}
        fed = {k: rounded_like(g, outputs.get(Key(k), g)) for k, g in (rerun.upstream or {}).items()}
        return replace(rerun, inputs=inputs, upstream=rerun.upstream and fed)

    def _differences(self, rerun: Rerun) -> Run:
        side = self.settings.reference
        return self._on(side.on_cpu() if side.is_compiled else side, self.second, rerun, self.kind)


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


def _loosely_bound(slope: Array, bound: Array) -> int:
    sizes = np.abs(slope)
    return int((bound > _LOOSE * np.maximum(sizes, sizes.mean() if sizes.any() else 1)).sum())


def rounded_like(value: Array, own: Array) -> Array:
    return dtypes.cast(value, own.dtype) if dtypes.widest(value.dtype) == dtypes.widest(own.dtype) else value
