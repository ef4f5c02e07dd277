"""Each side's error against the true value, over the whole range of a dtype."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.checks import finding
from opdiff.checks.plan import Plan, home, with_parameters
from opdiff.checks.planning import settled
from opdiff.checks.record import side_names
from opdiff.checks.settings import Settings
from opdiff.comparison import tables
from opdiff.dtypes import Array, number_text
from opdiff.errors import OpdiffError
from opdiff.judge import exact
from opdiff.judge.failures import describe_failure
from opdiff.keys import Key
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.inputs import Between
from opdiff.search.accuracy.plot import Curve, plot_curves
from opdiff.search.probe import forms
from opdiff.search.probe.search import starting_case
from opdiff.shrink.editing import Shape, tensors, with_tensors
from opdiff.shrink.validity import domain
from opdiff.sides import pool
from opdiff.sides.calls import Absent, Build, Run
from opdiff.text.blocks import Block, Code, Headline, Table, Text
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar, without_traceback
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

SAMPLES = 4096
_DTYPES = ("float64", "float32", "float16", "bfloat16")
_COMMON_RANGE = (
    -12,
    10,
)  # half of the samples lie between these powers of two, where functions change the most


@dataclass(eq=False, repr=False)
class AccuracyMap(Viewable):
    """Each side's error against the true value, forward and backward."""

    _case: Case
    _varied: str
    _x: Array
    _builds: Sequence[Build]
    _curves: list[Curve]
    _remarks: list[str]
    """Why a side has no curve."""

    def plot(self) -> Figure:
        return plot_curves(f"{self._case.api} in {self._x.dtype.name}", self._varied, self._x, self._curves)

    def to_frame(self) -> pd.DataFrame:
        """The error in ULP at each value: NaN where there is no true value, inf for a wrong NaN or inf."""
        import pandas as pd

        columns = {(curve.where, curve.name): curve.errors for curve in self._curves}
        return pd.DataFrame(columns, pd.Index(dtypes.widen(self._x), name=self._varied))

    def _blocks(self) -> list[Block]:
        facts = {"count": f"{self._x.size:,}", "dtype": self._x.dtype.name, "x": self._varied}
        if self._x.itemsize == 2:
            extent = say("{x} takes all {count} finite values of {dtype}.", **facts)
        else:
            extent = say("{x} takes {count} values from the whole range of {dtype}.", **facts)
        header = (
            say("result"),
            say("side"),
            say("within 1 ULP"),
            say("max ULP"),
            say("at {x}", x=self._varied),
        )
        title = {"api": self._case.api, "dtype": self._x.dtype.name}
        return [
            Headline(say("{api} in {dtype}: the error against the true value", **title)),
            Table((*header, say("wrong NaN or inf")), list(map(self._row, self._curves)), words=(0, 1)),
            *map(Text, self._remarks),
            Code(self._case.brief()),
            Text(extent, quiet=True),
            Text(
                say("{sides}, against mpmath.", sides=" / ".join(map(finding.describe, self._builds))),
                quiet=True,
            ),
        ]

    def _row(self, curve: Curve) -> tuple[str, ...]:
        known, worst = curve.errors[~np.isnan(curve.errors)], curve.worst
        return (
            curve.where,
            curve.name,
            tables.share(int((known <= 1).sum()), known.size) if known.size else "",
            *(("", "") if worst is None else (f"{curve.errors[worst]:.3g}", number_text(self._x[worst]))),
            f"{np.isinf(known).sum():,}",
        )


