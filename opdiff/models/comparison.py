"""The whole check of a port: its weights, then its layers, then its optimizers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.models import conversion
from opdiff.models.findings import Finding, Omission, listed, place
from opdiff.models.joints import Joint, join
from opdiff.models.layers import Examination
from opdiff.models.model import LOSS
from opdiff.models.optimizers import compare_optimizers
from opdiff.models.pairing import RECURRENT, kind, pairable
from opdiff.models.port import Port
from opdiff.models.report import Findings
from opdiff.models.tracing import Tracer
from opdiff.models.weights import Weight, tensors
from opdiff.phrases import say
from opdiff.show.progress import progress_bar


def compare(port: Port, keep: bool, optimizers: Any, steps: int, progress: bool) -> Findings:
    models, examination = port.models, Examination(port, keep)
    kept = _own_values(examination)
    found = list(conversion.untied(models, port.weights))
    held = [[weight.slots[i].tensor(model) for weight in port.weights] for i, model in enumerate(models)]
    values = {weight: weight.value(models) for weight in port.weights}
    with ExitStack() as stack, progress_bar(progress, desc="whole models", unit="layer") as bar:
        for side, model in enumerate(models):
            stack.enter_context(model.lent(model.layers, tensors(model, side, values)))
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
        found = _in_order(
            [*found, *(x for joint in joints for x in examination.found.get(joint, ()))], joints
        )
        scope = say(
            "{count} calls of layers were compared one by one, forward and backward.",
            count=len(examination.points),
        )
        if optimizers:
            bar.set_description_str("optimizers")
            later, notes = compare_optimizers(port, optimizers, held, steps)
            found, examination.notes = found + later, examination.notes + notes
            scope = say("{a} {b}", a=scope, b=say("So were {steps} steps of the optimizers.", steps=steps))
    for side, tracer in enumerate(tracers):
        _list_unpaired(examination, side, tracer, joints)
    if any(model.has_dropout for model in models):
        examination.notes.append(
            say("Dropout dropped nothing on either side. Its rate and its scaling were compared.")
        )
    points = list(examination.points.values())
    return Findings(found, scope, points, examination.omissions, examination.notes, examination.shortfall)


def _own_values(examination: Examination) -> dict[Weight, Array]:
    """What the Paddle model keeps of its own. A copy overwrites the user's buffers too, which is worth a note."""
    port = examination.port
    if examination.keeps_weights:
        return conversion.unlike(port.models, port.weights)
    theirs = port.models[1]
    slots = {weight: weight.slots[1] for weight in port.weights if not kind(theirs, weight.slots[1].path)}
    buffers = [weight for weight, slot in slots.items() if slot.name in theirs.layers[slot.path]._buffers]
    if names := [str(weight.slots[0]) for weight in conversion.unlike(port.models, buffers)]:
        text = say(
            "These buffers had other values, and got torch's like the weights: {names}.", names=listed(names)
        )
        examination.notes.append(text)
    return {}


def _steady_recurrence(port: Port) -> Iterator[Finding]:
    """The recurrent layers drop out inside their kernels, so their rates are compared, and set to 0."""
    rates: list[dict[str, float]] = [{}, {}]
    for model, own in zip(port.models, rates, strict=True):
        for path, layer in model.layers.items():
            if kind(model, path) in RECURRENT and "num_layers" in vars(layer):  # not a wrapper of one cell
                own[path] = layer.dropout if layer.training and layer.num_layers > 1 else 0.0
                model.has_dropout |= bool(own[path])
                layer.dropout, layer.training = 0.0, True  # in eval mode, their kernels have no backward
    for path, here in rates[0].items():
        if (there := rates[1].get(port.pairs.get(path, "?"), here)) != here:
            text = say("{name} is {here} here and {there} there.", name="dropout", here=here, there=there)
            yield conversion.noticed(port.models, path, "setting", text)


def _other_outputs(port: Port, tracers: Sequence[Tracer]) -> Iterator[Finding]:
    here, there = (len(tracer.tops[0].outputs) for tracer in tracers)
    if not (here and there):
        raise OpdiffError("both models must return a tensor, or lists, tuples, dicts or dataclasses of them")
    if here != there and not all(kind(model, "") for model in port.models):
        text = say("The model returns {here} tensors here and {there} there.", here=here, there=there)
        yield conversion.noticed(port.models, "", "shape", text)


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
            and not kind(port.models[0], path)
            and examination.is_equivalent(by_path[path], wrong)
        ):
            reason = say(
                "Its weights have a layout of their own. Its outputs agree, but gradients can't be lined up."
            )
            examination.omit("no-twin", path, reason)
        else:
            yield conversion.misconverted(port.models, wrong, port.weights)


def _in_order(found: Sequence[Finding], joints: Sequence[Joint]) -> list[Finding]:
    """What several calls of one layer show is told once."""
    once: dict[object, Finding] = {}
    for x in found:
        first = x.differences[0]
        once.setdefault((x.path, x.line, first.where, first.cause), x)
    ranks = {joint.path: i for i, joint in reversed(list(enumerate(joints)))}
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
