"""The comparison of two arrays, with no framework and no verdict."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from opdiff import dtypes
from opdiff.comparison import measure
from opdiff.comparison.measure import CLASSES, absolute_values, distance
from opdiff.comparison.tables import View, kind_of, share, short
from opdiff.dtypes import Array, number_text, to_numpy
from opdiff.errors import OpdiffError
from opdiff.keys import Key
from opdiff.text.blocks import Block, Table, Text
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KINDS = ("values", "heatmap", "ulp")


@dataclass(frozen=True)
class Element:
    """One position at which two arrays differ. The errors are inf if either value isn't finite."""

    index: tuple[int, ...]
    a: Any
    b: Any
    absolute: float
    relative: float
    ulp: float


class Comparison(Viewable):
    """The mismatches, the bit-identical share, the largest errors, the classes and the worst elements."""

    def __init__(
        self,
        a: Array,
        b: Array,
        names: tuple[str, str],
        label: str,
        rtol: float = 0.0,
        atol: float = 0.0,
        worst: int = 10,
    ) -> None:
        if a.shape != b.shape:
            raise OpdiffError(f"the arrays have different shapes: {list(a.shape)} and {list(b.shape)}")
        for array in (a, b):
            if array.dtype.kind not in "biu" and not dtypes.is_inexact(array.dtype):
                raise OpdiffError(f"only numbers can be compared, and this array holds {array.dtype}")
        if not (rtol >= 0 and atol >= 0):
            raise OpdiffError("rtol and atol must be 0 or more")
        self.a, self.b, self.names, self.label, self.rtol, self.atol = a, b, names, label, rtol, atol
        self.size = self.identical = a.size
        """`identical` counts the elements with the same bits. Any NaN counts as the same as any other."""
        self.mismatches = 0
        """Elements with different values, or beyond the tolerance if one was given. -0 equals +0."""
        self.max_absolute = self.max_relative = self.max_ulp = 0.0
        """Over the pairs in which both values are finite: relative to `b`, and in steps of the coarser dtype."""
        self.worst: list[Element] = []
        """The mismatches with the largest ULP error, worst first."""
        self.crossings = np.zeros((len(CLASSES),) * 2, np.int64)
        """How many elements are of one class in `a` and of another in `b`."""
        for at, x, y in measure.differing_bits(a, b):
            self._tally(at, x, y, worst)

    @np.errstate(all="ignore")
    def _tally(self, at: Array, x: Array, y: Array, most: int) -> None:
        self.identical -= int(np.count_nonzero(~measure.same_bits(x, y)))
        absolute, ulp, size = distance(x, y), measure.ulps(x, y), absolute_values(y)
        relative = np.where(np.isinf(absolute), np.inf, np.where(absolute > 0, absolute / size, 0))
        finite = np.isfinite(x) & np.isfinite(y)
        self.max_absolute = float(absolute.max(initial=self.max_absolute, where=finite))
        self.max_relative = float(relative.max(initial=self.max_relative, where=finite))
        self.max_ulp = float(ulp.max(initial=self.max_ulp, where=finite))

        special = np.flatnonzero(~finite | (x == 0) | (y == 0))
        of_x, of_y = measure.classify(x[special]), measure.classify(y[special])
        np.add.at(self.crossings, (of_x, of_y), of_x != of_y)

        wrong = np.flatnonzero(self._exceeds(absolute, size, finite))
        self.mismatches += wrong.size
        if len(self.worst) == most:
            wrong = wrong[ulp[wrong] > (self.worst[-1].ulp if most else np.inf)]
        for i in wrong[np.argsort(-ulp[wrong], kind="stable")[:most]]:
            index = tuple(int(n) for n in np.unravel_index(at[i], self.a.shape))
            self.worst.append(Element(index, x[i], y[i], *(float(e[i]) for e in (absolute, relative, ulp))))
        self.worst = sorted(self.worst, key=lambda element: -element.ulp)[:most]

    @np.errstate(all="ignore")
    def _exceeds(self, absolute: Array, size: Array, finite: Array) -> Array:
        return absolute > np.where(finite, self.atol + self.rtol * size, 0)

    @property
    def identical_share(self) -> float:
        return self.identical / self.size if self.size else 1.0

    @cached_property
    def mask(self) -> Array:
        """True at the mismatches."""
        mask = np.zeros(self.size, bool)
        for at, x, y in measure.differing_bits(self.a, self.b):
            mask[at] = self._exceeds(distance(x, y), absolute_values(y), np.isfinite(x) & np.isfinite(y))
        return mask.reshape(self.a.shape)

    @cached_property
    def classes(self) -> dict[tuple[str, str], int]:
        """How many elements are of each class in `a` and of each in `b`, such as ("+0", "NaN")."""
        in_a = sum(measure.class_counts(a) for _, a, _ in measure.blocks(self.a, self.a))
        counts = self.crossings + np.diag(in_a - self.crossings.sum(axis=1))
        return {(CLASSES[i], CLASSES[j]): int(counts[i, j]) for i, j in np.argwhere(counts)}

    def _blocks(self) -> list[Block]:
        header = say("index"), *self.names, say("abs"), say("rel"), "ULP"
        rows = [
            (str(list(e.index)), *map(number_text, (e.a, e.b)), *_errors(e.absolute, e.relative, e.ulp))
            for e in self.worst
        ]
        return [
            Text(
                say("{count} of {size} elements differ.", count=f"{self.mismatches:,}", size=f"{self.size:,}")
            ),
            measurements({" / ".join(dict.fromkeys(map(kind_of, (self.a, self.b)))): self}),
            *([Table(header, rows, sides=(1, 2))] if rows else []),
            *([class_table(self.classes, self.names)] if self.identical < self.size else []),
            *uint16_warning(self),
        ]

    @np.errstate(all="ignore")
    def plot(
        self, kind: str | None = None, *, against: Any = None, index: int | Sequence[int] = ()
    ) -> Figure:
        """The plot that fits the arrays, or this `kind`: `values`, `heatmap` or `ulp`.

        `against` is an input for the x axis: an array, or `{"x": array}`. `index` fixes the leading axes.
        """
        from opdiff.comparison.plots.values import draw  # matplotlib is slow to import

        if kind not in (None, *_KINDS):
            kinds = ", ".join(_KINDS)
            raise OpdiffError(f"there is no plot of the kind {kind!r} for two arrays; there are {kinds}")
        given = against if isinstance(against, Mapping) else {} if against is None else {"input": against}
        inputs = {str(name): _broadcast(name, to_numpy(x), self.a.shape) for name, x in given.items()}
        view = View(Key(self.label), self.names, (self.a, self.b), self.mask, beside=inputs).sliced(index)
        if 0 in view.shape:
            raise OpdiffError("the arrays are empty, so there is nothing to plot")
        kind = kind or ("heatmap" if view.is_matrix and not inputs else "values")
        return draw(view, kind, self._title(view), next(iter(inputs), "index"))

    def _title(self, view: View) -> str:
        assert view.pair is not None
        sides = ("" if view.label == "value" else f"{view.label}: ") + " and ".join(view.names)
        limit = f" rtol={self.rtol:g}, atol={self.atol:g}" if self.rtol or self.atol else ""
        if not view.suspects.size:
            return f"{sides} {f'agree within{limit}' if limit else 'are equal'}"
        (error,) = distance(*(measure.pick(x, view.worst(1)) for x in view.pair))
        amount = f"by up to {short(error)}" if np.isfinite(error) else "at worst by inf or NaN"
        return f"{sides} differ{limit and f' beyond{limit}'} in {view.extent}, {amount}"


