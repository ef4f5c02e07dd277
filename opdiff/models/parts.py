"""A layer's own code as a function that the judge can run.

Its inputs are the layer's, its weights, and the outputs of the layers that it calls, which are not run.
Its outputs are the layer's, and what it passes to those layers. Both sides get the same values for all inputs,
so a mistake shows in the one part that holds it.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.judge.trial import Arrays, Rerun
from opdiff.keys import OUT, Key
from opdiff.models.joints import Joint, Wire
from opdiff.models.model import Layer, Model, Models, described, dtype_of, patched
from opdiff.models.tracing import Seen, Visit, is_seen, seeded, tensor_for
from opdiff.models.weights import Weight, tensors
from opdiff.recording import nests
from opdiff.sides.calls import Absent, Failure, FailureKind, Run
from opdiff.sides.worker.adapter import Function, Tensor

Runs = tuple[Run, Run]


@dataclass(frozen=True, eq=False)
class Change:
    """Other values for attributes of one side's layer."""

    side: int
    path: str
    attributes: Mapping[str, Any]


@dataclass(frozen=True)
class Part:
    models: Models
    joint: Joint
    cuts: Sequence[Joint]
    """The calls inside it that are answered with given values."""
    all_weights: Sequence[Weight]
    seed: int
    changes: Sequence[Change] = ()
    masks: Mapping[Seen, Seen | None] = field(default_factory=dict)
    """Masks to pass in place of others."""
    around: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Is entered for Paddle's forward."""

    @property
    def layers(self) -> list[Layer]:
        return [model.layers[visit.path] for model, visit in zip(self.models, self.joint.visits, strict=True)]

    @property
    def kinds(self) -> set[str]:
        return {model.kind(visit.path) for model, visit in zip(self.models, self.joint.visits, strict=True)}

    @cached_property
    def sources(self) -> dict[str, Wire]:
        inner = {self.name_at(cut, wire): wire for cut in self.cuts for wire in cut.outputs}
        return {str(wire.names[0]): wire for wire in self.joint.inputs} | inner

    @cached_property
    def sinks(self) -> dict[Key, Wire]:
        inner = {OUT.item(self.name_at(cut, wire)): wire for cut in self.cuts for wire in cut.inputs}
        return inner | {wire.names[0]: wire for wire in self.joint.outputs}

    def name_at(self, cut: Joint, wire: Wire) -> str:
        return f"{cut.label.removeprefix(f'{self.joint.path}.')}.{wire.names[0]}"

    def calls(self, side: int) -> list[Visit]:
        """Those that happen in a run, be they answered or really made."""
        return list(self.joint.visits[side].walk({cut.visits[side] for cut in self.cuts}.__contains__))

    def own_calls(self, side: int) -> list[Visit]:
        """Those that are really made."""
        answered = {cut.visits[side] for cut in self.cuts}
        return [visit for visit in self.calls(side) if visit not in answered]

    def live(self, side: int) -> list[str]:
        """The paths of the layers that really run."""
        return list(dict.fromkeys(visit.path for visit in self.own_calls(side)))

    @cached_property
    def scopes(self) -> list[dict[str, None]]:
        """The layers whose weights it may use."""
        return [
            dict.fromkeys([*model.below(self.joint.visits[side].path), *(v.path for v in self.calls(side))])
            for side, model in enumerate(self.models)
        ]

    @cached_property
    def reachable(self) -> dict[str, Weight]:
        """By name. A tied weight is there once."""
        found: dict[int, Weight] = {}
        for weight in self.all_weights:
            if weight.slots[0].path in self.scopes[0]:
                found.setdefault(id(weight.slots[0].tensor), weight)
        names = {weight.name_in(self.joint.path): weight for weight in found.values()}
        return {f"self.{name}" if name in self.sources else name: weight for name, weight in names.items()}

    @cached_property
    def runs(self) -> Runs:
        subject, reference = self.execute(Rerun({}, self.upstream))
        return subject, reference

    @cached_property
    def wide(self) -> Runs:
        """In float64, if both sides can."""
        subject, reference = self.execute(Rerun({}, self.upstream, wide=True))
        return self.runs if subject.failure or reference.failure else (subject, reference)

    @cached_property
    def inputs(self) -> Arrays:
        used, live = {where.input for run in self.runs for where in run.values}, self.live(0)
        weights = {n: w for n, w in self.reachable.items() if n in used or w.slots[0].path in live}
        values = {name: wire.value for name, wire in self.sources.items()}
        values |= {name: weight.value() for name, weight in weights.items()}
        return {name: np.asarray(value, order="C") for name, value in values.items()}

    @cached_property
    def upstream(self) -> Arrays:
        """The gradients that reached the torch model there. Zeros would hide a mistake, and are replaced."""
        fed = {}
        for where, wire in self.sinks.items():
            if dtypes.is_inexact(dtype := dtypes.name_of(wire.seen[0].value.dtype)):
                real = wire.gradient
                is_void = real is None or not real.any()
                fed[str(where)] = (
                    seeded(self.seed, where, wire.value.shape, dtype) if is_void else np.asarray(real)
                )
        return fed

    def execute(self, rerun: Rerun) -> list[Run]:
        """Inputs that `rerun` lacks have their usual values."""
        runs = [_Pass(self, side, rerun).run() for side in rerun.sides]
        for where in {where for run in runs for where in run.values if not where.is_output}:
            for side, run in zip(rerun.sides, runs, strict=True):
                if where not in run.values and not run.failure:
                    run.values[where] = (
                        Absent("none") if where.is_gradient else self._before(where, side, rerun)
                    )
        return runs

    def _before(self, where: Key, side: int, rerun: Rerun) -> Array:
        value = self.reachable[where.input].value(side)
        given = rerun.inputs.get(where.input, value)
        return dtypes.cast(given, dtypes.widest(value.dtype) if rerun.wide else value.dtype)


