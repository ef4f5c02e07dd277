"""A Paddle model and the torch model that it should equal: pair them, run them whole, then part by part."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.foreign import to_numpy
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import OUT
from opdiff.models import conversion, nests
from opdiff.models.findings import Finding, Omission, listed, place
from opdiff.models.gaps import gap
from opdiff.models.joints import Joint, join
from opdiff.models.layers import Examination
from opdiff.models.model import LOSS, Model, is_within
from opdiff.models.optimizers import compare_optimizers
from opdiff.models.pairing import RECURRENT, Models, kind, pair, pairable
from opdiff.models.report import Findings
from opdiff.models.tracing import Mend, Seen, Tracer, Visit, tensor_for
from opdiff.models.weights import Weight, link, tensors, unlinked
from opdiff.phrases import say
from opdiff.show.progress import progress_bar

_ALIKE = (
    1e-3  # the relative gap below which two whole models can't have had tensors of other shapes by mistake
)


class Port:
    def __init__(self, models: Models, inputs: Sequence[Any], by_hand: Mapping[str, str], seed: int) -> None:
        self.models, self.seed = models, seed
        self.inputs = [_given(models, model, inputs) for model in models]
        self.pairs = pair(models, by_hand, lambda: [self.order(side) for side in (0, 1)])
        self.weights = link(models, self.pairs)
        self.unpaired = [unlinked(model, side, self.weights) for side, model in enumerate(models)]
        self.found: list[Finding] = []
        self.omissions: list[Omission] = []
        self.notes: list[str] = []
        self.incomplete: set[str] = set()

    def order(self, side: int) -> list[str]:
        tracer = Tracer(self.models[side])
        with suppress(Exception):  # it will raise again, and be reported then
            tracer.run(self.inputs[side], self.seed)
        return list(dict.fromkeys(visit.path for top in tracer.tops for visit in top.walk()))

    def check(self, keep: bool, optimizers: Any, steps: int, progress: bool) -> Findings:
        models = self.models
        own = [w for w in self.weights if keep or self.is_constant(w)]
        kept = conversion.unlike(models, own)
        if kept and not keep:
            names = listed([str(weight.slots[0]) for weight in kept])
            self.notes.append(
                say("These buffers had other values, and got torch's like the weights: {names}.", names=names)
            )
            kept = {}
        self.found += conversion.untied(models, self.weights)
        held = [
            [weight.slots[side].tensor(model) for weight in self.weights] for side, model in enumerate(models)
        ]
        values = {weight: weight.value(models) for weight in self.weights}
        with ExitStack() as stack, progress_bar(progress, desc="whole models", unit="layer") as bar:
            for side, model in enumerate(models):
                stack.enter_context(model.lent(model.layers, tensors(model, side, values)))
            self.steady_recurrence()
            examination = Examination(models, self.pairs, self.weights, self.unpaired, self.seed, keep)
            joints = self.joints(kept)
            examination.incomplete = self.incomplete
            self.check_conversion(examination, joints, kept)
            bar.reset(len(joints))
            for joint in joints:
                bar.set_description_str(place(joint.path), refresh=False)
                examination.examine(joint)
                bar.update()
            later = []
            if optimizers:
                bar.set_description_str("optimizers")
                later, notes = compare_optimizers(self, optimizers, held, steps)
                self.notes += notes
        return self.findings(examination, joints, later, steps if optimizers else 0)

    def is_constant(self, weight: Weight) -> bool:
        """Whether it is a buffer of the user's own, which the port may have computed wrongly."""
        slot = weight.slots[1]
        return not kind(self.models[1], slot.path) and slot.name in self.models[1].layers[slot.path]._buffers

    def steady_recurrence(self) -> None:
        """The recurrent layers drop out inside their kernels, so their rates are compared, and set to 0."""
        for ours, theirs in self.pairs.items():
            layers = self.models[0].layers[ours], self.models[1].layers[theirs]
            if kind(self.models[0], ours) in RECURRENT and kind(self.models[1], theirs) in RECURRENT:
                here, there = (layer.dropout * (layer.num_layers > 1) for layer in layers)
                if here != there:
                    text = say(
                        "{name} is {here} here and {there} there.", name="dropout", here=here, there=there
                    )
                    self.found.append(conversion.noticed(self.models, ours, "setting", text))
        for model in self.models:
            for path, layer in model.layers.items():
                if kind(model, path) in RECURRENT:
                    layer.dropout = 0.0

    def trace(
        self, side: int, values: Mapping[Weight, Array], mend: Mend | None = None, *, whole: bool = False
    ) -> Tracer:
        """With `whole`, every weight gets its gradient."""
        model, lone = self.models[side], {slot.path for slot in self.unpaired[side]}
        spared = {
            path for path in model.layers if kind(model, path) in ("conv", "linear") and path not in lone
        }
        tracer = Tracer(model, mend, () if whole else spared)
        try:
            return tracer.run(self.inputs[side], self.seed, tensors(model, side, values))
        except Exception as error:
            where = place(tracer.open[-1].path if tracer.open else "")
            message = " ".join(f"{type(error).__name__}: {error}".split())[:600]
            raise OpdiffError(f"the {model.side.name} model raises in {where}: {message}") from error

    def joints(self, kept: Mapping[Weight, Array]) -> list[Joint]:
        theirs, ours = self.trace(1, {}), None
        with suppress(OpdiffError):
            ours = self.trace(0, kept)
        if ours is None or (self.has_other_sizes(ours, theirs) and not _end_alike(ours, theirs)):
            mended = None
            with suppress(*([OpdiffError] if ours else [])):
                mended = self.trace(0, kept, self.mender(theirs))
            ours = mended or ours
        assert ours is not None
        self.check_surplus(ours, theirs)
        joints: list[Joint] = []
        for tops in zip(ours.tops, theirs.tops, strict=True):
            if (top := join(tops, self.pairs)) and top.outputs:
                joints += top.walk()
            elif tops[0].path == LOSS:
                reason = say("The models' outputs don't line up, or the loss is not a tensor.")
                self.omissions.append(Omission("no-twin", place(LOSS), reason))
            else:
                raise OpdiffError(
                    "both models must return a tensor, or lists, tuples, dicts or dataclasses of them"
                )
        if len(ours.tops[0].outputs) != len(theirs.tops[0].outputs):
            counts = {"here": len(ours.tops[0].outputs), "there": len(theirs.tops[0].outputs)}
            text = say("The model returns {here} tensors here and {there} there.", **counts)
            self.found.append(conversion.noticed(self.models, "", "shape", text))
        self.list_unpaired(joints, (ours, theirs))
        return joints

    def counterparts(self, theirs: Tracer) -> dict[tuple[str, int], Visit]:
        """torch's calls, by Paddle's path and the number of the call."""
        paths = {other: path for path, other in self.pairs.items()}
        return {(paths[v.path], v.nth): v for v in theirs.tops[0].walk() if v.path in paths and v.path}

    def has_other_sizes(self, ours: Tracer, theirs: Tracer) -> bool:
        others = self.counterparts(theirs)
        both = [
            (visit, others[key])
            for visit in ours.tops[0].walk()
            if (key := (visit.path, visit.nth)) in others
        ]
        return any(_size(a.outputs) != _size(b.outputs) for a, b in both)

    def mender(self, theirs: Tracer) -> Mend:
        """Go on with torch's output where a layer's has another size, so that later layers can be compared."""
        others, model = self.counterparts(theirs), self.models[0]

        def mend(visit: Visit, result: Any) -> Any:
            other = others.get((visit.path, visit.nth))
            if not (other and model.is_tensor(result) and isinstance(other.result, Seen)):
                return result
            is_fed_alike = _size(visit.inputs) == _size(other.inputs)
            is_other = math.prod(result.shape) != other.result.value.size
            return tensor_for(model, other.result) if is_fed_alike and is_other else result

        return mend

    def check_surplus(self, *tracers: Tracer) -> None:
        """A trained weight that one layer lacks. If each has some, they may be the same in another form."""
        lone: dict[str, list[list[Any]]] = defaultdict(lambda: [[], []])
        for side, (model, tracer) in enumerate(zip(self.models, tracers, strict=True)):
            owners = {path if side == 0 else other: path for path, other in self.pairs.items()}
            for slot in self.unpaired[side]:
                if tracer.gradients.get(id(slot.tensor(model))) is not None:
                    owner = max((path for path in owners if is_within(slot.path, path)), key=len)
                    lone[owners[owner]][side].append(slot)
            tracer.gradients.clear()
        for path, slots in lone.items():
            if not all(slots):
                side = int(bool(slots[1]))
                self.incomplete.add(path)
                self.found.append(conversion.surplus(self.models, path, side, slots[side]))

    def check_conversion(
        self, examination: Examination, joints: Sequence[Joint], kept: Mapping[Weight, Array]
    ) -> None:
        by_path = {joint.path: joint for joint in reversed(joints)}
        for path in dict.fromkeys(weight.layer for weight in kept):
            wrong = {weight: value for weight, value in kept.items() if weight.layer == path}
            joint = by_path.get(path)
            if joint and not kind(self.models[0], path) and examination.is_equivalent(joint, wrong):
                reason = say(
                    "Its weights have a layout of their own. Its outputs agree, but gradients can't be lined up."
                )
                examination.omit("no-twin", joint, reason)
            else:
                self.found.append(conversion.misconverted(self.models, wrong, self.weights))

    def list_unpaired(self, joints: Sequence[Joint], tracers: Sequence[Tracer]) -> None:
        for side, (model, tracer) in enumerate(zip(self.models, tracers, strict=True)):
            name, paired = model.side.name, set(self.pairs.values() if side else self.pairs)
            called = {visit.path for top in tracer.tops for visit in top.walk()}
            compared = {joint.visits[side].path for joint in joints}
            reason = say("These weights of the {side} model are unpaired.", side=name)
            self.omissions += [Omission("unpaired", str(slot), reason) for slot in self.unpaired[side]]
            paths = [path for path in pairable(model) if path not in compared and not path.startswith(LOSS)]
            if lone := [path for path in paths if path in called and path not in paired]:
                text = say(
                    "Unpaired layers of the {side} model, which count as their container's own code: {names}.",
                    side=name,
                    names=listed(lone),
                )
                self.notes.append(text)
            if side == 0 and (merged := [path for path in paths if path in called and path in paired]):
                text = say(
                    "Layers whose calls don't line up, and which count as their container's own code: {names}.",
                    names=listed(merged),
                )
                self.notes.append(text)
            idle = [
                p
                for p in paths
                if p not in called and not any(is_within(c, p) for c in called) and model.own(p)
            ]
            reason = say("The {side} model never calls them on these inputs.", side=name)
            self.omissions += [
                Omission("unused", path, reason) for path in idle if side == 0 or path not in paired
            ]

    def findings(
        self, examination: Examination, joints: Sequence[Joint], later: list[Finding], steps: int
    ) -> Findings:
        found = [*self.found, *(x for joint in joints for x in examination.found.get(joint, ()))]
        ranks = {joint.path: i for i, joint in reversed(list(enumerate(joints)))}
        found.sort(key=lambda x: ranks.get(x.path, -1))
        once = {
            (x.path, x.case and x.case.api, x.line, x.differences[0].where, x.differences[0].cause): x
            for x in reversed(found)
        }
        scope = say(
            "{count} calls of layers were compared one by one, forward and backward.",
            count=len(examination.points),
        )
        if steps:
            scope = say("{a} {b}", a=scope, b=say("So were {steps} steps of the optimizers.", steps=steps))
        if any(model.has_dropout or _drops_out(model) for model in self.models):
            self.notes.append(
                say("Dropout dropped nothing on either side. Its rate and its scaling were compared.")
            )
        points = list(examination.points.values())
        omissions, notes = [*examination.omissions, *self.omissions], [*examination.notes, *self.notes]
        return Findings(
            [*reversed(once.values()), *later], scope, points, omissions, notes, examination.shortfall
        )


