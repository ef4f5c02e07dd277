"""One result on both sides, with the inputs that line up with it. Tables and plots are made from this."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.comparison.measure import BLOCK, distance, pick, same_bits, unlike_bits
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Difference
from opdiff.keys import Key
from opdiff.ops.composition import is_the_twins
from opdiff.ops.table import find
from opdiff.text.phrases import say


@dataclass(frozen=True, eq=False)
class View:
    where: Key
    names: tuple[str, str]
    results: tuple[Array | None, Array | None]
    mask: Array | None = None
    """True at the elements that the judge found to differ."""
    truth: Array | None = None
    beside: dict[str, Array] = field(default_factory=dict)
    """The inputs, and for a gradient the output and the upstream gradient, in the result's shape."""
    origin: tuple[int, ...] = ()
    """The leading indices that `sliced` has fixed."""

    @property
    def shape(self) -> tuple[int, ...]:
        return next((result.shape for result in self.results if result is not None), ())

    @property
    def pair(self) -> tuple[Array, Array] | None:
        """Both results, if they can be compared element by element."""
        a, b = self.results
        return None if a is None or b is None or a.shape != b.shape else (a, b)

    @property
    def lines_up(self) -> bool:
        """False if both sides have the result, but in different shapes."""
        return len({result.shape for result in self.results if result is not None}) < 2

    @property
    def label(self) -> str:
        return f"{self.where}[{', '.join(map(str, self.origin))}]" if self.origin else self.where

    @cached_property
    def suspects(self) -> Array:
        """The flat positions of the differing elements; if the judge found none, of those with other bits."""
        if self.mask is not None:
            return np.flatnonzero(self.mask)
        batches = unlike_bits(*self.pair) if self.pair else ()
        return np.concatenate([np.empty(0, np.intp), *(at[~same_bits(a, b)] for at, a, b in batches)])

    def worst(self, most: int) -> Array:
        """The flat positions of the suspects with the largest differences, in order; or else the first ones."""
        if not (self.pair and self.suspects.size):
            return np.arange(min(most, int(np.prod(self.shape))))
        best = self.suspects[:0]
        for start in range(0, self.suspects.size, BLOCK):
            at = np.concatenate([best, self.suspects[start : start + BLOCK]])
            best = at[_largest(distance(*(pick(result, at) for result in self.pair)), most)]
        return best

    def sliced(self, index: Sequence[int]) -> View:
        """The part at these leading indices."""
        if not index:
            return self
        results = [result for result in self.results if result is not None]
        for shape in (result.shape for result in results):
            if len(index) > len(shape) or not all(-n <= i < n for i, n in zip(index, shape, strict=False)):
                raise OpdiffError(f"{self.where} has the shape {list(shape)}, and no part at {list(index)}")

        key: Any = (*index, ...)  # with the ellipsis, a single element is still an array

        def part(array: Array | None) -> Any:
            return None if array is None else array[key]

        return replace(
            self,
            results=(part(self.results[0]), part(self.results[1])),
            mask=part(self.mask),
            truth=part(self.truth),
            beside={name: part(array) for name, array in self.beside.items()},
            origin=(*self.origin, *index),
        )


def _largest(values: Array, most: int) -> Array:
    """Where the largest values are; of equals, the first."""
    if values.size <= most:
        return np.arange(values.size)
    bar = np.partition(values, -most)[-most]
    above = np.flatnonzero(values > bar)
    return np.union1d(above, np.flatnonzero(values == bar)[: most - above.size])


def shown_names(record: Record) -> tuple[str, str]:
    """What a finding calls the sides."""
    is_torch = [build.framework == "torch" for build in (record.subject, record.reference)]
    if all(is_torch) or not is_the_twins(map(vars, record.notes), map(vars, record.differences)):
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
