"""Run the port, and pair its calls and their tensors with the original's on the way.

At each paired edge the original's values go on in place of the port's, and the original's gradient goes back.
So a mistake stays in the layer that makes it, and tensors still look alike when they have to be paired.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from operator import methodcaller

import numpy as np

from opdiff import dtypes
from opdiff.models.port import Port
from opdiff.models.trace import STEP, Edge, LayerCall, Values
from opdiff.models.tracer import ModelRaises, Tracer
from opdiff.recording.screening import MASKED, sample
from opdiff.sides.calls import Failure

Axes = tuple[int, ...] | None
"""The transposition from the original's layout to the port's. None is a plain reshape."""
Matches = dict[Edge, tuple[Edge, Axes]]
_ALIKE = 0.25  # a relative distance below which two tensors are taken for the same one
_MOST_AXES = 5


@dataclass(eq=False)
class CallPair:
    port: LayerCall
    original: LayerCall
    label: str
    """The path, with the number of the call from the second on."""
    inner: list[CallPair] = field(default_factory=list)
    edges: dict[Edge, Edge] = field(default_factory=dict)
    """The original's edge for each of the port's that has one."""
    is_transposed: bool = False

    def walk(self) -> Iterator[CallPair]:
        """Inner pairs first, as they ended."""
        for pair in self.inner:
            yield from pair.walk()
        yield self

    @property
    def root(self) -> CallPair:
        """The models, without their loss."""
        return self.inner[0] if self.port.path == STEP else self

    def around(self, pair: CallPair) -> list[CallPair]:
        """One of its pairs, and those that hold it, from the inside out."""
        return [x for x in self.walk() if pair in x.walk()]

    @property
    def is_inner(self) -> bool:
        """Whether it is neither the whole model nor the model with its loss."""
        return self.port.path not in ("", STEP)

    def connect(self, matches: Matches) -> None:
        for edge, (other, axes) in matches.items():
            values, shape = _arranged(other.values, axes, edge.values.shape), edge.values.shape
            values = _with_own_masks(edge.values, values) if self.is_inner else values
            gradient = other.gradient and _arranged(other.gradient, axes, shape)
            edge.given, self.edges[edge] = Edge(edge.name, values, other.tracked, gradient), other
            self.is_transposed |= bool(axes)

    def outputs_in(self, edges: Mapping[Edge, Edge]) -> list[tuple[Edge, Edge]]:
        """The paired outputs in another run, each with the original's."""
        return [(edges[x], x.given) for x in self.port.outputs if x.given and x in edges]

    def unpaired(self, end: str) -> list[list[Edge]]:
        """Among each side's "inputs" or "outputs"."""
        paired = {*self.edges, *self.edges.values()}
        return [[x for x in getattr(call, end) if x not in paired] for call in (self.port, self.original)]

    @property
    def is_lopsided(self) -> bool:
        """Whether a gradient crosses an edge that only one side has."""
        ends = (self.unpaired(end) for end in ("inputs", "outputs"))
        return any(any(x.gradient for x in ours) != any(x.gradient for x in theirs) for ours, theirs in ends)


def align(port: Port, top: LayerCall) -> tuple[CallPair, Failure | None]:
    """Pairs that turn out not to line up are left out of the next try. The failure is that of backward."""
    excluded: set[str] = set()
    while True:
        aligner = _Aligner(port, top, excluded)
        try:
            with port.model.lent(port.model.layers, {}, port.dtype):
                aligner.forward(top.path, port.original.inputs)
        except ModelRaises:
            if not aligner.reshaped:
                raise
            excluded |= aligner.reshaped
            continue
        ours, theirs = (Counter(call.path for call in calls.walk()) for calls in (aligner.top, top))
        inner = [pair for pair in aligner.paired.values() if pair.is_inner]
        named = [pair for pair in inner if pair.port.path in port.pairs]
        misfits = aligner.misfits | {x.label for x in named if ours[x.port.path] != theirs[x.original.path]}
        if not misfits:
            aligner.backward()
            if aligner.failure or not (misfits := {pair.label for pair in inner if pair.is_lopsided}):
                return aligner.paired[top], aligner.failure
        excluded |= misfits


