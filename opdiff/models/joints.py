"""Line two traces up. Where the same tensors cross a pair of layers' edges, the models can be taken apart."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.models.tracing import Seen, Visit

Axes = tuple[int, ...] | None
_UNRELATED = 0.5  # a relative gap above which two tensors have nothing to do with each other
_MOST_AXES = 5


@dataclass(frozen=True, eq=False)
class Wire:
    """One tensor on an edge, in both models. It carries torch's values, in Paddle's layout."""

    names: tuple[Key, Key]
    seen: tuple[Seen, Seen]
    axes: Axes = None
    """The transposition from torch's layout to Paddle's: batch first, or channels last."""

    @property
    def tracked(self) -> bool:
        return dtypes.is_inexact(self.seen[1].value.dtype) and any(seen.tracked for seen in self.seen)

    @property
    def value(self) -> Array:
        return self.taken_from(1, self.seen[1].value)

    @property
    def gradient(self) -> Array | None:
        return None if self.seen[1].gradient is None else self.taken_from(1, self.seen[1].gradient)

    def taken_from(self, side: int, array: Array) -> Array:
        return array.transpose(self.axes) if side and self.axes and array.ndim == len(self.axes) else array

    def given_to(self, side: int, array: Array) -> Array:
        return array.transpose(np.argsort(self.axes)) if side and self.axes else array


@dataclass(eq=False)
class Joint:
    """A call of a layer in both models, with wires in and out, and the joints that it calls."""

    visits: tuple[Visit, Visit]
    inputs: list[Wire]
    outputs: list[Wire]
    inner: list[Joint] = field(default_factory=list)
    outer: Joint | None = None

    @property
    def path(self) -> str:
        return self.visits[0].path

    @property
    def label(self) -> str:
        """The path, with the number of the call from the second on."""
        return f"{self.path}({self.visits[0].nth + 1})" if self.visits[0].nth else self.path

    def walk(self) -> Iterator[Joint]:
        """Inner joints first, as they ended."""
        for joint in self.inner:
            yield from joint.walk()
        yield self

    def masks(self, side: int) -> dict[Key, Seen]:
        """Each side keeps its own, since True means opposite things to the frameworks."""
        return {name: seen for name, seen in self.visits[side].inputs.items() if _is_mask(name, seen)}


def join(tops: tuple[Visit, Visit], pairs: Mapping[str, str]) -> Joint | None:
    """The joint of two outermost calls, whose outputs are compared as they are."""
    if (inputs := _inputs(tops, [None])) is None:
        return None
    ours, theirs = (visit.outputs.items() for visit in tops)
    outputs = [Wire((a, b), (x, y)) for (a, x), (b, y) in zip(ours, theirs, strict=False)]
    return _with_inner(Joint(tops, inputs, outputs), pairs)


def _with_inner(joint: Joint, pairs: Mapping[str, str]) -> Joint:
    joint.inner = list(_joints_in(joint.visits, pairs))
    for inner in joint.inner:
        inner.outer = joint
    return joint


def _joints_in(visits: tuple[Visit, Visit], pairs: Mapping[str, str]) -> Iterator[Joint]:
    """The outermost calls inside these that line up. The others count as these calls' own code."""
    calls: list[dict[str, list[Visit]]] = [{}, {}]
    for side, top in enumerate(visits):
        for visit in itertools.islice(top.walk(), 1, None):
            calls[side].setdefault(visit.path, []).append(visit)
    taken: set[Visit] = set()
    for ours in itertools.islice(visits[0].walk(taken.__contains__), 1, None):
        siblings, others = calls[0][ours.path], calls[1].get(pairs.get(ours.path, "?"), [])
        if ours in taken or len(siblings) != len(others):
            continue
        theirs = others[siblings.index(ours)]
        if taken.isdisjoint(theirs.walk()) and (joint := _lined_up((ours, theirs))):
            taken.update(ours.walk(), theirs.walk())
            yield _with_inner(joint, pairs)


