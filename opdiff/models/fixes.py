"""Changes to the port that may make a layer agree. Each is a guess until the layer has run with it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any
from unittest import mock

import numpy as np

from opdiff import dtypes, nests
from opdiff.checks.examine import explained
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.judge.findings import Difference
from opdiff.judge.thresholds import MARGIN
from opdiff.keys import OUT, Key
from opdiff.models.alignment import CallPair
from opdiff.models.model import Model, patched
from opdiff.models.pairing import WeightPair
from opdiff.models.port import with_cause
from opdiff.models.trace import Values
from opdiff.models.trial import Fix, LayerTrial
from opdiff.ops.table import find
from opdiff.recording.findings import Finding, place, sentences
from opdiff.recording.screening import MASKED, screen
from opdiff.sides.named import resolve
from opdiff.sides.worker.adapter import dtype_of
from opdiff.sides.worker.intercept import Invocation, intercepted, location
from opdiff.text.phrases import say

_MEAN, _VARIANCE = Key.of("after", "running_mean"), Key.of("after", "running_var")
_REMARKS = {
    "exclusive": say("It is the opposite of count_include_pad."),
    "time_major": say("It is the opposite of batch_first."),
    "momentum": say("That is the share of the old statistics that is kept. In torch it is 1 - momentum."),
}
Site = tuple[str, str]
"""An operator, and the line that calls it."""
_MOST_TRIES = 64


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
                yield Fix(path, text, f"{shown}={new!r}", partial(patched, layer, **attributes))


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
        "Paddle updates the running variance with the batch's biased variance, and torch with the unbiased one. That changes what the model computes in eval mode, not in training."
    )
    text = say("Each side has what its formula gives. They divide by n and by n - 1, and n is {n} here.", n=n)
    found = with_cause(trial.runs, _VARIANCE, "forward-formula", summary, text)
    return expected, [replace(found, right="both")]


# The operators that the layer calls


def by_operators(trial: LayerTrial) -> tuple[list[Finding], LayerTrial]:
    """The calls that differ on equal arguments and part the layers, and the trial with the reference's results.

    Raises `SideError` if the original's framework is not here.
    """
    builds = trial.port.model.build, trial.port.original.build
    ours, theirs = (f"{build.name}:{build.device}".removesuffix(":cpu") for build in builds)
    if ours == theirs or (builds[0].name, builds[1].name) == ("torch", "paddle"):  # such calls have no twin
        return [], trial
    settings = Settings(resolve(ours), resolve(theirs), trial.port.seed)
    records = [(call, call.examine(settings)) for call in trial.recorded() if not call.api.endswith(".clone")]
    records = [(call, x) for call, x in records if x.verdict == "differs" and not x.runs[1].failure]
    grafts = {number: record for call, record in records for number in call.numbers}
    graft = Fix(around=lambda: intercepted(partial(_grafted, trial.port.model, grafts), builds[0].name))
    if not records or trial.error_in(mended := trial.with_fixes(graft)) * MARGIN >= trial.error_in(trial):
        return [], trial
    text = say("The framework causes it: with the original's results for this call, the difference is gone.")
    found: dict[object, Finding] = {}
    for call, record in ((call, x) for call, x in records if (call.api, call.line) not in found):
        first, *rest = (record := explained(record)).differences
        record.differences = [replace(first, evidence=(*first.evidence, text)), *rest]
        found[call.api, call.line] = Finding.at(trial.pair.port.path, "framework", record, call.line)
    return list(found.values()), mended


def _grafted(model: Model, records: Mapping[int, Record], call: Invocation) -> Any:
    """Have these calls, by number, give the reference's results, forward and backward."""
    result = call.run()
    if (record := records.get(call.number)) is None:
        return result
    for name, x in zip(record.inputs, call.tensors, strict=False):
        if (gradient := record.runs[1].array(Key.of("grad", name))) is not None and model.is_tracked(x):
            model.roots.append((x.clone(), Values.of(gradient)))

    def tensor(where: Key, own: Any) -> Any:
        array = record.runs[1].array(where)
        return own if array is None else model.leaf(array, dtype_of(own), model.is_tracked(own)).clone()

    return nests.mapped(result, OUT, model.is_tensor, tensor)


def by_arguments(trial: LayerTrial) -> LayerTrial | None:
    """The trial mended by another value for one argument, in every call that one line makes to one operator."""
    calls: dict[Site, Invocation] = {}
    changes: dict[Site, tuple[int, str, Any]] = {}

    def handle(call: Invocation) -> Any:
        calls.setdefault(site := (call.api, location()[1]), call)
        if site not in changes:
            return call.run()
        (position, name, new), args, function = changes[site], call.args, call.framework.resolve(call.api)
        if position < len(args):
            return function(*args[:position], new, *args[position + 1 :], **call.kwargs)
        return function(*args, **call.kwargs | {name: new})

    def fix(position: int, name: str, old: Any, new: Any, site: Site) -> Fix:
        values = {"name": name, "old": repr(old), "operator": site[0].rpartition(".")[2], "line": site[1]}
        text = say("{name} is {old} in the call of {operator} at {line}.", **values)
        around = partial(mock.patch.dict, changes, {site: (position, name, new)})
        return Fix(path, text, f"{name}={new!r}", around)

    path, framework = trial.pair.port.path, trial.port.model.side.framework
    layers = [trial.port.original.layers[other] for other in trial.paths[1]]
    known = [x for layer in layers for x in (*layer.constants, *(s.value for s in layer.settings.values()))]
    trial.with_fixes(Fix(around=lambda: intercepted(handle, framework))).run()  # this notes the calls
    tries: list[Any] = [(*x, site) for site, call in calls.items() for x in _tries(call, known)]
    with intercepted(handle, framework):  # once for all tries, since it is slow to set up
        return trial.first_mending(fix(*rest) for _, *rest in sorted(tries, key=itemgetter(0))[:_MOST_TRIES])


def _tries(call: Invocation, known: list[Any]) -> Iterator[tuple[int, int, str, Any, Any]]:
    """A switch is flipped. A number or a word takes its default, or one from the original's code.

    Sizes are left alone, since a wrong one can make a kernel end the process.
    """
    if not (op := find(call.api)):
        return
    with suppress(TypeError):
        bound = op.signature.bind(*call.args, **{k: x for k, x in call.kwargs.items() if k != "name"})
        bound.apply_defaults()
        for position, (name, old) in enumerate(bound.arguments.items()):
            is_number = type(old) is float or (type(old) is int and op.facts.elementwise)
            kinds = (int, float) if is_number else (str,) if type(old) is str else ()
            others: list[Any] = [not old] if type(old) is bool else [-1, 1] if name in ("axis", "dim") else []
            rests = [1 - x for x in known if type(x) is float and name == "momentum"]
            others += [x for x in (op.signature.parameters[name].default, *known, *rests) if type(x) in kinds]
            others.sort(key=lambda x: type(x) is not type(old))
            distinct = dict.fromkeys(x for x in others if x != old)
            yield from ((rank, position, name, old, new) for rank, new in enumerate(distinct))
