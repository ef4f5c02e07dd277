"""Changes to the port that may make a layer agree. Each is a guess until the layer has run with it."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge.findings import Difference
from opdiff.keys import Key
from opdiff.models.alignment import CallPair
from opdiff.models.model import patched
from opdiff.models.port import known_difference
from opdiff.models.trial import Fix, LayerTrial
from opdiff.models.weights import WeightPair
from opdiff.recording.findings import place, sentences
from opdiff.recording.screening import MASKED, screen
from opdiff.text.phrases import say

_MEAN, _VARIANCE = Key.of("after", "running_mean"), Key.of("after", "running_var")
_REMARKS = {
    "exclusive": say("It is the opposite of count_include_pad."),
    "time_major": say("It is the opposite of batch_first."),
    "momentum": say("That is the share of the old statistics that is kept. In torch it is 1 - momentum."),
}


def setting_fixes(trial: LayerTrial) -> Iterator[Fix]:
    """For the layer, and for the paired ones that run as a part of it."""
    port, pair = trial.port, trial.pair
    paths = {path: port.pairs.get(path, "?") for path in trial.paths[0]}
    paths[pair.port.path] = pair.original.path
    for path, other in ((path, other) for path, other in paths.items() if other in trial.paths[1]):
        ours, theirs = port.trace.layers[path].settings, port.original.layers[other].settings
        for name in (name for name in ours if name in theirs and ours[name].value != theirs[name].value):
            own, wanted, layer = ours[name], theirs[name], port.model.layers[path]
            shown, text = own.attribute.lstrip("_"), port.differing(name, repr(own.value), repr(wanted.value))
            if name in _REMARKS and (own.written == own.value) != (wanted.written == wanted.value):
                text = sentences(text, _REMARKS[name])
            with suppress(ArithmeticError, KeyError, TypeError):
                attributes = port.model.attributes_for(layer, own.attribute, wanted.value)
                new = wanted.value if own.written == own.value else attributes[own.attribute]
                yield Fix(path, text, f"{shown}={new!r}", partial(_with_attributes, layer, attributes))


def _with_attributes(layer: Any, attributes: dict[str, Any], _: object) -> AbstractContextManager[None]:
    return patched(layer, **attributes)


def weight_fix(weights: Sequence[WeightPair]) -> Fix:
    return Fix(weights[0].port.path, "", weights={weight.name: weight.expected() for weight in weights})


def transposing_fixes(trial: LayerTrial) -> Iterator[Fix]:
    for x in (weight for weight in trial.weights.values() if weight.may_turn):
        text = say("Its code takes {name} as the transpose of the original's.", name=x.name)
        yield Fix(x.port.path, text, say("that weight transposed"), weights={x.name: x.expected().T})


def mask_fixes(trial: LayerTrial, around: Sequence[CallPair]) -> Iterator[Fix]:
    """Have the port attend where the original's masks say, or where the usual masks do."""
    call, masks = trial.pair.port, [x.values.read() for x in trial.pair.original.inputs if x.is_mask]
    text = say("The masks that it makes or passes on give {layer} other results.", layer=place(call.path))
    for edge in (edge for edge in call.inputs if edge.is_mask and edge.values.shape):
        makers = (x.port.path for x in around if all(y.values is not edge.values for y in x.port.inputs))
        own, maker = edge.values.read(), next(makers, "")
        masked = min(own.min(), 10 * MASKED) if _is_additive(own) else None
        for theirs in [(x == 0) == _is_additive(x) for x in masks] or [np.True_]:
            with suppress(ValueError):
                for change, attended in (
                    (say("the original's mask"), theirs),
                    (say("the opposite of the original's mask"), ~theirs),
                    (say("a causal mask"), theirs & (np.tri(*own.shape[-2:]) > 0)),
                ):
                    mask, _ = np.broadcast_arrays(np.where(attended, 0, masked) if masked else attended, own)
                    yield Fix(maker, text, change, edges={edge: dtypes.cast(mask, own.dtype)})


def _is_additive(mask: Array) -> bool:
    return dtypes.is_inexact(mask.dtype) and not (mask > 0).any()


def batch_norm_convention(trial: LayerTrial) -> tuple[dict[Key, Array], list[Difference]]:
    """The running statistics that the port must have by its framework's formula, and the difference that makes."""
    is_paddles = [trace.build.framework == "paddle" for trace in (trial.port.trace, trial.port.original)]
    if {x.kind for x in trial.layers} != {"batchnorm"} or len({*is_paddles}) < 2:
        return {}, []
    momentum = trial.layers[1].settings["momentum"].value
    if not (trial.pair.original.updates and _VARIANCE in trial.expected.values and 0 < (momentum or 0) < 1):
        return {}, []
    n, expected = trial.pair.port.inputs[0].values.size // trial.inputs[_VARIANCE.input].size, {}
    kept = [float(np.float32(momentum)) if x else momentum for x in is_paddles]  # as each kernel takes it
    for key, factor in ((_MEAN, 1), (_VARIANCE, (n / max(n - 1, 1)) ** (-1 if is_paddles[0] else 1))):
        before, after = dtypes.widen(trial.inputs[key.input]), np.asarray(trial.expected.values[key])
        batch = (after - kept[1] * before) / (1 - kept[1]) * factor
        expected[key] = dtypes.cast(kept[0] * before + (1 - kept[0]) * batch, after.dtype)
    own, theirs = (run.array(_VARIANCE) for run in trial.runs)
    if screen(own, expected[_VARIANCE], n).is_suspect or not screen(own, theirs).is_suspect:
        return expected, []
    summary = say(
        "Paddle updates the running variance with the batch's biased variance, and torch with the unbiased one. "
        "That changes what the model computes in eval mode, not in training."
    )
    text = say("Each side has what its formula gives. They divide by n and by n - 1, and n is {n} here.", n=n)
    found = known_difference(trial.runs, _VARIANCE, "forward-formula", summary, text)
    return expected, [replace(found, right="both")]