def _broadcast(name: str, x: Array, shape: tuple[int, ...]) -> Array:
    if x.dtype.kind in "OSU":
        raise OpdiffError('against takes an array, or one with its name, as in against={"x": x}')
    try:
        return np.broadcast_to(x, shape)
    except ValueError:
        raise OpdiffError(f"{name} is {list(x.shape)}, which doesn't broadcast to {list(shape)}") from None


def measurements(comparisons: dict[str, Comparison]) -> Table:
    header = say("result"), say("bit-identical"), say("max abs"), say("max rel"), say("max ULP")
    rows = []
    for where, c in comparisons.items():
        identical = f"{c.identical:,} / {c.size:,} ({share(c.identical, c.size)})"
        rows.append((where, identical, *_errors(c.max_absolute, c.max_relative, c.max_ulp)))
    return Table(header, rows, words=(0,))


def _errors(*errors: float) -> list[str]:
    return [f"{error:,.0f}" if 1000 <= error < 1e6 else f"{error:.3g}" for error in errors]


def class_table(counts: Mapping[tuple[str, str], int], names: tuple[str, str]) -> Table:
    """How many elements are finite, zero, infinite or NaN, side against side."""
    seen = {x: say("finite") if x == "finite" else x for x in CLASSES if any(x in pair for pair in counts)}
    rows = [(seen[a], *(f"{counts[a, b]:,}" if (a, b) in counts else "·" for b in seen)) for a in seen]
    return Table((f"{names[0]} ↓  {names[1]} →", *seen.values()), rows, words=(0,))


def uint16_warning(*comparisons: Comparison) -> list[Block]:
    text = say(
        "uint16 was compared as integers. If it is Paddle's bfloat16, pass the tensors, or view the arrays as ml_dtypes.bfloat16."
    )
    return [Text(text)] if any(c.a.dtype.name == "uint16" for c in comparisons) else []