class _Aligner(Tracer):
    def __init__(self, port: Port, top: LayerCall, excluded: set[str]) -> None:
        super().__init__(port.model, port.dtype)
        self.port, self.original, self.excluded = port, top, excluded
        self.uncut = {weight.port.path for weight in port.unlike if weight.is_reordered}
        named = {theirs for ours, theirs in port.pairs.items() if ours not in self.uncut}
        self.named = {call for call in top.walk() if call.path in named}
        self.weighted = {weight.path for weight in port.original.weights.values()}
        self.paired: dict[LayerCall, CallPair] = {}
        """By the original's call."""
        self.running: list[CallPair] = []
        self.counts: Counter[str] = Counter()
        self.misfits: set[str] = set()
        self.reshaped: set[str] = set()
        """Pairs whose output has another size, so that the original's was passed on."""

    def entered(self, call: LayerCall) -> None:
        self.counts[call.path] += 1
        label = call.path if (nth := self.counts[call.path]) == 1 else f"{call.path}({nth})"
        if not self.running:
            matches: Matches = {x: (y, None) for x, y in zip(call.inputs, self.original.inputs, strict=True)}
            return self._open(CallPair(call, self.original, label), matches)
        outer, is_named = self.running[-1], call.path in self.port.pairs
        for other in self._candidates(call, outer) if label not in self.excluded else ():
            ours, theirs = ([edge for edge in x.inputs if not edge.is_mask] for x in (call, other))
            matches = _matches(ours, theirs, may_transpose=True, by_place=is_named)
            lone = {edge for edge in theirs if edge.gradient} - {match for match, _ in matches.values()}
            is_lopsided = lone and all(edge in matches for edge in ours if edge.tracked)
            if not is_lopsided and (ours[0] in matches if ours and theirs else is_named):
                outer.inner.append(CallPair(call, other, label))
                return self._open(outer.inner[-1], matches)
        return None

    def _open(self, pair: CallPair, matches: Matches) -> None:
        pair.connect(matches)
        self.paired[pair.original] = pair
        self.running.append(pair)

    def _candidates(self, call: LayerCall, outer: CallPair) -> Iterable[LayerCall]:
        """The next call of the paired layer. For an unpaired one without weights, its input will tell."""
        port, layers = self.port, self.port.original.layers
        if call.path in port.pairs:
            free = (x for x in outer.original.walk(prune=self.paired) if x not in self.paired)
            found = (x for x in free if x.path == port.pairs[call.path])
            return itertools.islice(found, call.path not in self.uncut)
        if self.model.own[call.path] or self.model.below[call.path][1:]:
            return []
        kind, reached = port.trace.layers[call.path].kind, outer.original.walk(prune=self.named)
        free = (x for x in reached if x not in self.named and x not in self.paired)
        leaves = [x for x in free if not x.inner and x.path not in self.weighted]
        alike = [x for x in leaves if layers[x.path].kind == kind]
        return alike + [x for x in leaves if {kind, layers[x.path].kind}.isdisjoint(("dropout", "identity"))]

    def left(self, call: LayerCall) -> None:
        if self.running[-1].port is not call:
            return
        pair = self.running.pop()
        ours, theirs = call.outputs, pair.original.outputs
        shapes = {edge.values.shape for edge in (*call.inputs[:1], *pair.original.inputs[:1])}
        matches = _matches(ours, theirs, pair.is_transposed or len(shapes) > 1, True, not pair.is_inner)
        if ours and theirs and not matches:
            ndims = [len(edge.values.shape) for edge in (*ours, *theirs)]
            if not pair.is_inner or (pair.edges and ndims == ndims[:1] * 2):
                ours[0].given = pair.edges[ours[0]] = theirs[0]
                self.reshaped |= {pair.label} if pair.is_inner else set()
        pair.connect(matches)
        if pair.is_inner and not (ours and ours[0] in pair.edges and theirs[0] in pair.edges.values()):
            self.misfits.add(pair.label)


def _matches(
    ours: Sequence[Edge], theirs: Sequence[Edge], may_transpose: bool, by_place: bool, exact: bool = False
) -> Matches:
    """First those whose values are alike, the closest first. With `by_place`, then by name and by order."""
    options = []
    for (i, edge), (j, other) in itertools.product(enumerate(ours), enumerate(theirs)):
        if layouts := _layouts(edge.values, other.values, may_transpose, exact):
            apart, axes = _closest(edge.values, other.values, layouts)
            is_main = i == j == 0 or edge.name == other.name or exact or (edge.tracked and other.tracked)
            if apart < _ALIKE or (by_place and is_main):
                options.append(((min(apart, _ALIKE), edge.name != other.name, i, j), edge, other, axes))
    found: Matches = {}
    for _, edge, other, axes in sorted(options, key=lambda option: option[0]):
        if edge not in found and all(other is not taken for taken, _ in found.values()):
            found[edge] = other, axes
    return found


def _layouts(ours: Values, theirs: Values, may_transpose: bool, exact: bool) -> list[Axes]:
    if dtypes.is_inexact(ours.dtype) != dtypes.is_inexact(theirs.dtype) or ours.size != theirs.size:
        return []
    if exact or (ours.shape == theirs.shape and not may_transpose):
        return [None] * (ours.shape == theirs.shape)
    orders = itertools.permutations(range(len(theirs.shape))) if len(theirs.shape) <= _MOST_AXES else ()
    fitting: list[Axes] = [axes for axes in orders if tuple(theirs.shape[i] for i in axes) == ours.shape]
    return [None, *fitting[1:]] if ours.shape == theirs.shape else fitting or [None]


def _closest(ours: Values, theirs: Values, layouts: Sequence[Axes]) -> tuple[float, Axes]:
    """The first layout, unless only another makes the values alike."""
    x, best = np.fmax(sample(ours.read()).real, MASKED), (inf, layouts[0])
    for axes in layouts:
        y = np.fmax(sample(_arranged(theirs, axes, ours.shape).read()).real, MASKED)
        apart = float(np.abs(x - y).sum() / (np.abs(y).sum() or 1))
        if apart < best[0] and (axes is layouts[0] or layouts[0] is not None or apart < _ALIKE):
            best = apart, axes
        if apart < _ALIKE**4:
            break
    return best


def _arranged(values: Values, axes: Axes, shape: tuple[int, ...]) -> Values:
    if not axes and values.shape == shape:
        return values
    arrange = methodcaller("transpose", axes) if axes else methodcaller("reshape", shape)
    return Values(shape, values.dtype, lambda: arrange(values.read()))


def _with_own_masks(ours: Values, theirs: Values) -> Values:
    """One side may mask a score with -1e4 and the other with -3e38. The port then goes on with its own."""
    if "float" not in ours.dtype or not (x := ours.read()).min(initial=0) < MASKED:
        return theirs
    is_mask = (x < MASKED) & ((y := theirs.read()) < MASKED) & ((x < 2 * y) | (y < 2 * x))
    return Values.of(np.where(is_mask, dtypes.cast(x, y.dtype), y)) if is_mask.any() else theirs
