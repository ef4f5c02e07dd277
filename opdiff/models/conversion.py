"""What is wrong with the weights themselves, before any layer runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import is_identical
from opdiff.dtypes import Array
from opdiff.keys import OUT
from opdiff.models.findings import noticed
from opdiff.models.model import Models, is_within
from opdiff.models.port import Port
from opdiff.models.tracing import Tracer
from opdiff.models.weights import Slot, Weight
from opdiff.recording.findings import Finding, listed
from opdiff.recording.gaps import gap
from opdiff.sides.calls import Run
from opdiff.text.phrases import say

_SIGMAS = 6  # independent values are this far from uncorrelated in 2 of 10^9 large tensors


def related(weights: Sequence[Weight]) -> dict[Weight, bool]:
    """Whether Paddle's values come from torch's: in any order, from another weight, or changed a little.

    Zeros, ones and the like are the same in any fresh model, so they are left out.
    """
    theirs = {_fingerprint(weight.value(1)) for weight in weights}
    ours = {weight: _fingerprint(weight.value(0)) for weight in weights}
    return {w: mark in theirs or _is_correlated(w) for w, mark in ours.items() if mark is not None}


def is_converted(related: Mapping[Weight, bool]) -> bool:
    """One trained weight shows it. A few frozen ones don't: both models may compute a table of positions."""
    trained = (w for w in related if w.slots[1].model.is_tracked(w.slots[1].tensor))
    return any(related[weight] for weight in trained) or 2 * sum(related.values()) > len(related)


def _fingerprint(array: Array) -> int | None:
    """The same for the same values in any order; None if there are only one or two distinct ones."""
    values = np.sort(array.real.astype(np.float32), axis=None)
    return hash(values.tobytes()) if np.count_nonzero(np.diff(values)) > 1 else None


@np.errstate(all="ignore")
def _is_correlated(weight: Weight) -> bool:
    """Fisher's test, on a sample."""
    ours, theirs = weight.value(0), weight.value(1)
    step = ours.size // 10_000 | 1
    a, *others = (x.flat[::step].real.astype(float) for x in (ours, theirs, theirs.T))
    r = max(abs(np.corrcoef(a, b)[0, 1]) for b in others)
    return bool(np.arctanh(r) * np.sqrt(a.size - 3) > _SIGMAS)


def unlike(weights: Sequence[Weight]) -> dict[Weight, Array]:
    """Paddle's values for the weights that are not torch's."""
    values = ((weight, weight.value(0), weight.value(1)) for weight in weights)
    return {weight: ours for weight, ours, theirs in values if not _is_same(ours, theirs)}


def _is_same(ours: Array, theirs: Array) -> bool:
    if ours.shape != theirs.shape:
        return False
    coarser = max(ours.dtype, theirs.dtype, key=dtypes.eps)
    a, b = (np.asarray(dtypes.cast(x, coarser), order="C") for x in (ours, theirs))
    return is_identical(a, b) or not gap(a, b).is_suspect


def misconverted(models: Models, wrong: Mapping[Weight, Array], weights: Sequence[Weight]) -> Finding:
    """The finding for one layer's weights, which shows the first."""
    (weight, ours), *others = wrong.items()
    theirs = weight.value()
    if ours.ndim == 2 and _is_same(ours.T, theirs):
        summary = say("{name} is the transpose of what it should be.", name=weight.slots[0])
    elif mixed := next(
        (w for w in weights if w.shape == ours.shape and np.ptp(ours) and _is_same(ours, w.value())),
        None,
    ):
        summary = say(
            "{name} holds the values that belong in {other}.", name=weight.slots[0], other=mixed.slots[0]
        )
    else:
        summary = say(
            "{name} does not hold the values of torch's {other}.", name=weight.slots[0], other=weight.slots[1]
        )
    evidence = [say("The layer was then checked with torch's values on both sides.")]
    if others:
        evidence.insert(
            0, say("These differ too: {names}.", names=listed([str(w.slots[0]) for w, _ in others]))
        )
    runs = Run({OUT: np.array(ours)}), Run({OUT: np.array(theirs, order="C")})
    return noticed(models, weight.layer, "weights", summary, *evidence, runs=runs)


def untied(models: Models, weights: Sequence[Weight]) -> Iterator[Finding]:
    """Weights that are one tensor in one model only."""
    for side in (0, 1):
        sharing = defaultdict(list)
        for weight in weights:
            sharing[id(weight.slots[side].tensor), side and weight.third].append(weight)
        for first, *rest in sharing.values():
            for weight in rest:
                if weight.slots[1 - side].tensor is not first.slots[1 - side].tensor:
                    names = {"name": weight.slots[0], "other": first.slots[0], "side": models[side].side.name}
                    summary = say(
                        "{name} and {other} are one tensor in {side} only, so training will part the models.",
                        **names,
                    )
                    yield noticed(models, weight.layer, "weights", summary)


def lacking(port: Port, tracers: Sequence[Tracer]) -> Iterator[Finding]:
    """Trained weights that only one layer has. If each has some, they may be the same in another form."""
    lone: dict[str, list[list[Slot]]] = defaultdict(lambda: [[], []])
    for side, tracer in enumerate(tracers):
        owners = {both[side]: both[0] for both in port.pairs.items()}
        for slot in port.unpaired[side]:
            if tracer.gradients.get(id(slot.tensor)) is not None:
                owner = max((path for path in owners if is_within(slot.path, path)), key=len)
                lone[owners[owner]][side].append(slot)
        tracer.gradients.clear()
    for path, (ours, theirs) in lone.items():
        if not (ours and theirs):
            names = {"side": port.models[bool(theirs)].side.name, "names": listed([*map(str, ours + theirs)])}
            yield noticed(port.models, path, "weights", say("Only {side} has and trains {names}.", **names))
        elif port.models[0].kind(path) and ours[0].path == path and theirs[0].path == port.pairs[path]:
            here, there = list(ours[0].tensor.shape), list(theirs[0].tensor.shape)
            text = say(
                "{name} has the shape {here} here and {there} there.", name=ours[0], here=here, there=there
            )
            yield noticed(port.models, path, "weights", text)
