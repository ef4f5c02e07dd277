"""The comparison of many pairs of arrays, such as all gradients of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.comparison.compare import Comparison, uint16_warning
from opdiff.comparison.measure import CLASSES, absolute_values, blocks, coarser, rounding_limit
from opdiff.comparison.plots import style
from opdiff.comparison.tables import kind_of
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.nests import Content, Place
from opdiff.text.blocks import Block, Table, Text
from opdiff.text.phrases import say
from opdiff.text.viewable import Viewable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Arrays = dict[str, Array | None]
Row = Comparison | str
"""The comparison, or what each side has in place of two arrays of one shape."""

AGREES, LAST_DIGITS, DIFFERS = range(3)
"""The grades of a pair. `LAST_DIGITS` is only used if no tolerance was given."""
_GRADES = (
    (style.AGREES, "o", "agrees"),
    (style.MUTED, "s", "last digits only"),
    (style.DIFFERS, "D", "differs"),
)
_MOST = 40
_TERMS = 256  # the call is unknown, so each element counts as a sum of this many
_NOT_FINITE = slice(CLASSES.index("+inf"), None)
_LONGEST_NAME = 44
_REMARK = {"size": 8.5, "backgroundcolor": "white", "ha": "right", "va": "center", "parse_math": False}


class PairError(NamedTuple):
    name: str
    row: Row
    size: float
    """The largest difference divided by the largest value; inf if shapes or non-finite values differ."""
    grade: int


def _pair_error(name: str, c: Row) -> PairError:
    if isinstance(c, str) or c.crossings[_NOT_FINITE].any() or c.crossings[:, _NOT_FINITE].any():
        return PairError(name, c, np.inf, DIFFERS)
    sizes = (absolute_values(x) for _, *pair in blocks(c.a, c.b) for x in pair)
    size = c.max_absolute and c.max_absolute / max(x.max(initial=0, where=np.isfinite(x)) for x in sizes)
    eps = dtypes.eps(coarser(c.a, c.b))
    limit = min(rounding_limit(eps, _TERMS) * eps, max(2 * eps, 2**-8))  # 4 eps of bfloat16 would be 3%
    is_rounding = not (c.rtol or c.atol) and 0 < size <= limit
    return PairError(name, c, size, AGREES if not c.mismatches else LAST_DIGITS if is_rounding else DIFFERS)


class Comparisons(Viewable, dict[str, Comparison]):
    """A `Comparison` for each name that both dicts have in one shape."""

    def __init__(self, rows: dict[str, Row], names: tuple[str, str]) -> None:
        super().__init__({name: row for name, row in rows.items() if isinstance(row, Comparison)})
        self._rows, self.names = rows, names

    @property
    def differing(self) -> list[str]:
        """The names with a mismatch, and those that are missing, None or of another shape on one side."""
        return [name for name, row in self._rows.items() if isinstance(row, str) or row.mismatches]

    def _blocks(self) -> list[Block]:
        found = [_pair_error(*item) for item in self._rows.items()]
        unequal = [error for error in found if error.grade]
        header = "", say("type"), say("mismatches"), say("max abs"), say("max abs / largest value")
        table = Table(header, list(map(_cells, _worst(unequal))), words=(0, 1))
        rest = Text(say("The worst {shown} of {count}.", shown=_MOST, count=f"{len(unequal):,}"), quiet=True)
        listed = [table, rest] if len(unequal) > _MOST else [table] if unequal else []
        return [Text(_message(found)), *listed, *uint16_warning(*self.values())]

    def plot(self) -> Figure:
        """The error of each pair of arrays, in the order of the dicts. Errors of 0 and inf have their own columns."""
        if not (found := [_pair_error(*item) for item in self._rows.items()]):
            raise OpdiffError("the dicts hold no arrays, so there is nothing to plot")
        shown = _worst(found)
        rest = f"\nThe worst {len(shown)} are shown, in their order." if len(shown) < len(found) else ""
        figure = style.figure(_message(found) + rest, width=8.5, height=1.7 + 0.22 * len(shown))
        equal, finite, not_finite = figure.subplots(1, 3, sharey=True, width_ratios=[1, 9, 1.3])
        for row, error in enumerate(shown):
            colour, marker, label = _GRADES[error.grade]
            look = {"color": colour, "markersize": 5.5, "label": label}
            if isinstance(error.row, str):
                finite.text(
                    1, row, error.row, color=colour, transform=finite.get_yaxis_transform(), **_REMARK
                )
            elif 0 < error.size < np.inf:
                finite.plot(error.size, row, marker, **look)
            else:
                (not_finite if error.size else equal).plot(0, row, marker, **look)
        sizes = [error.size for error in shown if 0 < error.size < np.inf]
        finite.set(xscale="log", xlim=(min(sizes, default=1e-7) / 10, 4))
        finite.set_xlabel("largest difference / largest value")
        names = [x.name if len(x.name) <= _LONGEST_NAME else f"…{x.name[-_LONGEST_NAME:]}" for x in shown]
        equal.set_yticks(range(len(shown)), names, parse_math=False)
        equal.set_ylim(len(shown) - 0.4, -0.6)
        for text, error in zip(equal.get_yticklabels(), shown, strict=True):
            text.set_color(style.DIFFERS if error.grade == DIFFERS else style.INK)
        for axes, tick in ((equal, "equal"), (not_finite, "inf or NaN")):
            axes.set(xticks=[0], xticklabels=[tick], xlim=(-1, 1), facecolor=(style.MUTED, 0.08))
        for axes in (equal, finite, not_finite):
            axes.grid(axis="y", color=style.MUTED, alpha=0.15)
            axes.spines["left"].set_visible(False)
            axes.tick_params(axis="y", length=0)
        style.add_legend(figure)
        return figure


def _worst(found: list[PairError]) -> list[PairError]:
    """The worst pairs and the first that differs, in their original order."""
    first = next((error.name for error in found if error.grade == DIFFERS), None)
    ranked = sorted(found, key=lambda error: (error.name != first, -error.grade, -error.size))
    kept = {error.name for error in ranked[:_MOST]}
    return [error for error in found if error.name in kept]


def _message(found: list[PairError]) -> str:
    differing = [error.name for error in found if error.grade == DIFFERS]
    slight = sum(error.grade == LAST_DIGITS for error in found)
    facts = {"count": len(differing), "size": len(found), "slight": slight}
    text = say("{count} of {size} arrays differ.", **facts)
    if slight:
        text = say(
            "{count} of {size} arrays differ beyond their last digits, and {slight} only in those.", **facts
        )
    return say("{text} The first to differ is {name}.", text=text, name=differing[0]) if differing else text


def _cells(error: PairError) -> tuple[str, ...]:
    if isinstance(c := error.row, str):
        return error.name, c, "", "", ""
    size = f"{error.size:.2g}" if np.isfinite(error.size) else "inf / NaN"
    return error.name, kind_of(c.a), f"{c.mismatches:,}", f"{c.max_absolute:.3g}", size


def compare_all(
    first: Content, second: Content, names: tuple[str, str], rtol: float, atol: float, worst: int
) -> Comparison | Comparisons:
    """Pair the arrays by their names, and measure each pair."""

    def measured(x: Any, y: Any, label: str) -> Comparison:
        x, y = _as_numbers(x, y)
        if (rtol or atol) and x.dtype == y.dtype == "uint16":
            raise OpdiffError(
                "uint16 may be integers or Paddle's bfloat16, and a tolerance needs to know which; "
                "pass the tensors, view the arrays as ml_dtypes.bfloat16, or cast them to int32"
            )
        return Comparison(x, y, names, label, rtol, atol, worst)

    def row(key: str) -> Row:
        x, y = a.get(key), b.get(key)
        if x is None or y is None or x.shape != y.shape:
            return f"{names[0]}: {_form(a, key)}, {names[1]}: {_form(b, key)}"
        try:
            return measured(x, y, key)
        except OpdiffError as error:
            raise OpdiffError(f"{key}: {error}") from None

    a, b = _named(first), _named(second)
    a, b = _unstacked(a, b), _unstacked(b, a)
    if (list(a) == [""]) != (list(b) == [""]):
        raise OpdiffError("compare takes two arrays or two dicts, not one of each")
    if list(a) == [""]:
        return measured(np.asarray(a[""]), np.asarray(b[""]), "value")
    keys = [key for key in a | b if a.get(key) is not None or b.get(key) is not None]
    return Comparisons({key: row(key) for key in keys}, names)


def _form(arrays: Arrays, key: str) -> str:
    return kind_of(x) if (x := arrays.get(key)) is not None else "None" if key in arrays else "missing"


def _named(found: Content) -> Arrays:
    """Each array under a name of its own, such as `fc.weight` or `hidden[1]`; a lone one under the empty name."""
    found = list(_stacked(found))
    names, uses = {}, Counter[str]()
    for i in sorted(range(len(found)), key=lambda i: str(found[i][0])):  # whatever the order of a dict
        parts = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in found[i][0])
        name = "".join(parts).removeprefix(".")
        while uses[name]:  # a layer that ran twice, or "a.b" beside {"a": {"b": ...}}
            uses[name] += 1
            name += f"#{uses[name]}"
        names[i], uses[name] = name, 1
    return {names[i]: array for i, (_, array) in enumerate(found)}


def _stacked(found: Content) -> Iterator[tuple[Place, Array | None]]:
    """A list of arrays of one shape and dtype is one array."""

    def list_of(place: Place) -> Place:
        return list_of(place[:-1]) if place and isinstance(place[-1], int) else place

    with_dicts = {place[:i] for place, _ in found for i in range(len(list_of(place)))}
    for stem, group in groupby(found, lambda item: list_of(item[0])):
        places, arrays = zip(*group, strict=True)
        grid = tuple(int(i) + 1 for i in places[-1][len(stem) :])
        is_whole = grid and stem not in with_dicts and list(places) == [stem + i for i in np.ndindex(grid)]
        forms = {None if x is None else (x.shape, x.dtype) for x in arrays}
        if is_whole and len(forms) == 1 and None not in forms:
            yield stem, np.stack(arrays).reshape(grid + arrays[0].shape)
        else:
            yield from zip(places, arrays, strict=True)


def _unstacked(arrays: Arrays, other: Arrays) -> Arrays:
    """Where the other side's list could not be stacked, its items are compared one by one."""
    result: Arrays = {}
    for name, x in arrays.items():
        if x is not None and x.ndim and f"{name}[0]" in other and f"{name}[0]" not in arrays:
            result |= {f"{name}[{i}]": x[i, ...] for i in range(len(x))}
        else:
            result[name] = x
    return result


def _as_numbers(a: Any, b: Any) -> list[Any]:
    """Beside floats, uint16 is bfloat16 as Paddle's `numpy()` returns it. Raw bytes are how numpy saves that."""
    bits = ("uint16", "void16") if any(map(dtypes.is_inexact, (a.dtype, b.dtype))) else ("void16",)
    return [x.view(dtypes.numpy_dtype("bfloat16")) if x.dtype.name in bits else x for x in (a, b)]
