"""Each side's error against the true value, over the whole range of a dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.checks.plan import Plan
from opdiff.checks.record import side_names
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge import exact
from opdiff.judge.failures import describe_failure
from opdiff.keys import Key
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.inputs import Between
from opdiff.search.probe import forms
from opdiff.shrink.editing import tensors, with_tensors
from opdiff.shrink.validity import domain
from opdiff.sides import pool
from opdiff.sides.calls import Absent, Build, Run
from opdiff.text.phrases import say

SAMPLES = 4096
_DTYPES = ("float64", "float32", "float16", "bfloat16")
_EVERYDAY = -12, 10  # half of the samples lie between these powers of two, where functions bend the most


@dataclass(frozen=True)
class Curve:
    """One result of one side."""

    where: str
    side: int
    errors: Array
    """In units in the last place of the true value. NaN where there is no true value, and inf where
    the side gives NaN or an infinity that it shouldn't, or a number in place of an overflow."""

    @property
    def worst(self) -> int | None:
        """The position of the largest finite error."""
        finite = np.isfinite(self.errors)
        return int(np.where(finite, self.errors, -1).argmax()) if finite.any() else None


@dataclass(eq=False, repr=False)
class Accuracy:
    case: Case
    """The call, without the values of the input that varies."""
    varied: str
    x: Array
    builds: tuple[Build, Build]
    curves: list[Curve]
    remarks: list[str]
    """Why a side has no curve."""

    @property
    def names(self) -> tuple[str, str]:
        return side_names(self.builds[0].name, self.builds[1].name)

    @property
    def is_exhaustive(self) -> bool:
        return self.x.itemsize == 2


def measure(
    case: Case,
    dtype: str | None,
    vary: str | None,
    samples: int,
    settings: Settings,
    step: Callable[[int], None],
) -> Accuracy:
    """`step` is told the number of true values that are needed, after each one."""
    binding = bind(case)
    formula = binding.op.facts.exact if binding.op and not binding.misfit else None
    if formula is None:
        raise OpdiffError(
            f"an accuracy map needs an elementwise operator with a formula; probe {case.api} instead"
        )
    case, varied = _across_the_range(case, dtype, vary, samples, settings.seed)
    plan = Plan(case, settings)
    first, second = pool.builds(*settings.sides)
    inputs = draw_inputs(plan.binding, settings.seed)
    runs, x = plan.run(inputs), inputs[varied]
    shown = with_tensors(case, {varied: TensorSpec(x.shape, dtypes.name_of(x.dtype))})
    result = Accuracy(shown, varied, x, (first, second), [], [])
    results = _results(result, runs)
    if not results:
        raise OpdiffError(" ".join(["There is nothing to measure.", *result.remarks]))
    fixed = dict(plan.arguments({name: array[0] for name, array in inputs.items()}))
    places = list(dict.fromkeys(where for where, _ in results))
    for where in places:
        truth = _truth(formula, fixed, varied, x, where != "out", lambda: step(len(places) * x.size))
        result.curves += [Curve(*key, _errors(y, truth)) for key, y in results.items() if key[0] == where]
    return result


def _across_the_range(
    case: Case, dtype: str | None, vary: str | None, samples: int, seed: int
) -> tuple[Case, str]:
    """One input takes all the values. Each of the others stays at its first."""
    dtype = dtype or forms.main_dtype(case)
    if dtype not in _DTYPES:
        raise OpdiffError(f"the dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    if not (isinstance(samples, int) and 16 <= samples <= 1 << 22):
        raise OpdiffError(f"samples must be a whole number from 16 to {1 << 22}, not {samples!r}")
    if not all(x.size for x in case.tensors):
        raise OpdiffError("an accuracy map needs a value for each tensor, and one of them is empty")
    first = {name: array.reshape(-1)[:1] for name, array in draw_inputs(bind(case), seed).items()}
    specs = tensors(case := forms.retyped(dtype, case))
    choices = [name for name, spec in specs.items() if spec.dtype == dtype]
    if (varied := vary or next(iter(choices), None)) not in choices:
        raise OpdiffError(f"vary must name a floating input: {', '.join(choices) or 'this call has none'}")
    x = grid(dtype, samples, domain(bind(case), varied) or Between())
    held = {
        k: TensorSpec(x.shape, spec.dtype, dtypes.cast(first[k], spec.dtype)) for k, spec in specs.items()
    }
    return replace(with_tensors(case, held | {varied: TensorSpec.of(x)}), upstream=(1,)), varied


def grid(dtype: str, samples: int, span: Between) -> Array:
    """Finite values in order: all of a 16-bit type's, or else samples that crowd at the domain's edges."""
    info = dtypes.finfo(dtype)
    if info.bits == 16:
        x = np.arange(1 << 16, dtype=np.uint16).view(dtypes.numpy_dtype(dtype))
        x = dtypes.widen(x)
    else:
        ranges = (math.log2(info.smallest_subnormal), math.log2(info.max)), _EVERYDAY
        powers = [np.linspace(low, high, samples // 4, endpoint=False) for low, high in ranges]
        sizes = np.append(2.0 ** np.concatenate(powers), [0, float(info.max)])
        gaps = np.geomspace(float(info.eps) / 2, 1, samples // 32)
        edges = [edge + sign * gaps for edge in (span.low, span.high) for sign in (1, -1)]
        x = np.concatenate([sizes, -sizes, *edges])
    return dtypes.cast(np.unique(dtypes.widen(dtypes.cast(x[np.isfinite(x)], dtype))), dtype)


def _results(accuracy: Accuracy, runs: tuple[Run, Run]) -> dict[tuple[str, int], Array]:
    """The arrays that can be measured. The others get a remark."""
    results = {}
    for side, (name, run) in enumerate(zip(accuracy.names, runs, strict=True)):
        if run.failure:
            accuracy.remarks.append(describe_failure(name, run.failure))
        for where in ("out", Key.of("grad", accuracy.varied)):
            value = run.get(where)
            if isinstance(value, Absent):
                accuracy.remarks.append(say("{side} gives no {where}.", side=name, where=where))
            elif value is not None and value.shape == accuracy.x.shape and "float" in value.dtype.name:
                results[where, side] = value
    return results


def _truth(
    formula: Any, fixed: Mapping[str, Any], name: str, x: Array, backward: bool, step: Callable[[], None]
) -> tuple[Array, Array]:
    """The true values as sums of two float64s, since one isn't enough to measure float64 itself."""
    high, low = np.full(x.size, np.nan), np.zeros(x.size)
    for i, element in enumerate(x):
        point = {**fixed, name: element}
        true = exact.derivative(formula, point, name) if backward else exact.value(formula, point)
        if not true.imag:
            high[i] = float(true.real)
            low[i] = float(true.real - high[i]) if math.isfinite(high[i]) else 0
        step()
    return high, low


@np.errstate(all="ignore")
def _errors(result: Array, truth: tuple[Array, Array]) -> Array:
    (high, low), info, got = truth, dtypes.finfo(result.dtype), dtypes.widen(result)
    exponent = np.frexp(np.clip(np.abs(high), float(info.tiny), float(info.max)))[1] - 1
    errors = np.abs(got - high - low) / np.ldexp(float(info.eps), exponent)
    errors = np.where(np.isfinite(got) & np.isfinite(high), np.minimum(errors, 1e300), np.inf)
    errors[np.isinf(got) & (got == dtypes.widen(dtypes.cast(high, result.dtype)))] = 0  # a true overflow
    return np.where(np.isnan(high), np.nan, errors)
