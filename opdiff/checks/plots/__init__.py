"""Pictures of a record. Each has one message, which its title states."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from opdiff.checks.finding import headline
from opdiff.checks.plots.overview import gradients, summary
from opdiff.checks.record import Record
from opdiff.checks.view import choose, is_elementwise, places, view
from opdiff.comparison.plots.axes import extent
from opdiff.comparison.plots.heatmap import heatmap
from opdiff.comparison.plots.histogram import ulp_histogram
from opdiff.comparison.plots.values import values
from opdiff.comparison.tables import kind_of
from opdiff.comparison.view import View
from opdiff.errors import OpdiffError

KINDS = ("values", "heatmap", "ulp", "gradients", "summary")


@np.errstate(all="ignore")
def plot(
    record: Record,
    where: str | None = None,
    kind: str | None = None,
    against: str | None = None,
    index: Sequence[int] = (),
) -> Figure:
    if kind not in (None, *KINDS):
        raise OpdiffError(f"there is no plot of the kind {kind!r}; there are {', '.join(KINDS)}")
    if kind == "gradients":
        return gradients(record)
    if kind == "summary" or (kind is None and where is None and not _has_picture(record)):
        return summary(record)
    seen = view(record, choose(record, where)).sliced(index)
    match kind or ("values" if against else _fitting(record, seen, where is not None)):
        case "summary":
            return summary(record)
        case "gradients":
            return gradients(record)
        case "values":
            against = against or _cause_of(record, seen)
            return values(seen, _title(record, seen), against)
        case "heatmap":
            return heatmap(_comparable(seen, "heatmap"), _title(record, seen))
    return ulp_histogram(_comparable(seen, "ulp"))


def _has_picture(record: Record) -> bool:
    return bool(places(record)) and not any(run.failure for run in record.runs)


def _fitting(record: Record, seen: View, was_named: bool) -> str:
    if seen.lines_up and not seen.pair and seen.where.is_gradient and not was_named:
        return "gradients"
    if not any(result is not None and result.size for result in seen.results):
        return "summary"
    if not seen.pair or record.is_random:
        return "values"
    if record.agreement in ("rounding", "tolerance") and seen.suspects.size and seen.pair[0].size > 1:
        return "ulp"
    is_matrix = sum(n > 1 for n in seen.shape) > 1
    return "heatmap" if is_matrix and not (is_elementwise(record) and seen.beside) else "values"


def _comparable(seen: View, kind: str) -> View:
    if seen.pair is None or not seen.pair[0].size:
        forms = " and ".join("None" if result is None else kind_of(result) for result in seen.results)
        raise OpdiffError(
            f'{kind} needs elements that pair up, but {seen.where} is {forms}; try kind="values"'
        )
    return seen


def _cause_of(record: Record, seen: View) -> str:
    """The input to plot against: each element of an elementwise result is a function of it."""
    pointwise = is_elementwise(record) or (seen.where.is_gradient and not seen.pair)
    inputs = [name for name in seen.beside if name in record.inputs] if pointwise else []
    return max(inputs, key=lambda name: record.inputs[name].size, default="index")


def _title(record: Record, seen: View) -> str:
    size, count = int(np.prod(seen.shape)), seen.suspects.size
    difference = next((d for d in record.differences if d.where == seen.where), None)
    if difference is None:
        if record.is_random:
            return f"{seen.label} is random, so its elements were not compared one by one"
        if not seen.pair:
            return f"Only one side has {seen.label}"
        if not count:
            return f"{seen.label} is bit-identical on both sides"
        return f"{seen.label} agrees, though the bits differ in {extent(count, size)}\n{record.summary * (record.verdict == 'match')}"
    verdict = " · ".join(headline(record, difference).parts[1:])
    if seen.mask is None:
        return f"{difference.summary}\n{verdict}"
    rule = f": {difference.rule}" if difference.rule and difference.count == count else ""
    verb = "is wrong on both sides" if difference.cause == "shared-error" else "differs"
    return f"{seen.label} {verb} in {extent(count, size)}{rule}\n{verdict}"
