"""The whole check of a port: its weights, then its layers, then its optimizers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.models import conversion
from opdiff.models.causes import agrees_with, by_transposing
from opdiff.models.examination import Examination
from opdiff.models.findings import noticed
from opdiff.models.joints import Joint, join
from opdiff.models.model import LOSS
from opdiff.models.optimizers import OptimizerCheck
from opdiff.models.pairing import RECURRENT, pairable
from opdiff.models.port import Port
from opdiff.models.precision import in_each_dtype
from opdiff.models.tracing import Tracer
from opdiff.models.weights import Weight
from opdiff.recording.findings import Finding, Omission, listed, place, sentences
from opdiff.recording.report import Findings
from opdiff.text.phrases import say
from opdiff.text.progress import progress_bar


def compare(port: Port, weights: str, optimizers: Any, steps: int, progress: bool) -> Findings:
    converted = conversion.related(port.weights) if weights == "auto" else {}
    keep = weights == "keep" or conversion.is_converted(converted)
    _settle_layouts(port, keep)
    buffers = [w for w in port.weights if w.slots[1].is_buffer and not port.models[1].kind(w.slots[1].path)]
    kept = conversion.unlike(port.weights if keep else [w for w in buffers if converted.get(w)])
    overwritten = [] if keep else [str(w.slots[0]) for w in conversion.unlike(buffers) if w not in kept]
    held = [[weight.slots[i].tensor for weight in port.weights] for i in (0, 1)]
    with progress_bar(progress, desc="whole models", unit="layer") as bar:
        done = in_each_dtype(port, partial(_examined, port, keep, kept, bar))
        _tell_weights(done, weights, overwritten)
        found, notes = _in_order(done.findings, done.order), done.notes
        if optimizers:
            bar.set_description_str("optimizers")
            with port.loaded(port.wide):
                _steady_recurrence(port)
                stepping = OptimizerCheck(port, optimizers, held, steps)
                found += stepping.findings()
            notes, steps = notes + stepping.notes, len(stepping.gradients)
            text = say("So were {steps} steps of the optimizers.", steps=steps)
            done.scope.insert(1, text if steps > 1 else say("So was one step of the optimizers."))
    if any(model.has_dropout for model in port.models):
        notes.append(say("Dropout dropped nothing on either side. Its rate and its scaling were compared."))
    points = list(done.points.values())
    return Findings(
        found, sentences(*done.scope), points, done.omissions, notes, done.shortfall, done.excused
    )


def _settle_layouts(port: Port, keep: bool) -> None:
    """Whether a user's own class takes a square weight transposed shows only in a run.

    Between two such classes either could be a mistake, unless the user's conversion is checked too.
    """
    squares = [weight for weight in port.weights if weight.is_square and not weight.transposed]
    if not (unsure := {weight.layer for weight in squares if weight.has_linear or keep}):
        return
    examination = Examination(port, False)
    with suppress(OpdiffError), port.loaded(port.wide):  # it will raise again, and be reported then
        joints = {
            joint.path: joint for joint in _joints(examination, port.traces({})) if joint.path in unsure
        }
        turned = [by_transposing(examination.part(joint)) for joint in joints.values()]
        port.weights = [replace(w, transposed=True) if w in turned else w for w in port.weights]


def _examined(
    port: Port, keep: bool, kept: Mapping[Weight, Array], bar: Any, dtype: str | None
) -> Examination:
    examination = Examination(port, keep)
    found = list(conversion.untied(port.models, port.weights))
    with port.loaded(dtype):
        found += _steady_recurrence(port)
        tracers = port.traces(kept)
        lacking = [*conversion.lacking(port, tracers), *_other_outputs(port, tracers)]
        examination.incomplete = {x.path for x in lacking if x.differences[0].cause == "weights"}
        joints = list(_joints(examination, tracers))
        found += [*lacking, *_misconverted(examination, joints, kept)]
        bar.reset(len(joints))
        for joint in joints:
            bar.set_description_str(place(joint.path), refresh=False)
            examination.examine(joint)
            bar.update()
    examination.findings = [*found, *(x for joint in joints for x in examination.found.get(joint, ()))]
    examination.order = [joint.path for joint in joints]
    count = len(examination.points)
    examination.scope.append(
        say("{count} calls of layers were compared one by one, forward and backward.", count=count)
    )
    for side, tracer in enumerate(tracers):
        _list_unpaired(examination, side, tracer, joints)
    return examination


def _tell_weights(done: Examination, weights: str, overwritten: Sequence[str]) -> None:
    """A buffer that the port computes may hold the mistake, so overwriting it unasked prevents a match."""
    if weights == "auto" and done.port.weights:
        kept = say("The Paddle model's weights come from torch's, so they were checked as they are.")
        copied = say("The Paddle model's weights are unrelated to torch's, so both models ran with torch's.")
        done.scope.append(kept if done.keeps_weights else copied)
    if overwritten and weights == "auto":
        reason = say(
            'These buffers differ, and got torch\'s values. If your code computes them, that is a mistake. If they are learned or random, use weights="copy".'
        )
        done.omit("no-twin", listed(overwritten), reason)
    elif overwritten:
        text = say(
            "These buffers had other values, and got torch's like the weights: {names}.",
            names=listed(overwritten),
        )
        done.notes.insert(0, text)


def _steady_recurrence(port: Port) -> list[Finding]:
    """The recurrent layers drop out inside their kernels, so their rates are compared, and set to 0."""
    rates: list[dict[str, float]] = [{}, {}]
    for model, own in zip(port.models, rates, strict=True):
        for path, layer in model.layers.items():
            if model.kind(path) in RECURRENT and "num_layers" in vars(layer):  # not a wrapper of one cell
                own[path] = layer.dropout if layer.training and layer.num_layers > 1 else 0.0
                model.has_dropout |= bool(own[path])
                layer.dropout, layer.training = 0.0, True  # in eval mode, their kernels have no backward
    found = []
    for path, here in rates[0].items():
        if (there := rates[1].get(port.pairs.get(path, "?"), here)) != here:
            text = say("{name} is {here} here and {there} there.", name="dropout", here=here, there=there)
            found.append(noticed(port.models, path, "setting", text))
    return found


def _other_outputs(port: Port, tracers: Sequence[Tracer]) -> Iterator[Finding]:
    here, there = (len(tracer.tops[0].outputs) for tracer in tracers)
    if not (here and there):
        raise OpdiffError("both models must return a tensor, or lists, tuples, dicts or dataclasses of them")
    if here != there and not all(model.kind("") for model in port.models):
        text = say("The model returns {here} tensors here and {there} there.", here=here, there=there)
        yield noticed(port.models, "", "shape", text)


def _joints(examination: Examination, tracers: Sequence[Tracer]) -> Iterator[Joint]:
    for tops in zip(tracers[0].tops, tracers[1].tops, strict=True):
        if (top := join(tops, examination.port.pairs)) and top.outputs:
            yield from top.walk()
        else:
            examination.omit(
                "no-twin",
                tops[0].path,
                say("The models' outputs don't line up, or the loss is not a tensor."),
            )


def _misconverted(
    examination: Examination, joints: Sequence[Joint], kept: Mapping[Weight, Array]
) -> Iterator[Finding]:
    port, by_path = examination.port, {joint.path: joint for joint in reversed(joints)}
    for path in dict.fromkeys(weight.layer for weight in kept):
        wrong = {weight: value for weight, value in kept.items() if weight.layer == path}
        if (
            path in by_path
            and not port.models[0].kind(path)
            and agrees_with(examination.part(by_path[path]), wrong)
        ):
            reason = say(
                "Its weights have a layout of their own. Its outputs agree, but gradients can't be lined up."
            )
            examination.omit("no-twin", path, reason)
        else:
            yield conversion.misconverted(port.models, wrong, port.weights)


def _in_order(found: Sequence[Finding], order: Sequence[str]) -> list[Finding]:
    """What several calls of one layer show is told once."""
    once: dict[object, Finding] = {}
    for x in found:
        first = x.differences[0]
        once.setdefault((x.path, x.line, first.where, first.cause), x)
    ranks = {path: i for i, path in reversed(list(enumerate(order)))}
    return sorted(once.values(), key=lambda x: ranks.get(x.path, -1))


def _list_unpaired(examination: Examination, side: int, tracer: Tracer, joints: Sequence[Joint]) -> None:
    port, model = examination.port, tracer.model
    name, paired = model.side.name, set(port.pairs.values() if side else port.pairs)
    reason = say("These weights of the {side} model are unpaired.", side=name)
    examination.omissions += [Omission("unpaired", str(slot), reason) for slot in port.unpaired[side]]

    called = {visit.path for top in tracer.tops for visit in top.walk()}
    compared = {joint.visits[side].path for joint in joints}
    paths = [path for path in pairable(model) if path not in compared and not path.startswith(LOSS)]
    if lone := [path for path in paths if path in called and path not in paired]:
        text = say(
            "Unpaired layers of the {side} model, which count as their container's own code: {names}.",
            side=name,
            names=listed(lone),
        )
        examination.notes.append(text)
    if side == 0 and (merged := [path for path in paths if path in called and path in paired]):
        text = say(
            "Layers whose calls don't line up, and which count as their container's own code: {names}.",
            names=listed(merged),
        )
        examination.notes.append(text)

    idle = [path for path in paths if model.own(path) and called.isdisjoint(model.below(path))]
    reason = say("The {side} model never calls them on these inputs.", side=name)
    examination.omissions += [Omission("unused", p, reason) for p in idle if side == 0 or p not in paired]
