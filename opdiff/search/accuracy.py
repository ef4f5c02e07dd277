"""Each side's error against the true value, over the whole range of a dtype."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.checks import finding
from opdiff.checks.plan import Plan, with_parameters
from opdiff.checks.record import side_names
from opdiff.checks.settings import Settings, home
from opdiff.comparison import tables
from opdiff.comparison.plots import style
from opdiff.dtypes import Array, number_text
from opdiff.errors import OpdiffError
from opdiff.judge import exact
from opdiff.judge.failures import describe_failure
from opdiff.keys import Key
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.inputs import Between
from opdiff.search.probe import forms, search
from opdiff.shrink import editing, validity
from opdiff.sides import pool
from opdiff.sides.calls import Absent, Build
from opdiff.text.blocks import Block, Code, Headline, Table, Text
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar, without_traceback
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_FLOOR, _CEILING = 0.1, 1e18  # of the plot, in ULP
_COLUMNS = 700
_KNEE = 1.5  # decades either side of 1, beyond which the axis is squeezed
SAMPLES = 4096
_DTYPES = ("float64", "float32", "float16", "bfloat16")
_COMMON_RANGE = -12, 10  # half of the samples lie between these powers of two, where functions change most


class Curve(NamedTuple):
    """The errors of one result on one side."""

    where: str
    side: int
    name: str
    errors: Array
    """In units in the last place of the true value. NaN where there is no true value, and inf where
    the side gives NaN or an infinity that it shouldn't, or a number in place of an overflow."""

    @property
    def worst(self) -> int | None:
        """The position of the largest finite error."""
        finite = np.isfinite(self.errors)
        return int(np.where(finite, self.errors, -1).argmax()) if finite.any() else None


def _worst_result(curves: list[Curve]) -> str:
    def severity(curve: Curve) -> tuple[float, float]:
        return np.isinf(curve.errors).sum(), 0 if curve.worst is None else curve.errors[curve.worst]

    curve = max(curves, key=severity)
    wrong, worst = severity(curve)
    if wrong:
        return f"{curve.name}'s {curve.where} is wrongly NaN or inf at {wrong:,} values"
    if worst > 1:
        return f"{curve.name}'s {curve.where} has errors of up to {worst:.3g} ULP"
    return "every result is within 1 ULP of the true value"


def _panel(axes: Any, position: Array, curves: list[Curve]) -> None:
    column = np.round((position - position[0]) / np.ptp(position) * _COLUMNS)
    top = min(max(10.0, *(c.errors[c.worst] for c in curves if c.worst is not None), 0), _CEILING)
    lane = (top / _FLOOR) ** 0.08
    for curve in curves:
        name, colour = curve.name, style.SIDE_COLOURS[curve.side]
        at = _worst_in_each(column, np.where(np.isfinite(curve.errors), curve.errors, np.nan))
        errors = np.clip(curve.errors[at], _FLOOR, _CEILING)
        size = 2 + 2.5 * curve.side  # a small dot on a large one, so that neither hides the other
        axes.plot(position[at], errors, "o", color=colour, ms=size, mew=0, zorder=3 - curve.side, label=name)
        if (at := _worst_in_each(column, np.where(np.isinf(curve.errors), 1, np.nan))).size:
            height = np.full(at.size, top * lane ** (2 - curve.side))
            axes.plot(position[at], height, "x", color=colour, ms=4, label=f"{name}: wrong NaN or inf")
    axes.axhline(1, color=style.MUTED, linewidth=0.7, linestyle=":")
    axes.set(yscale="log", ylim=(_FLOOR / lane**0.5, top * lane**3))


def _worst_in_each(column: Array, errors: Array) -> Array:
    """Thousands of values share a pixel, and the worst of them stands for all."""
    known = np.flatnonzero(~np.isnan(errors))
    order = known[np.argsort(-errors[known], kind="stable")]
    return order[np.unique(column[order], return_index=True)[1]]


def _position(x: Array, dtype: np.dtype[Any]) -> Array:
    """Where a value lies on the axis, which is logarithmic, and stretched where the size is near 1."""
    lowest = np.log10(float(dtypes.finfo(dtype).smallest_subnormal))
    with np.errstate(divide="ignore"):
        decades = np.maximum(np.log10(np.abs(x)), lowest)
    return np.sign(x) * (np.arcsinh(decades / _KNEE) - np.arcsinh(lowest / _KNEE) + 0.1)


