"""Which layer of the torch model each layer of the Paddle model stands for."""

from __future__ import annotations

import difflib
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from opdiff.errors import OpdiffError
from opdiff.models.model import LOSS, Layer, Model, Models, is_within, joined

Order = Callable[[], Sequence[Sequence[str]]]
"""Gives each model's paths in the order in which they are first called."""

RECURRENT = ("rnn", "lstm", "gru")
_WHOLE = ("attention", *RECURRENT)  # their sublayers have no counterparts in the other framework


def pairable(model: Model) -> list[str]:
    inside = {p for path in model.layers if model.kind(path) in _WHOLE for p in model.below(path)[1:]}
    return [path for path in model.layers if path not in inside]


def pair(models: Models, by_hand: Mapping[str, str], order: Order) -> dict[str, str]:
    """torch's path for each of Paddle's: as given by hand, else by name, else by the order of execution."""
    _require_paths(models, by_hand)
    pairing = _Pairing(models, {"": "", **({LOSS: LOSS} if LOSS in models[0].layers else {}), **by_hand})
    for ours, theirs in list(pairing.pairs.items()):
        pairing.by_name(ours, theirs)
    if all(left := [pairing.left(side, leaves=True) for side in (0, 1)]):
        ranks = [{path: i for i, path in enumerate(paths)} for paths in order()]
        pairing.by_order(*(sorted(left[i], key=lambda path: ranks[i].get(path, math.inf)) for i in (0, 1)))
    pairing.by_content()
    return pairing.pairs


class _Pairing:
    def __init__(self, models: Models, pairs: dict[str, str]) -> None:
        self.models, self.pairs = models, pairs
        self.paths = [dict.fromkeys(pairable(model)) for model in models]

    def left(self, side: int, leaves: bool) -> list[str]:
        taken = set(self.pairs.values() if side else self.pairs)
        return [p for p in self.paths[side] if p not in taken and self.is_leaf(side, p) == leaves]

    def children(self, side: int, path: str) -> dict[str, Layer]:
        model = self.models[side]
        return {} if model.kind(path) in _WHOLE else model.children(model.layers[path])

    def is_leaf(self, side: int, path: str) -> bool:
        return not self.children(side, path)

    def size(self, side: int, path: str) -> int:
        """The elements in a leaf's largest weight, which stays the same if a port has lost a bias."""
        model = self.models[side]
        sizes = [math.prod(x.shape) for p in model.below(path) for x in model.own(p).values()]
        is_packed = "in_proj_weight" in model.own(path) and model.kind(path) == "attention"
        return max(sizes, default=0) // (3 if is_packed else 1)

    def by_name(self, ours: str, theirs: str) -> None:
        a, b = self.children(0, ours), self.children(1, theirs)
        if self.models[1].kind(theirs) == "attention":
            for inside in self.models[0].below(ours)[1:]:
                self.paths[0].pop(inside, None)
        paths = {name: (joined(ours, name), joined(theirs, name)) for name in a if name in b}
        paths = {n: (p, t) for n, (p, t) in paths.items() if p in self.paths[0] and t in self.paths[1]}
        fit = {name: self.fits(*both) for name, both in paths.items()}
        in_step = a.keys() == b.keys() and all(fit.values())  # one more item renumbers all that follow it
        for name, (p, t) in paths.items():
            if (
                fit[name]
                and (in_step or not name.isdecimal())
                and p not in self.pairs
                and t not in self.pairs.values()
            ):
                self.pairs[p] = t
                self.by_name(p, t)

    def fits(self, ours: str, theirs: str) -> bool:
        leaves = self.is_leaf(0, ours), self.is_leaf(1, theirs)
        if not any(leaves):
            return True
        kinds = self.models[0].kind(ours), self.models[1].kind(theirs)
        if kinds[1] == "attention" and "out_proj" in self.children(0, ours):  # the porter's own
            return True
        return (all(kinds) and kinds[0] == kinds[1]) or (
            all(leaves) and self.size(0, ours) == self.size(1, theirs)
        )

    def by_order(self, *paths: list[str]) -> None:
        signs = [{p: (self.models[i].kind(p), self.size(i, p)) for p in paths[i]} for i in (0, 1)]
        ours, theirs = ([p for p, (_, size) in side.items() if size] for side in signs)
        sizes = [signs[0][p][1] for p in ours], [signs[1][p][1] for p in theirs]
        for i, j, n in difflib.SequenceMatcher(None, *sizes, autojunk=False).get_matching_blocks():
            self.pairs.update(zip(ours[i : i + n], theirs[j : j + n], strict=True))
        for sign in {
            sign for sign in signs[0].values() if not sign[1]
        }:  # without weights, only a count tells
            ours, theirs = ([p for p in side if side[p] == sign] for side in signs)
            if len(ours) == len(theirs) and sign[0]:
                self.pairs.update(zip(ours, theirs, strict=True))

    def by_content(self) -> None:
        """Pair the containers that hold the same layers with weights."""
        weighted = [(p, t) for p, t in self.pairs.items() if self.is_leaf(0, p) and self.size(0, p)]

        def content(side: int, path: str) -> tuple[str, ...]:
            return tuple(both[0] for both in weighted if is_within(both[side], path))

        theirs = defaultdict(list)
        for path in self.left(1, leaves=False):
            theirs[content(1, path)].append(path)
        for path in self.left(0, leaves=False):
            if (held := content(0, path)) and theirs[held]:
                self.pairs[path] = theirs[held].pop(0)


def _require_paths(models: Models, by_hand: Mapping[str, str]) -> None:
    if not isinstance(by_hand, Mapping):
        raise OpdiffError('pairs maps Paddle\'s paths to torch\'s, as in {"stem.conv": "conv1"}')
    for model, paths in zip(models, (list(by_hand), list(by_hand.values())), strict=True):
        for path in paths:
            if path not in model.layers:
                close = difflib.get_close_matches(str(path), list(model.layers), 1)
                hint = f"; did you mean {close[0]}?" if close else ""
                raise OpdiffError(f"pairs: the {model.side.name} model has no layer {path!r}{hint}")
            if paths.count(path) > 1 or not path:
                raise OpdiffError(f"pairs: {path or 'the model itself'} is paired twice")
