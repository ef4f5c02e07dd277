"""Examine each joint's own code, inner ones first, and collect what is found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opdiff import dtypes
from opdiff.judge.findings import Difference, Verdict
from opdiff.judge.trial import Rerun
from opdiff.keys import Key
from opdiff.models import batch_norm, causes
from opdiff.models.arguments import TorchCalls, by_arguments
from opdiff.models.causes import Measured
from opdiff.models.findings import difference, record_of
from opdiff.models.joints import Joint, Wire
from opdiff.models.model import LOSS
from opdiff.models.operators import by_operators
from opdiff.models.parts import Part
from opdiff.models.port import Port
from opdiff.models.settings import Setting, differing, without_effect
from opdiff.recording.findings import Finding, Omission, Origin, Point, listed, place
from opdiff.recording.gaps import gap, limit
from opdiff.text.phrases import say

_GROSS = 1e-3  # a relative gap that can't get lost in the layers around it


@dataclass
class Examination:
    port: Port
    keeps_weights: bool
    found: dict[Joint, list[Finding]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    """At the end: those, and what is wrong with the weights."""
    order: list[str] = field(default_factory=list)
    """The paths, as their calls ended."""
    points: dict[str, Point] = field(default_factory=dict)
    scope: list[str] = field(default_factory=list)
    omissions: list[Omission] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    shortfall: Verdict | None = None
    """Why a layer that runs could not be compared."""
    excused: Omission | None = None
    """A dtype or an autocast in which nothing could be."""
    skipped: set[str] = field(default_factory=set)
    incomplete: set[str] = field(default_factory=set)
    """The layers that are known to lack a weight."""

    def part(self, joint: Joint, cuts: Sequence[Joint] | None = None) -> Part:
        weights = [] if joint.path == LOSS else self.port.weights
        return Part(self.port.models, joint, joint.inner if cuts is None else cuts, weights, self.port.seed)

    def examine(self, joint: Joint) -> None:
        if joint.path in self.skipped:
            return
        part = self.part(joint)
        explained, convention = batch_norm.by_convention(part)
        measured = Measured(part, explained)
        is_known = any(x.origin == "port" for j, xs in self.found.items() if j.path == joint.path for x in xs)
        if not is_known:  # one call of a layer is enough to blame it
            self.explain(measured)
        if convention:
            self.add(part, [convention], "framework")
        if joint.path not in self.skipped:
            self.points[joint.label] = _point(measured, is_known or joint in self.found)

    def add(
        self, part: Part, differences: Sequence[Difference], origin: Origin, at: Joint | None = None
    ) -> None:
        record = record_of(
            part.models, part.layers, differences, part.inputs, part.runs, part.seed, part.upstream
        )
        joint = at or part.joint
        self.found.setdefault(joint, []).append(Finding.at(joint.path, origin, record))

    def explain(self, measured: Measured) -> None:
        part, joint = measured.part, measured.part.joint
        if lacks := [run.failure for run in part.runs if run.failure and run.failure.kind == "no-kernel"]:
            return self.omit("no-kernel", joint.path, lacks[0].message)
        if dropout := causes.by_dropout(part):
            self.add(part, [dropout], "port")
        settings = self.settings(part)
        if not (settings or measured.suspects):
            return
        if measured.suspects and measured.is_random():
            reason = say("A side draws random numbers there, other than by dropout.")
            return self.omit("random", joint.path, reason)
        if self.is_cut_elsewhere(measured):
            return None
        differences, measured, idle = causes.by_settings(measured, settings)
        if differences:
            self.add(part, differences, "port")
        if measured.suspects:
            return self.explain_code(measured, idle)
        if all(part.kinds):
            self.notes += [without_effect(place(joint.path), setting) for setting in idle]
        return None

    def omit(self, kind: Verdict, path: str, reason: str) -> None:
        self.shortfall = self.shortfall or kind
        self.skipped.add(path)
        self.omissions.append(Omission(kind, place(path), reason))

    def settings(self, part: Part) -> list[Setting]:
        """Of the layer, and of the paired ones that run as a part of it."""
        path, theirs = part.joint.path, part.live(1)
        live = [p for p in part.live(0) if self.port.pairs.get(p) in theirs]
        prefixes = {p: "" if p == path else f"{p.removeprefix(f'{path}.')}." for p in live}
        found = [x for p in live for x in differing(self.port.models, p, self.port.pairs[p], prefixes[p])]
        is_transposed = any(wire.axes for wire in part.joint.inputs)  # then the container has seen to it
        return [x for x in found if not (is_transposed and x.fix.startswith("time_major"))]

    def is_cut_elsewhere(self, measured: Measured) -> bool:
        """Whether the models merely share the work out differently among the layers in this one."""
        joint = measured.part.joint
        if not joint.inner or not any(measured.gaps[where].relative > _GROSS for where in measured.lasting):
            return False
        blamed = {j for j in joint.walk() if any(x.origin == "port" for x in self.found.get(j, ()))} - {joint}
        for cuts in ([], _outermost(joint, blamed))[: 1 + bool(blamed)]:
            if cuts == joint.inner:
                continue
            whole = Measured(self.part(joint, cuts))
            if all(where.kind == "after" for where in whole.lasting):
                for inner in blamed if not cuts else ():
                    self.found[inner] = [
                        x for x in self.found[inner] if x.differences[0].where.kind == "after"
                    ]
                text = say(
                    "The models divide {layer} into layers differently, so it was compared whole.",
                    layer=joint.path or say("the model"),
                )
                self.notes.append(text)
                measured.gaps = {where: gap for where, gap in whole.gaps.items() if where.kind != "after"}
                return True
        return False

    def explain_code(self, measured: Measured, idle: Sequence[Setting]) -> None:
        part, joint = measured.part, measured.part.joint
        lone = [[str(s) for s in self.port.unpaired[side] if s.path in part.live(side)] for side in (0, 1)]
        if all(lone) and joint.path not in self.incomplete and not self.keeps_weights:
            reason = say(
                'Some of its weights are unpaired, and were not copied. Pair their layers with pairs=, or load your own conversion and use weights="keep".'
            )
            return self.omit("no-twin", joint.path, reason)
        if measured.lasting and (shown := causes.by_masks(measured)):
            maker = joint
            while maker.outer and (maker.masks(0) or maker.masks(1)):
                maker = maker.outer
            summary = say(
                "The masks that it makes or passes on give {layer} other results.", layer=place(joint.path)
            )
            if maker not in self.found:
                self.add(
                    part,
                    [Difference(measured.lasting[0], "unexplained", "undecided", summary, (shown,))],
                    "port",
                    maker,
                )
            return
        if dtype := _rounded_to(measured):
            text = say(
                "In {layer}, torch computes in {dtype}, and the sides agree that far.",
                layer=place(joint.path),
                dtype=dtype,
            )
            return self.notes.append(text)
        if joint.path not in self.incomplete and (weight := causes.by_transposing(part)):
            summary = say("Its code takes {name} as the transpose of torch's.", name=weight.slots[0])
            advice = say(
                'With that transposed, the outputs agree. That is right only if your conversion transposes it, which weights="keep" checks.'
            )
            return self.add(
                part, [difference(part.runs, measured.suspects[0], "weights", summary, advice)], "port"
            )
        if joint.path in self.incomplete or not (differences := causes.by_judge(measured)):
            return
        first, *rest = differences
        evidence: list[str] = [*_edge(part, first.where), *_frozen(part, first.where), *_classes(part)]
        if any(lone):
            names = listed([*lone[0], *lone[1]])
            evidence.append(
                say("These weights have no counterpart, so each side used its own: {names}.", names=names)
            )
        elif not _frozen(part, first.where):
            operators, is_all = by_operators(measured)
            if operators:
                self.found.setdefault(joint, []).extend(operators)
            if is_all:
                return
            if not operators and (argument := by_arguments(measured)):
                return self.add(part, [argument], "port")
            evidence.append(
                say("No operator that it calls accounts for that, so compare the two layers' code.")
            )
        evidence += [say("Also, {text}", text=setting.text) for setting in idle]
        self.add(part, [replace(first, evidence=(*first.evidence, *evidence)), *rest], "port")


def _rounded_to(measured: Measured) -> str | None:
    """A narrower dtype in torch's code, as in a norm that works in float32, if its rounding explains the gaps."""
    with TorchCalls() as theirs:
        measured.part.execute(Rerun({}, None, (1,)))
    dtype = max(theirs.dtypes & {"float32", "float16", "bfloat16"}, key=dtypes.eps, default="float64")
    found = [measured.gaps[where] for where in measured.suspects]
    return dtype if all(max(gap.relative, gap.limit) < limit(dtype) for gap in found) else None