def _ticks(dtype: np.dtype[Any]) -> tuple[Array, list[str]]:
    far = int(np.log10(float(dtypes.finfo(dtype).max)) * 0.6) // 5 * 5
    decades = [-far, -8, -2, 0, 2, 6, far] if far > 6 else [-6, -4, -2, 0, 2, 4]
    labels = [f"1e{n}" if n else "1" for n in decades]
    sizes = 10.0 ** np.array(decades)
    values = np.concatenate([-sizes[:0:-1], [0], sizes[1:]])
    return _position(values, dtype), [*(f"−{label}" for label in labels[:0:-1]), "0", *labels[1:]]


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
        x, wheres = self._x, list(dict.fromkeys(curve.where for curve in self._curves))
        title = f"{self._case.api} in {x.dtype.name}: {_worst_result(self._curves)}"
        figure = style.figure(title, 8.5, 1.2 + 2.3 * len(wheres))
        panels = figure.subplots(len(wheres), sharex=True, squeeze=False)[:, 0]
        for axes, where in zip(panels, wheres, strict=True):
            _panel(axes, _position(dtypes.widen(x), x.dtype), [c for c in self._curves if c.where == where])
            axes.set_ylabel(f"{where}, error in ULP", parse_math=False)
        panels[-1].set_xticks(*_ticks(x.dtype))
        panels[-1].set_xlabel(self._varied, parse_math=False)
        dots = {line.get_label(): line for axes in panels for line in axes.get_legend_handles_labels()[0]}
        figure.legend(
            handles=dots.values(), loc="outside lower center", ncols=2, frameon=False, markerscale=2
        )
        return figure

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
        at = say("at {x}", x=self._varied)
        header = say("result"), say("side"), say("within 1 ULP"), say("max ULP"), at, say("wrong NaN or inf")
        sides = " / ".join(map(finding.describe, self._builds))
        title = {"api": self._case.api, "dtype": self._x.dtype.name}
        return [
            Headline(say("{api} in {dtype}: the error against the true value", **title)),
            Table(header, list(map(self._row, self._curves)), words=(0, 1)),
            *map(Text, self._remarks),
            Code(self._case.brief()),
            Text(extent, quiet=True),
            Text(say("{sides}, against mpmath.", sides=sides), quiet=True),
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
    case, settings = search.starting_case(api_or_line), Settings.of(subject, reference)
    subject_side, other = settings.for_case(case).sides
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
    runs = list(zip(names, plan.run(inputs), strict=False))
    remarks = [describe_failure(name, run.failure) for name, run in runs if run.failure]
    fixed = dict(plan.arguments({name: array[0] for name, array in inputs.items()}))
    curves, parameter = [], plan.binding.inputs[varied].parameter
    for where in ("out", Key.of("grad", varied)):
        results = {}
        for name, run in runs:
            if isinstance(y := run.get(where), Absent):
                remarks.append(say("{side} gives no {where}.", side=name, where=where))
            elif y is not None and y.shape == x.shape and "float" in y.dtype.name:
                results[name] = y
        with progress_bar(progress, iterable=x if results else (), desc=f"true values of {where}") as values:
            points = ({**fixed, parameter: value} for value in values)
            truth = _truth(formula, points, None if where == "out" else parameter)
        curves += [Curve(where, names.index(name), name, _errors(y, *truth)) for name, y in results.items()]
    if not curves:
        raise OpdiffError(" ".join(["There is nothing to measure.", *remarks]))
    shown = editing.with_tensors(case, {varied: TensorSpec(x.shape, x.dtype.name)})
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
    specs = editing.tensors(case := forms.retyped(dtype, case))
    choices = [name for name, spec in specs.items() if spec.dtype == dtype]
    if (varied := vary or next(iter(choices), None)) not in choices:
        raise OpdiffError(f"vary must name a floating input: {', '.join(choices) or 'this call has none'}")
    x = grid(dtype, samples, validity.domain(bind(case), varied) or Between())
    held = {k: TensorSpec(x.shape, y.dtype, dtypes.cast(first[k], y.dtype)) for k, y in specs.items()}
    return replace(editing.with_tensors(case, held | {varied: TensorSpec.of(x)}), upstream=(1,)), varied


def grid(dtype: str, samples: int, span: Between) -> Array:
    """Finite values in order: all of a 16-bit type's, or else samples that crowd at the domain's edges."""
    info = dtypes.finfo(dtype)
    if info.bits == 16:
        x = dtypes.widen(np.arange(1 << 16, dtype=np.uint16).view(dtypes.numpy_dtype(dtype)))
    else:
        ranges = (math.log2(info.smallest_subnormal), math.log2(info.max)), _COMMON_RANGE
        powers = [np.linspace(low, high, samples // 4, endpoint=False) for low, high in ranges]
        sizes = np.append(2.0 ** np.concatenate(powers), [0, float(info.max)])
        gaps = np.geomspace(float(info.eps) / 2, 1, samples // 32)
        edges = [edge + sign * gaps for edge in (span.low, span.high) for sign in (1, -1)]
        x = np.concatenate([sizes, -sizes, *edges])
    return dtypes.cast(np.unique(dtypes.widen(dtypes.cast(x[np.isfinite(x)], dtype))), dtype)


def _truth(formula: Any, points: Iterable[dict[str, Any]], by: str | None) -> Array:
    """The true value, or derivative `by` a parameter, as a sum of two rows: one can't measure float64 itself."""
    pairs = []
    for point in points:
        true = exact.derivative(formula, point, by) if by else exact.value(formula, point)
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