def _given(models: Models, model: Model, inputs: Sequence[Any]) -> list[Any]:
    """The inputs, with a `Seen` for each array. The first gets a gradient, and so do those that ask for one."""
    floats = [x for path in model.layers for x in model.own(path).values() if x.is_floating_point()]
    dtype = str(floats[0].dtype).rpartition(".")[2] if floats else None
    count = iter(range(10**9))

    def seen(_: object, value: Any) -> Seen:
        array = np.array(to_numpy(value), order="C")
        if dtypes.name_of(array.dtype) not in dtypes.NAMES:
            raise OpdiffError(
                f"a model's input can't hold {array.dtype}; use one of {', '.join(dtypes.NAMES)}"
            )
        if (
            dtype and isinstance(value, np.ndarray) and array.dtype == np.float64
        ):  # numpy's default, seldom meant
            array = dtypes.cast(array, dtype)
        asks = any(m.is_tensor(value) and m.is_tracked(value) for m in models)
        return Seen(array, (next(count) == 0 or asks) and dtypes.is_inexact(array.dtype))

    return nests.mapped(
        list(inputs), OUT, lambda x: isinstance(x, np.ndarray) or any(m.is_tensor(x) for m in models), seen
    )


def _size(seen: Mapping[Any, Seen]) -> int:
    return next((x.value.size for x in seen.values()), 0)


def _end_alike(ours: Tracer, theirs: Tracer) -> bool:
    outputs = zip(ours.tops[0].outputs.values(), theirs.tops[0].outputs.values(), strict=False)
    return all(gap(a.value, b.value).relative < _ALIKE for a, b in outputs)


def _drops_out(model: Model) -> bool:
    def rates() -> Iterator[Any]:
        for path, layer in model.layers.items():
            if layer.training:
                yield vars(layer).get("p" if kind(model, path) == "dropout" else "dropout")

    return any(isinstance(rate, float) and rate > 0 for rate in rates())