class _Pass:
    """One side's forward and backward through a part."""

    def __init__(self, part: Part, side: int, rerun: Rerun) -> None:
        self.part, self.side, self.rerun = part, side, rerun
        self.model: Model = part.models[side]
        self.leaves: dict[Wire, Tensor] = {}
        self.reached: dict[Wire, Tensor] = {}

    def run(self) -> Run:
        part, side, model, rerun = self.part, self.side, self.model, self.rerun
        given = {
            weight: rerun.inputs[name] for name, weight in part.reachable.items() if name in rerun.inputs
        }
        held = {name: weight.slots[side].tensor for name, weight in part.reachable.items()}
        phase = "forward"
        with ExitStack() as stack:
            loaned, dtype = tensors(side, given, rerun.wide), "float64" if rerun.wide else None
            lent = stack.enter_context(model.lent(part.scopes[side], loaned, dtype))
            for change in part.changes:
                if change.side == side:
                    stack.enter_context(patched(model.layers[change.path], **change.attributes))
            before = {
                name: np.array(model.array(lent[id(x)])) for name, x in held.items() if self.is_state(name)
            }
            try:
                self.forward()
                values = self.outputs()
                phase = "backward"
                self.backward()
            except Exception as error:
                kind: FailureKind = "no-kernel" if model.lacks_kernel(error) else "raises"
                return Run(failure=Failure(kind, phase, described(error)))
            for name, old in before.items():
                weight = part.reachable[name]
                if (new := model.array(weight.slots[side].tensor)).tobytes() != old.tobytes():
                    values[Key.of("after", name)] = weight.taken_from(side, new)
            graded = {name: (wire, self.leaves.get(wire)) for name, wire in part.sources.items()}
            for name, (layout, x) in (
                graded | {n: (part.reachable[n], lent[id(x)]) for n, x in held.items()}
            ).items():
                if x is not None and model.is_tracked(x) and (gradient := x.grad) is not None:
                    values[Key.of("grad", name)] = layout.taken_from(side, model.array(gradient))
        return Run({where: np.asarray(value, order="C") for where, value in values.items()})

    def is_state(self, name: str) -> bool:
        """Whether forward may write to it, as to a running mean."""
        slot = self.part.reachable[name].slots[1]
        return slot.is_buffer and slot.path in self.live

    @cached_property
    def live(self) -> list[str]:
        return self.part.live(1)

    def forward(self) -> None:
        part, side, model = self.part, self.side, self.model
        cuts = {cut.visits[side]: cut for cut in part.cuts}
        queues: dict[str, deque[Joint | None]] = defaultdict(deque)
        for visit in part.calls(side):
            queues[visit.path].append(cuts.get(visit))
        for path in {visit.path for visit in cuts}:
            layer = model.layers[path]
            layer.__dict__["forward"] = partial(self.answer, queues[path], layer.forward)
        visit = part.joint.visits[side]
        arguments = visit.arguments.mapped(is_seen, partial(self.supply, part.joint.inputs))
        with part.around() if side == 0 else nullcontext():
            result = arguments.passed_to(model.layers[visit.path])
        self.collect(part.joint.outputs, nests.leaves(result, OUT, model.is_tensor))

    def answer(self, queue: deque[Joint | None], forward: Function, /, *args: Any, **kwargs: Any) -> Any:
        if not queue or (cut := queue.popleft()) is None:
            return forward(*args, **kwargs)
        visit, model = cut.visits[self.side], self.model
        passed = model.arguments(model.layers[visit.path], args, kwargs).leaves(model.is_tensor)
        self.collect(
            cut.inputs, {name: x.clone() for name, x in passed.items()}
        )  # x may be overwritten later
        return nests.mapped(visit.result, OUT, is_seen, partial(self.supply, cut.outputs))

    def supply(self, wires: Sequence[Wire], name: Key, seen: Seen) -> Tensor:
        side, rerun = self.side, self.rerun
        found = [w for w in wires if w.names[side] == name] or [w for w in wires if w.seen[side] is seen]
        if not found:
            own = self.part.masks.get(seen, seen)
            return own and tensor_for(self.model, own, rerun.wide)
        if (wire := found[0]) in self.leaves:
            return self.leaves[wire].clone()
        value = wire.given_to(side, rerun.inputs.get(self.names[wire], wire.value))
        dtype = dtypes.widest(seen.value.dtype) if rerun.wide else seen.value.dtype
        self.leaves[wire] = self.model.leaf(value, dtype, wire.tracked)
        return self.leaves[wire].clone()

    @cached_property
    def names(self) -> dict[Wire, str]:
        return {wire: name for name, wire in self.part.sources.items()}

    def collect(self, wires: Sequence[Wire], found: Mapping[Key, Tensor]) -> None:
        self.reached |= {
            wire: found[wire.names[self.side]] for wire in wires if wire.names[self.side] in found
        }

    def outputs(self) -> dict[Key, Array]:
        sinks = [(where, wire) for where, wire in self.part.sinks.items() if wire in self.reached]
        arrays = {
            where: wire.taken_from(self.side, self.model.array(self.reached[wire])) for where, wire in sinks
        }
        return {k: x.astype(np.int64) if x.dtype.kind in "iu" else x for k, x in arrays.items()}

    def backward(self) -> None:
        roots, gradients = [], []
        for where, fed in (self.rerun.upstream or {}).items():
            wire = self.part.sinks[Key(where)]
            if (output := self.reached.get(wire)) is not None and self.model.is_tracked(output):
                fed, shape = wire.given_to(self.side, fed), tuple(output.shape)
                roots.append(output)
                dtype = dtype_of(output)
                gradients.append(self.model.leaf(fed if fed.shape == shape else np.resize(fed, shape), dtype))
        if roots:
            self.model.backward(roots, gradients)
