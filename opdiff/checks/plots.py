"""Pictures of a record. Each has one message, which its title states."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from opdiff import dtypes
from opdiff.checks.finding import choose, describe, headline, is_elementwise, places, view
from opdiff.checks.record import Record
from opdiff.comparison.measure import ulps
from opdiff.comparison.plots import style
from opdiff.comparison.plots.values import draw
from opdiff.comparison.tables import View, kind_of
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.sides.calls import Absent, Run
from opdiff.text.blocks import clipped, printable

KINDS = ("values", "heatmap", "ulp", "gradients", "summary")
_MOST_ROWS = 12
_PLAIN: dict[str, Any] = {"ha": "center", "va": "center", "size": 9.5, "parse_math": False}
_Cell = tuple[str, bool, bool]
"""Its text, whether the side has a result, and whether it is a fault to have none."""
_NEAR = 8  # a map shows what the values do, even where the judge finds that too small to matter


@np.errstate(all="ignore")
def plot(
    record: Record, where: str | None, kind: str | None, against: str | None, index: int | Sequence[int]
) -> Figure:
    if kind not in (None, *KINDS):
        raise OpdiffError(f"there is no plot of the kind {kind!r}; there are {', '.join(KINDS)}")
    if kind is None and where is None and (not places(record) or any(run.failure for run in record.runs)):
        kind = "summary"
    if kind not in ("gradients", "summary"):
        seen = view(record, choose(record, where)).sliced(index)
        kind = kind or ("values" if against else _fitting(record, seen, where is not None))
        if kind not in ("gradients", "summary"):
            return draw(seen, kind, _title(record, seen), against or _cause_of(record, seen))
    return gradients(record) if kind == "gradients" else summary(record)


def _fitting(record: Record, seen: View, was_named: bool) -> str:
    if seen.lines_up and not seen.pair and seen.where.is_gradient and not was_named:
        return "gradients"
    if not any(result is not None and result.size for result in seen.results):
        return "summary"
    if not seen.pair or record.is_random:
        return "values"
    if record.agreement in ("rounding", "tolerance") and seen.suspects.size and seen.pair[0].size > 1:
        return "ulp"
    return "heatmap" if seen.is_matrix and not (is_elementwise(record) and seen.beside) else "values"


def _cause_of(record: Record, seen: View) -> str:
    """The input to plot against: each element of an elementwise result is a function of it."""
    pointwise = is_elementwise(record) or (seen.where.is_gradient and not seen.pair)
    inputs = [name for name in seen.beside if name in record.inputs] if pointwise else []
    return max(inputs, key=lambda name: record.inputs[name].size, default="index")


def _title(record: Record, seen: View) -> str:
    difference = next((d for d in record.differences if d.where == seen.where), None)
    if difference is None:
        if record.is_random:
            return f"{seen.label} is random, so its elements were not compared one by one"
        if not seen.pair:
            return f"Only one side has {seen.label}"
        if not seen.suspects.size:
            return f"{seen.label} is bit-identical on both sides"
        return f"{seen.label} agrees, though the bits differ in {seen.extent}\n{record.summary * (record.verdict == 'match')}"
    verdict = " · ".join(headline(record, difference).parts[1:])
    if seen.mask is None:
        return f"{difference.summary}\n{verdict}"
    rule = f": {difference.rule}" if difference.rule and difference.count == seen.suspects.size else ""
    verb = "is wrong on both sides" if difference.cause == "shared-error" else "differs"
    return f"{seen.label} {verb} in {seen.extent}{rule}\n{verdict}"


def gradients(record: Record) -> Figure:
    """Which inputs get a gradient on which side. None, zero and an error are different things."""
    wheres = list(dict.fromkeys(w for run in record.runs for w in run.values if w.is_gradient))
    if not wheres:
        raise OpdiffError("no gradient was asked for: the call has no floating input, or it did not run")
    lacking = [[run.array(where) is None for run in record.runs] for where in wheres]
    agreed = set(record.checked) - {d.where for d in record.differences}  # at order 2, None may mean zero
    lopsided = {
        where: pair.index(False)
        for where, pair in zip(wheres, lacking, strict=True)
        if sum(pair) == 1 and (where.kind == "grad" or where not in agreed)
    }
    claims = [
        f"Only {name} gives {what} {', '.join(names[:_MOST_ROWS])}"
        for side, name in enumerate(record.names)
        for kind, what in (("grad", "a gradient for"), ("grad2", "a second derivative by"))
        if (names := [where.input for where in lopsided if lopsided[where] == side and where.kind == kind])
    ]
    if len(wheres) > _MOST_ROWS:
        wheres = sorted(wheres, key=lambda where: where not in lopsided)[:_MOST_ROWS]
    title = "\n".join(claims) or "Both sides give gradients for the same inputs"
    figure = style.figure(title, height=1.1 + 0.55 * len(wheres))
    _grid(figure, record, {x: [_gradient_cell(run, x, x in lopsided) for run in record.runs] for x in wheres})
    return figure


def _gradient_cell(run: Run, where: str, is_due: bool) -> _Cell:
    if (x := run.array(where)) is not None:
        return "gradient" if x.astype(bool).any() or not x.size else "gradient, all zero", True, is_due
    absent = run.get(where)
    words = {"none": "None", "refused": "refused with an error", "raises": "backward raises"}
    return words.get(absent.kind, "no kernel") if isinstance(absent, Absent) else "did not run", False, is_due


def summary(record: Record) -> Figure:
    """The verdict, and what became of the call on each side: for records with no elements to draw."""
    head = headline(record, next(iter(record.differences), None))
    text = clipped(printable(record.summary.partition("\n")[0]), 160)
    has_run = any(run.failure or run.values for run in record.runs)
    title = f"{' · '.join([head.verdict, *head.parts])}\n{text}"
    figure = style.figure(title, height=2.3 if has_run else 1.1)
    if has_run:
        _grid(figure, record, {"": [(_outcome_text(run), not run.failure, True) for run in record.runs]})
    return figure


def _outcome_text(run: Run) -> str:
    if failure := run.failure:
        text = textwrap.fill(printable(failure.signal or failure.message), 42, max_lines=5, placeholder=" …")
        return f"{failure.kind} in {failure.phase}\n{text}"
    return "\n".join(f"{where}: {kind_of(x)}" for where, x in list(run.outputs.items())[:4]) or "no output"


def _grid(figure: Figure, record: Record, rows: Mapping[str, list[_Cell]]) -> None:
    """A column for each side."""
    axes = figure.subplots()
    axes.set(xlim=(-0.5, 1.5), ylim=(len(rows) - 0.5, -0.5))
    builds = [clipped(describe(build), 40) for build in (record.subject, record.reference)]
    axes.set_xticks([0, 1], builds, weight="bold", parse_math=False)
    axes.set_yticks(range(len(rows)), list(rows), parse_math=False)
    axes.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=10)
    axes.spines[:].set_visible(False)
    for row, cells in enumerate(rows.values()):
        for side, (text, is_filled, is_fault) in enumerate(cells):
            fill = (style.SIDE_COLOURS[side], 0.25) if is_filled else "white"
            edge = "none" if is_filled else style.DIFFERS if is_fault else style.MUTED
            axes.bar(side, 0.86, 0.96, row - 0.43, color=fill, edgecolor=edge, linestyle="--")
            axes.text(side, row, text, color=edge if edge == style.DIFFERS else style.INK, **_PLAIN)


# What can become of an element, in the order of `_outcomes`. {0} and {1} are the sides.
_OUTCOMES = {
    f"at most {_NEAR} ULP apart": "#E3F1EC",
    "both are inf or NaN": "#C9CED6",
    "only {0} is inf or NaN": style.SUBJECT,
    "only {1} is inf or NaN": style.REFERENCE,
    "only {0} is 0": "#8CC0DE",
    "only {1} is 0": "#F5D48A",
    "further apart": style.DIFFERS,
}
_ALIKE = 2  # outcomes in which the sides don't part


def regions(records: Mapping[str, Record], x: str, y: str, where: str | None) -> Figure:
    """Where two sides part, over a grid of two inputs."""
    first = next(iter(records.values()))
    views = {label: view(record, choose(record, where)) for label, record in records.items()}
    outcomes = {label: _outcomes(seen) for label, seen in views.items()}
    counts = np.bincount(np.concatenate([*outcomes.values()], axis=None), minlength=len(_OUTCOMES))
    labels = [text.format(*first.names).replace("$", r"\$") for text in _OUTCOMES]
    colours = list(_OUTCOMES.values())

    partings = counts[_ALIKE:]
    commonest = labels[_ALIKE + partings.argmax()]
    message = f"where the sides part. Most often: {commonest}" if partings.any() else "the sides never part"
    rows, columns = -(-len(views) // 2), min(len(views), 2)
    figure = style.figure(f"{next(iter(views.values())).where}: {message}", height=1.1 + 2.8 * rows)
    for n, (label, seen) in enumerate(views.items(), 1):
        axes = figure.add_subplot(rows, columns, n)
        _draw(axes, seen, outcomes[label], x, y, ListedColormap(colours))
        axes.set_title(label, size=10, loc="left", parse_math=False)
    patches = [Patch(color=colours[code], label=labels[code]) for code in np.flatnonzero(counts)]
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False, fontsize=9)
    return figure


def _outcomes(seen: View) -> Array:
    if seen.pair is None:
        raise OpdiffError(f"a map needs {seen.where} from both sides, in one shape")
    a, b = map(dtypes.widen, seen.pair)
    lost_a, lost_b = ~np.isfinite(a), ~np.isfinite(b)
    differs = ulps(*map(np.ravel, seen.pair)).reshape(a.shape) > _NEAR
    tests = [lost_a & lost_b & ~differs, lost_a > lost_b, lost_b > lost_a]
    tests += [differs & (a == 0), differs & (b == 0), differs]
    return np.select(tests, range(1, len(_OUTCOMES)))


def _draw(axes: Any, seen: View, codes: Array, x: str, y: str, colours: ListedColormap) -> None:
    (xs, across), (ys, up) = _axis(axes.xaxis, seen, x), _axis(axes.yaxis, seen, y)
    if min(xs.size, ys.size) < 2 or xs.size * ys.size > codes.size:
        raise OpdiffError(f"{x} and {y} don't form a grid; make them with numpy.meshgrid")
    grid = np.ma.masked_all((ys.size, xs.size))
    grid[up, across] = codes.ravel()
    axes.pcolormesh(xs, ys, grid, cmap=colours, vmin=-0.5, vmax=colours.N - 0.5, rasterized=True)


def _axis(axis: Any, seen: View, name: str) -> tuple[Array, Array]:
    """The places along one axis, and which of them each element has."""
    if name not in seen.beside:
        raise OpdiffError(f"{seen.where} can't be mapped over {name!r}; choose from {', '.join(seen.beside)}")
    places, which = np.unique(dtypes.cast(seen.beside[name].real.ravel(), "float64"), return_inverse=True)
    if not np.isfinite(places).all():
        raise OpdiffError(f"{name} holds inf or NaN, which have no place on a map")
    axis.set_label_text(name, parse_math=False)
    if places.size and 0 < places[0] < places[-1] / 1e3:  # matplotlib's log axes can't span float64
        axis.get_major_locator().set_params(integer=True, nbins=6)
        axis.set_major_formatter(lambda exponent, _: f"1e{exponent:.0f}" if exponent else "1")
        return np.log10(places), which
    return places, which