def _lined_up(visits: tuple[Visit, Visit]) -> Joint | None:
    results = [_distinct(visit.outputs) for visit in visits]
    outputs = _wires(results[0], results[1], None)
    if not outputs or outputs[0].names != tuple(next(iter(visit.outputs)) for visit in visits):
        return None
    inputs = _inputs(visits, None)
    if inputs and _is_guess(inputs[0]) != _is_guess(outputs[0]) and _is_square(inputs[0], outputs[0]):
        inputs, outputs = _inputs(visits, [None]), _wires(results[0], results[1], [None])
    return None if inputs is None else Joint(visits, inputs, outputs)


def _distinct(outputs: Mapping[Key, Seen]) -> dict[Key, Seen]:
    """Paddle's recurrent cells return their state twice."""
    firsts = {seen: name for name, seen in reversed(list(outputs.items()))}
    return {name: seen for name, seen in outputs.items() if firsts[seen] == name}


def _is_guess(wire: Wire) -> bool:
    """Whether only the values suggest another layout. That is believed if it holds on both edges."""
    return wire.axes is not None and _is_square(wire)


def _is_square(*wires: Wire) -> bool:
    return all(wire.seen[0].value.shape == wire.seen[1].value.shape for wire in wires)


def _inputs(visits: tuple[Visit, Visit], layouts: Sequence[Axes] | None) -> list[Wire] | None:
    """None if an input that has a gradient has no counterpart."""
    both = [{k: x for k, x in visit.inputs.items() if not _is_mask(k, x)} for visit in visits]
    wires = _wires(both[0], both[1], layouts)
    for side, inputs in enumerate(both):
        wired = {wire.names[side] for wire in wires}
        if any(name not in wired and (x.tracked or i == 0) for i, (name, x) in enumerate(inputs.items())):
            return None
    return wires


def _is_mask(name: str, seen: Seen) -> bool:
    return not seen.tracked and ("mask" in name.lower() or seen.value.dtype == bool)


def _wires(
    ours: Mapping[Key, Seen], theirs: Mapping[Key, Seen], layouts: Sequence[Axes] | None
) -> list[Wire]:
    """Each of ours takes the first of theirs that fits, trying its namesake first."""
    left, wires = dict(theirs), []
    for name, x in ours.items():
        for other in sorted(left, key=lambda other: other != name or ours.keys() != theirs.keys()):
            fitting = [
                axes for axes in _layouts(x.value, left[other].value) if layouts is None or axes in layouts
            ]
            if fitting:
                y = left.pop(other)
                wires.append(Wire((name, other), (x, y), _likeliest(x.value, y.value, fitting)))
                break
    return wires


def _layouts(ours: Array, theirs: Array) -> list[Axes]:
    """The transpositions that give their array our shape."""
    if dtypes.is_inexact(ours.dtype) != dtypes.is_inexact(theirs.dtype) or sorted(ours.shape) != sorted(
        theirs.shape
    ):
        return []
    orders = (
        itertools.permutations(range(ours.ndim)) if ours.ndim <= _MOST_AXES else [tuple(range(ours.ndim))]
    )
    fitting = [axes for axes in orders if tuple(theirs.shape[i] for i in axes) == ours.shape]
    return [None if axes == tuple(range(ours.ndim)) else axes for axes in fitting]


def _likeliest(ours: Array, theirs: Array, layouts: list[Axes]) -> Axes:
    def apart(axes: Axes) -> float:
        corner = (slice(8),) * ours.ndim
        x, y = (dtypes.widen(z[corner]) * 1.0 for z in (ours, theirs.transpose(axes) if axes else theirs))
        with np.errstate(all="ignore"):
            return float(np.nansum(abs(x - y)) / (np.nansum(abs(y)) or 1))

    if len(layouts) == 1 or (layouts[0] is None and apart(None) < _UNRELATED):
        return layouts[0]
    best = min(layouts, key=apart)
    return best if layouts[0] is not None or apart(best) < _UNRELATED / 2 else None
