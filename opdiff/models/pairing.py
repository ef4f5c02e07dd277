"""Which layer and which weight of the original each of the port's stands for."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import inf
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.sizes import spread
from opdiff.models.trace import STEP, LayerCall, Trace, Weight, outer_paths, subpath
from opdiff.recording.findings import LOSS
from opdiff.recording.screening import are_same, sample

Pairs = dict[str, str]
_SIGMAS = 6  # independent values are this far from uncorrelated in 2 of 10^9 large tensors
_fingerprints: WeakKeyDictionary[Weight, int | None] = WeakKeyDictionary()


class _Tree:
    """One model's layers. `run` gives a call of the whole model."""

    def __init__(self, trace: Trace, run: Callable[[], LayerCall]) -> None:
        self.layers, self._run = trace.layers, run
        self.children: dict[str, list[str]] = defaultdict(list)
        for path in (path for path in trace.layers if path and not path.startswith(LOSS)):
            self.children[path.rpartition(".")[0]].append(path.rpartition(".")[2])
        self.main = {x.path: x for x in sorted(trace.weights.values(), key=lambda x: x.values.size)}
        """Each layer's largest weight, which stays the same if a port has lost a bias."""

    @cached_property
    def ranks(self) -> dict[str, int]:
        return {path: i for i, path in enumerate(dict.fromkeys(call.path for call in self._run().walk()))}

    def in_order(self, paths: Iterable[str]) -> list[str]:
        """Of execution. A layer whose weights its container uses comes right after that."""

        def rank(path: str) -> float:
            return next((self.ranks[outer] for outer in outer_paths(path)[:-1] if outer in self.ranks), inf)

        return sorted(filter(set(paths).__contains__, self.layers), key=rank)

    def size(self, path: str) -> int:
        return self.main[path].values.size if path in self.main else 0


def pair_layers(port: Trace, original: Trace, by_hand: Pairs, run_port: Callable[[], LayerCall]) -> Pairs:
    """As given by hand; else by name, by the weights' values, and by the order of execution.

    Containers pair by what they hold. In a second round, the names inside those come first.
    """
    _require_paths(port, original, by_hand)
    trees = _Tree(port, run_port), _Tree(original, lambda: original.top)
    pairs = given = {"": "", **by_hand} | {path: path for path in (LOSS, STEP) if path in port.layers}
    for _ in range(2):
        pairs = {ours: theirs for ours, theirs in pairs.items() if trees[0].children[ours]} | given
        for ours in sorted(pairs, key=len, reverse=True):
            _by_name(*trees, pairs, ours)
        for by_values, with_paired in ((True, False), (False, True), (False, False)):
            _by_weights(trees, pairs, by_values, with_paired)
        _by_content(trees, pairs, given)
    return pairs


def _by_name(port: _Tree, original: _Tree, pairs: Pairs, outer: str) -> None:
    def fits(ours: str, theirs: str) -> bool:
        is_leaf, kind = not port.children[ours], port.layers[ours].kind
        is_alike = is_leaf != bool(original.children[theirs])
        is_alike &= not is_leaf or port.size(ours) == original.size(theirs)
        return is_alike or (bool(kind) and kind == original.layers[theirs].kind)

    names, others = port.children[outer], original.children[pairs[outer]]
    paths = {name: (subpath(outer, name), subpath(pairs[outer], name)) for name in names if name in others}
    fitting = {name: both for name, both in paths.items() if fits(*both)}
    in_step = len(fitting) == len(names) == len(others)  # one more item renumbers all that follow it
    for name, (ours, theirs) in fitting.items():
        if (in_step or not name.isdecimal()) and ours not in pairs and theirs not in pairs.values():
            pairs[ours] = theirs
            _by_name(port, original, pairs, ours)


def _by_weights(trees: Sequence[_Tree], pairs: Pairs, by_values: bool, with_paired: bool) -> None:
    """Pair the same values, or align the sizes in the order of execution, kept in step by paired layers."""
    known = pairs, {theirs: theirs for theirs in pairs.values()}
    if not all(tree.main.keys() - paired.keys() for tree, paired in zip(trees, known, strict=True)):
        return
    signs: list[dict[str, Any]] = []
    for tree, paired in zip(trees, known, strict=True):
        paths = tree.in_order(path for path in tree.main if with_paired or path not in paired)
        marks = [fingerprint(tree.main[x]) if by_values else paired.get(x, tree.size(x)) for x in paths]
        signs.append(dict(zip(paths, marks, strict=True)))
    if by_values:
        for mark in set(signs[0].values()) - {None}:
            pairs.update(zip(*([p for p in side if side[p] == mark] for side in signs), strict=False))
        return
    matcher = difflib.SequenceMatcher(None, [*signs[0].values()], [*signs[1].values()], autojunk=False)
    for i, j, n in matcher.get_matching_blocks():
        pairs.update(zip([*signs[0]][i : i + n], [*signs[1]][j : j + n], strict=True))


def _by_content(trees: Sequence[_Tree], pairs: Pairs, given: Pairs) -> None:
    """Pair the containers that hold the same paired layers, and part those that don't."""
    contents: list[dict[str, frozenset[str]]] = [defaultdict(frozenset), defaultdict(frozenset)]
    for both in (x for x in pairs.items() if x[0] in trees[0].main and not trees[0].children[x[0]]):
        for side, path in enumerate(both):
            for outer in outer_paths(path)[1:]:
                contents[side][outer] |= {both[0]}
    for ours, theirs in list(pairs.items()):
        is_firm = ours in given or (ours in trees[0].main and theirs in trees[1].main)
        if not is_firm and contents[0].get(ours) != contents[1].get(theirs):
            del pairs[ours]
    alike: dict[frozenset[str], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, taken in enumerate((set(pairs), set(pairs.values()))):
        for path in sorted(contents[side].keys() - taken, key=len, reverse=True):
            alike[contents[side][path]][side].extend([path] * (path in trees[side].ranks))
    for sides in alike.values():
        pairs.update(zip(*sides, strict=False))


def _require_paths(port: Trace, original: Trace, by_hand: Pairs) -> None:
    if not isinstance(by_hand, Mapping):
        raise OpdiffError('pairs maps the port\'s paths to the original\'s, as in {"stem.conv": "conv1"}')
    for trace, paths in ((port, list(by_hand)), (original, list(by_hand.values()))):
        for path in paths:
            if path not in trace.layers:
                close = difflib.get_close_matches(str(path), list(trace.layers), 1)
                hint = f"; did you mean {close[0]}?" if close else ""
                raise OpdiffError(f"pairs: the {trace.build.name} model has no layer {path!r}{hint}")
            if paths.count(path) > 1 or not path:
                raise OpdiffError(f"pairs: {path or 'the model itself'} is paired twice")


# Weights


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
