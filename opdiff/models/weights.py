"""Which weight of the original each weight of the port is, in what layout, and whether it has the same values."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from weakref import WeakKeyDictionary

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge.sizes import spread
from opdiff.models.trace import Trace, Weight
from opdiff.recording.screening import are_same, sample

_SIGMAS = 6  # independent values are this far from uncorrelated in 2 of 10^9 large tensors
_fingerprints: WeakKeyDictionary[Weight, int | None] = WeakKeyDictionary()


@dataclass(eq=False)
class WeightPair:
    port: Weight
    original: Weight
    transposed: bool = False

    @property
    def name(self) -> str:
        return self.port.name

    @property
    def may_turn(self) -> bool:
        """Whether it is a square matrix whose layout only a layer's code knows."""
        shape, is_known = self.port.values.shape, self.port.layout and self.original.layout
        return len(shape) == 2 and shape[0] == shape[1] > 1 and not is_known

    def for_port(self, array: Array) -> Array:
        """From the original's layout to the port's."""
        return (np.squeeze(array).T if self.transposed else array).reshape(self.port.values.shape)

    def for_original(self, array: Array) -> Array:
        return (np.squeeze(array).T if self.transposed else array).reshape(self.original.values.shape)

    def expected(self) -> Array:
        return self.for_port(self.original.values.read())

    @cached_property
    def is_same(self) -> bool:
        return are_same(self.port.values.read(), self.expected())

    @cached_property
    def is_transposed(self) -> bool:
        """Whether the port's values are the transpose of the expected ones."""
        return not self.is_same and are_same(self.port.values.read().T, self.expected())

    @cached_property
    def is_reordered(self) -> bool:
        """Whether the port has the same values in an order of its own, as when heads are packed otherwise."""
        if self.is_same or self.is_transposed:
            return False
        return fingerprint(self.port) == fingerprint(self.original) is not None


def pair_weights(port: Trace, original: Trace, pairs: Mapping[str, str]) -> list[WeightPair]:
    """Inside paired layers by name, and then by order if as many are left. The rest pair by their values."""
    own: dict[tuple[int, str], dict[str, Weight]] = defaultdict(dict)
    for side, trace in enumerate((port, original)):
        for name, weight in trace.weights.items():
            own[side, weight.path][name.rpartition(".")[2]] = weight
    found: list[WeightPair] = []
    for ours, theirs in ((own[0, path], own[1, other]) for path, other in pairs.items()):
        both = [(ours.pop(name), theirs.pop(name)) for name in list(ours) if name in theirs]
        both += zip(ours.values(), theirs.values(), strict=True) if len(ours) == len(theirs) else ()
        found += [pair for a, b in both for pair in _fitted(a, b)]
    lone = unpaired(port, [x.port for x in found]), unpaired(original, [x.original for x in found])
    marks = {fingerprint(weight): weight for weight in lone[1] if lone[0]}
    for weight in (x for x in lone[0] if marks and fingerprint(x) is not None and fingerprint(x) in marks):
        found += _fitted(weight, marks.pop(fingerprint(weight)))
    return found


def unpaired(trace: Trace, paired: Sequence[Weight]) -> list[Weight]:
    ties = {weight.tie for weight in paired}
    return [weight for name, weight in trace.weights.items() if weight.tie == name and name not in ties]


def _fitted(port: Weight, original: Weight) -> Iterator[WeightPair]:
    """Nothing if the shapes rule it out. Axes of length 1 don't count, as in a pointwise convolution."""
    ours, theirs = ([n for n in weight.values.shape if n != 1] for weight in (port, original))
    if len(ours) == 2 and ours == theirs[::-1]:
        are_opposite = {port.layout, original.layout} == {"in-out", "out-in"}
        yield WeightPair(port, original, ours != theirs or are_opposite)
    elif ours == theirs:
        yield WeightPair(port, original)


def fingerprint(weight: Weight) -> int | None:
    """The same for the same values in any order. None for zeros, ones and masks, which any model has."""
    if weight not in _fingerprints:
        values = np.asarray(weight.values.read().real, np.float32).reshape(-1)
        is_varied = any(np.unique(x).size > 2 for x in (values[spread(values.size)], values[:4096]))
        _fingerprints[weight] = int(values.view(np.uint32).sum(dtype=np.uint64)) if is_varied else None
    return _fingerprints[weight]


def related(weights: Sequence[WeightPair]) -> dict[WeightPair, bool]:
    """Whether the port's values come from the original: in any order, from another weight, or changed a little."""
    varied = [weight for weight in weights if fingerprint(weight.port) is not None]
    marks = cache(lambda: {fingerprint(weight.original) for weight in weights})
    return {x: x.is_same or _is_correlated(x) or fingerprint(x.port) in marks() for x in varied}


def _is_correlated(weight: WeightPair) -> bool:
    """Fisher's test, on a sample."""
    ours, theirs = sample(weight.port.values.read()).real, weight.expected()
    r = max(abs(np.corrcoef(ours, sample(x).real)[0, 1]) for x in (theirs, theirs.T))
    return bool(np.arctanh(r) * np.sqrt(ours.size - 3) > _SIGMAS)