@without_traceback()
def accuracy_map(
    api_or_line: str | Case,
    dtype: str | None = None,
    subject: str = "paddle",
    reference: str = "torch",
    *,
    vary: str | None = None,
    samples: int = SAMPLES,
    progress: bool = True,
) -> AccuracyMap:
    """Measure an elementwise operator against its true value, across the whole range of a dtype.

    A 16-bit type is tried at every value, the others at about `samples`. The input `vary`, by default
    the first, takes these values; each other tensor stays at its first element.
    """
    case, settings = starting_case(api_or_line), Settings.of(subject, reference)
    subject_side, other = settled(case, settings).sides
    sides = [subject_side] if other.framework == "truth" else [subject_side, other]
    settings = replace(settings, subject=sides[0], reference=sides[-1])
    case = with_parameters(case, sides[0]) if home(case) == "torch" else case
    if not bind(case).op or (formula := Plan(case, settings).facts.exact) is None:
        raise OpdiffError(
            f"an accuracy map needs an elementwise operator with a formula; probe {case.api} instead"
        )
    case, varied = _across_the_range(case, dtype, vary, samples, settings.seed)
    plan = Plan(case, settings)
    builds = pool.builds(*sides)
    names = side_names(builds[0].name, builds[1].name) if sides[1:] else (builds[0].name,)
    inputs = draw_inputs(plan.binding, settings.seed)
    x = inputs[varied]
    results, remarks = _results(dict(zip(names, plan.run(inputs), strict=False)), varied, x.shape)
    if not results:
        raise OpdiffError(" ".join(["There is nothing to measure.", *remarks]))
    fixed = dict(plan.arguments({name: array[0] for name, array in inputs.items()}))
    curves, parameter = [], plan.binding.inputs[varied].parameter
    for where, arrays in results.items():
        with progress_bar(progress, iterable=x, desc=f"true values of {where}") as elements:
            points = ({**fixed, parameter: element} for element in elements)
            truth = _truth(formula, points, None if where == "out" else parameter)
        curves += [Curve(where, names.index(name), name, _errors(y, *truth)) for name, y in arrays.items()]
    shown = with_tensors(case, {varied: TensorSpec(x.shape, x.dtype.name)})
    return AccuracyMap(shown, varied, x, builds, curves, remarks)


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
        ranges = (math.log2(info.smallest_subnormal), math.log2(info.max)), _COMMON_RANGE
        powers = [np.linspace(low, high, samples // 4, endpoint=False) for low, high in ranges]
        sizes = np.append(2.0 ** np.concatenate(powers), [0, float(info.max)])
        gaps = np.geomspace(float(info.eps) / 2, 1, samples // 32)
        edges = [edge + sign * gaps for edge in (span.low, span.high) for sign in (1, -1)]
        x = np.concatenate([sizes, -sizes, *edges])
    return dtypes.cast(np.unique(dtypes.widen(dtypes.cast(x[np.isfinite(x)], dtype))), dtype)


def _results(
    runs: dict[str, Run], varied: str, shape: Shape
) -> tuple[dict[str, dict[str, Array]], list[str]]:
    """The arrays that can be measured, by result and side; and a remark on each of the others."""
    results: dict[str, dict[str, Array]] = {}
    remarks = []
    for name, run in runs.items():
        if run.failure:
            remarks.append(describe_failure(name, run.failure))
        for where in ("out", Key.of("grad", varied)):
            value = run.get(where)
            if isinstance(value, Absent):
                remarks.append(say("{side} gives no {where}.", side=name, where=where))
            elif value is not None and value.shape == shape and "float" in value.dtype.name:
                results.setdefault(where, {})[name] = value
    return results, remarks


def _truth(formula: Any, points: Iterable[dict[str, Any]], derivative_by: str | None) -> Array:
    """Two rows of float64 whose sum is the true value, since one isn't enough to measure float64 itself."""
    pairs = []
    for point in points:
        true = (
            exact.derivative(formula, point, derivative_by) if derivative_by else exact.value(formula, point)
        )
        high = math.nan if true.imag else float(true.real)
        pairs.append((high, float(true.real - high) if math.isfinite(high) else 0))
    return np.array(pairs).T


@np.errstate(all="ignore")
def _errors(result: Array, high: Array, low: Array) -> Array:
    info, got = dtypes.finfo(result.dtype), dtypes.widen(result)
    exponent = np.frexp(np.clip(np.abs(high), float(info.tiny), float(info.max)))[1] - 1
    errors = np.abs(got - high - low) / np.ldexp(float(info.eps), exponent)
    errors = np.where(np.isfinite(got) & np.isfinite(high), np.minimum(errors, 1e300), np.inf)
    errors[np.isinf(got) & (got == dtypes.widen(dtypes.cast(high, result.dtype)))] = 0  # a true overflow
    return np.where(np.isnan(high), np.nan, errors)