def _outermost(joint: Joint, chosen: set[Joint]) -> list[Joint]:
    return [j for inner in joint.inner for j in ([inner] if inner in chosen else _outermost(inner, chosen))]


def _edge(part: Part, where: Key) -> list[str]:
    """What a result is, if it is not one of the layer's own."""
    for cut in part.cuts:
        if part.sinks.get(where) in cut.inputs:
            return [say("{where} is what its own code passes to {layer}.", where=where, layer=cut.path)]
        if where.is_gradient and part.sources.get(where.input) in cut.outputs:
            return [say("{where} is what its own code passes back to {layer}.", where=where, layer=cut.path)]
    return []


def _frozen(part: Part, where: Key) -> list[str]:
    if not (where.is_gradient and (weight := part.reachable.get(where.input))):
        return []
    here, there = (slot.model.is_tracked(slot.tensor) for slot in weight.slots)
    text = say(
        "It is frozen on one side: stop_gradient is {here} here, and requires_grad is {there} there.",
        here=not here,
        there=there,
    )
    return [text] if here != there else []


def _classes(part: Part) -> list[str]:
    here, there = (type(layer).__name__ for layer in part.layers)
    text = say("The layer is a {here} here and a {there} there.", here=here, there=there)
    return [text] if len(part.kinds) > 1 else []


def _point(measured: Measured, is_blamed: bool) -> Point:
    joint = measured.part.joint
    floor = max((limit(wire.value.dtype) for wire in joint.outputs), default=0)
    noise = {
        k for k, gap in measured.gaps.items() if gap.is_suspect and k in measured.wide and measured.is_zero(k)
    }
    real = {where: gap for where, gap in measured.gaps.items() if where not in noise}
    back = joint.inputs if joint.path == LOSS else joint.outputs
    drift = _drift(joint.outputs, "value"), _drift(back, "gradient")
    return Point.of(joint.label, joint.path, real, floor, is_blamed)._replace(accumulated=drift)


def _drift(wires: Sequence[Wire], what: str) -> float | None:
    """How far apart the whole models are at the first of these."""
    for wire in wires:
        ours, theirs = (getattr(seen, what) for seen in wire.seen)
        if ours is not None and theirs is not None and dtypes.is_inexact(ours.dtype):
            return gap(ours, np.asarray(dtypes.cast(wire.taken_from(1, theirs), ours.dtype))).relative
    return None
