"""Which layer of the original each layer of the port stands for."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from math import inf
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.models.trace import STEP, LayerCall, Trace, outer_paths, subpath
from opdiff.models.weights import fingerprint
from opdiff.recording.findings import LOSS

Pairs = dict[str, str]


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
