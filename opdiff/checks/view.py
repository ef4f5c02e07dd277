"""Make a `View` of one result of a record."""

import difflib
from dataclasses import replace
from functools import reduce

import numpy as np

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.comparison import tables
from opdiff.comparison.measure import pick
from opdiff.comparison.view import View
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Difference
from opdiff.keys import Key
from opdiff.ops.composition import is_about_twin
from opdiff.ops.table import find
from opdiff.sides.calls import Run
from opdiff.text.phrases import say


def shown_names(record: Record) -> tuple[str, str]:
    """What a finding calls the sides."""
    is_torch = [build.framework == "torch" for build in (record.subject, record.reference)]
    if all(is_torch) or not is_about_twin(map(vars, record.notes), map(vars, record.differences)):
        return record.names
    return (say("the twin"), record.names[1]) if is_torch[0] else (record.names[0], say("the twin"))


def places(record: Record) -> list[Key]:
    """Every result that either side has an array for."""
    everything = dict.fromkeys(where for run in record.runs for where in run.values)
    return [where for where in everything if any(run.array(where) is not None for run in record.runs)]


def choose(record: Record, where: str | None) -> Key:
    """The result that the user named; by default the first that differs, be it only in its last bits."""
    known = places(record)
    if not known:
        raise OpdiffError(f"there are no values, because the verdict is {record.verdict}: {record.summary}")
    if where is None:
        differing = (difference.where for difference in record.differences if difference.where in known)
        inexact = (place for place in known if view(record, place).suspects.size)
        return next(differing, None) or next(inexact, known[0])
    if where not in known:
        close = difflib.get_close_matches(str(where), known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise OpdiffError(f"neither side has a value for {where!r}; there are {', '.join(known)}.{hint}")
    return Key(where)


def view(record: Record, where: str, only: Difference | None = None) -> View:
    """The mask covers all differences in this result, or `only` that one."""
    where = Key(where)
    differences = [only] if only else [d for d in record.differences if d.where == where]
    bare = View(where, shown_names(record), (record.runs[0].array(where), record.runs[1].array(where)))
    if not bare.lines_up:
        return bare
    masks = [np.asarray(d.mask) for d in differences if d.mask is not None and d.mask.shape == bare.shape]
    truths = [
        np.ma.asarray(d.truth) for d in differences if d.truth is not None and d.truth.shape == bare.shape
    ]
    return replace(
        bare,
        mask=np.asarray(reduce(np.logical_or, masks)) if masks else None,
        truth=reduce(lambda a, b: np.ma.where(np.ma.getmaskarray(a), b, a), truths) if truths else None,
        beside=_beside(record, where, bare.shape, any(d.cause == "masked-output" for d in differences)),
    )


def is_elementwise(record: Record) -> bool:
    op = find(record.case.api) if record.case and not record.case.callables else None
    return bool(op and op.facts.elementwise)


def _beside(record: Record, where: Key, shape: tuple[int, ...], by_row: bool) -> dict[str, Array]:
    elementwise, own = is_elementwise(record), where.input
    columns = {}
    for name in sorted(record.inputs, key=lambda name: name != own):
        x = record.inputs[name]
        if by_row and not dtypes.is_inexact(x.dtype) and x.shape == shape[: x.ndim]:  # ids that select rows
            x = np.broadcast_to(x.reshape(x.shape + (1,) * (len(shape) - x.ndim)), shape)
        if x.shape == shape or (elementwise and _broadcasts(x.shape, shape)):
            columns[name] = np.broadcast_to(x, shape)
    if where.is_gradient:
        out, upstream = record.runs[1].array("out"), record.upstream.get("out")
        out_agrees = all(difference.where != "out" for difference in record.differences)
        if out is not None and out.shape == shape and out_agrees and "out" not in columns:
            columns["out"] = out
        if upstream is not None and (upstream.shape == shape or upstream.size == 1):
            columns["upstream"] = np.broadcast_to(
                upstream.reshape(shape if upstream.size != 1 else ()), shape
            )
    if where.kind == "grad2":
        fed = {name: v for name, v in record.directions.items() if v.shape == shape and elementwise}
        columns |= {"v" if len(record.directions) == 1 else f"v:{name}": v for name, v in fed.items()}
    return columns


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def outcome(run: Run, where: str) -> str:
    """A result's type and first values, or why there is none."""
    if (array := run.array(where)) is not None:
        return f"{tables.kind_of(array)}: {tables.preview(array, 4)}"
    kind = getattr(run.failure or run.get(where), "kind", "none")
    words = {"none": "None", "crash": say("crashes"), "timeout": say("hangs")}
    return words.get(kind) or say("raises an error")


def cells(run: Run, shown: View, at: Array) -> list[str]:
    """A run's column in a table of the elements at these flat positions."""
    if (array := run.array(shown.where)) is None or array.shape != shown.shape:
        return [outcome(run, shown.where)] * at.size
    return [dtypes.number_text(value) for value in pick(array, at)]
