"""Compare two optimizers' updates from identical weights and gradients, and say which setting parts them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Cause, Right
from opdiff.keys import OUT, Key
from opdiff.models.causes import confirmed
from opdiff.models.findings import difference, record_of
from opdiff.models.port import Port
from opdiff.models.settings import Setting, without_effect
from opdiff.models.steppers import PaddleStepper, TorchStepper, Values
from opdiff.models.weights import Weight
from opdiff.recording.findings import OPTIMIZER, Finding, Origin, listed, sentences
from opdiff.recording.gaps import Gaps, gap
from opdiff.sides.calls import Run
from opdiff.sides.worker.adapter import Tensor
from opdiff.text.phrases import say

# Paddle's kernels take their settings as float32, which moves 1 - 0.999 by 1.3e-5 of itself.
_ROUNDED_SETTINGS = 1e-4
_VISIBLE = 1e-9
_NO_EPSILON = 1e-30
_USUAL_RATE = 1e-3
_ENOUGH_STEPS = 3  # for a momentum or a beta to have an effect
Updates = list[dict[Weight, Array]]


class OptimizerCheck:
    """`held` has each side's own tensor for each of the port's weights."""

    def __init__(
        self, port: Port, optimizers: Sequence[Any], held: Sequence[Sequence[Tensor]], steps: int
    ) -> None:
        self.port, self.models, self.optimizers = port, port.models, optimizers
        trained = {
            (id(ours)): (weight, ours, theirs)
            for weight, ours, theirs in reversed(list(zip(port.weights, *held, strict=True)))
            if self.models[0].is_tracked(ours) and self.models[1].is_tracked(theirs)
        }
        once = {
            (id(theirs), weight.third): (weight, ours, theirs) for weight, ours, theirs in trained.values()
        }
        self.held = [{both[0]: both[side] for both in reversed(once.values())} for side in (1, 2)]
        self.weights = {Key(str(weight.slots[0])): weight for weight in self.held[0]}
        self.start = {weight: weight.value() for weight in self.held[0]}
        self.notes: list[str] = []
        self.is_stalled = False
        rates = [(x.options(w) or {}).get("learning_rate") for x in self.steppers(False) for w in self.start]
        if not any(rates):  # as a warm-up begins
            self.is_stalled = True
            self.notes.append(
                say("Both learning rates are 0, so the optimizers were compared at {rate}.", rate=_USUAL_RATE)
            )
        steppers = self.steppers(False)
        self.options = [{weight: stepper.options(weight) for weight in self.start} for stepper in steppers]
        for model, options in zip(self.models, self.options, strict=True):
            if not any(options.values()):
                raise OpdiffError(
                    f"the {model.side.name} optimizer has no trained parameter of the {model.side.name} model"
                )
        self.gradients: list[Values] = []
        steps = max(steps, _ENOUGH_STEPS) if self.settings() else steps
        for step in range(steps):  # along the path that torch's optimizer takes
            self.gradients.append(self.gradients_at(steppers[1].values() if step else {}))
            steppers[1].step(self.gradients[-1])
        self.wide = all(
            model.side.device.partition(":")[0] in ("cpu", "gpu", "cuda") for model in self.models
        )

    def steppers(self, wide: bool) -> tuple[PaddleStepper, TorchStepper]:
        ours = PaddleStepper(self.optimizers[0], self.held[0], wide)
        theirs = TorchStepper(self.optimizers[1], self.held[1], wide)
        if self.is_stalled:
            ours.optimizer._learning_rate = _USUAL_RATE
            for weight in self.start:
                theirs.set(
                    weight, "learning_rate", (ours.options(weight) or {}).get("learning_rate", _USUAL_RATE)
                )
        return ours, theirs

    def gradients_at(self, values: Values) -> Values:
        model, found = self.models[1], self.port.trace(1, values, whole=True).gradients
        both = {weight: found.get(id(weight.slots[1].tensor)) for weight in self.start}
        return {weight: weight.taken_from(1, model.array(g)) for weight, g in both.items() if g is not None}

    def updates(self, settings: Sequence[Setting] = (), *, bare: bool = False, wide: bool = True) -> Updates:
        """How far each side moves each parameter, with these settings made to agree. `bare` is without epsilon."""
        ours, theirs = self.steppers(wide and self.wide)
        for weight, name, value in (change for setting in settings for change in setting.changes):
            if name == "grad_clip":
                ours.set_everywhere(name, None)
            theirs.set(weight, name, value)
        if bare:
            ours.set_everywhere("epsilon", _NO_EPSILON)
            for weight in self.start:
                theirs.set(weight, "epsilon", _NO_EPSILON)
        for gradients in self.gradients:
            ours.step(gradients)
            theirs.step(gradients)
        return [
            {w: dtypes.widen(x) - dtypes.widen(self.start[w]) for w, x in s.values().items()}
            for s in (ours, theirs)
        ]

    def gaps(self, updates: Updates, least: float) -> Gaps:
        """The widest first."""
        found = {name: gap(updates[0][weight], updates[1][weight]) for name, weight in self.weights.items()}
        return dict(
            sorted(((k, g) for k, g in found.items() if g.relative > least), key=lambda x: -x[1].relative)
        )

    def settings(self) -> list[Setting]:
        alike = defaultdict(list)
        for weight in self.start:
            ours, theirs = self.options[0][weight] or {}, self.options[1][weight] or {}
            for name in (name for name in ours if name in theirs):
                here, there = ours[name], theirs[name]
                is_number = all(isinstance(x, int | float) for x in (here, there))
                if not (math.isclose(here, there, rel_tol=1e-7) if is_number else here == there):
                    alike[name, here if is_number else type(here).__name__, there].append(weight)
        found = []
        for (name, here, there), weights in alike.items():
            text: str = say("{name} is {here} here and {there} there.", name=name, here=here, there=there)
            if len(weights) < len(self.start):
                names = listed([str(weight.slots[0]) for weight in weights])
                text = sentences(text, say("That holds for {names}.", names=names))
            if name == "grad_clip":
                text = sentences(
                    text, say("If the torch script clips before it steps, check without grad_clip.")
                )
            found.append(Setting(text, [(weight, name, here) for weight in weights], name))
        return found

    def findings(self) -> list[Finding]:
        found, settings, plain = self.missing(), self.settings(), self.updates()
        agreed = self.updates(settings) if settings else plain
        left = self.gaps(agreed, _ROUNDED_SETTINGS)
        has_epsilon = all("epsilon" in next(filter(None, options.values())) for options in self.options)
        bare = (
            bool(left) and has_epsilon and not self.gaps(self.updates(settings, bare=True), _ROUNDED_SETTINGS)
        )
        blamed = confirmed(settings, lambda chosen: self.gaps(self.updates(chosen, bare=bare), _VISIBLE))
        for setting, name in blamed.items():
            evidence = say("With the same {name} on both sides, that difference is gone.", name=setting.fix)
            found.append(self.finding(plain, name, "port", "setting", setting.text, evidence))
        idle = [setting for setting in settings if setting not in blamed]
        if left:
            found.append(
                self.remainder(plain if bare and not blamed else agreed, next(iter(left)), bare, idle)
            )
            return found
        self.notes += [without_effect(OPTIMIZER, setting) for setting in idle]
        return found + self.imprecise(settings)

    def missing(self) -> list[Finding]:
        """Parameters that only one optimizer has. They are left out of the rest."""
        found = []
        for side, model in enumerate(self.models):
            lacking = [
                k for k, w in self.weights.items() if self.options[1 - side][w] and not self.options[side][w]
            ]
            if lacking:
                text = say("The {side} optimizer lacks {names}.", side=model.side.name, names=listed(lacking))
                found.append(self.finding(self.updates(), lacking[0], "port", "setting", text))
                self.weights = {name: weight for name, weight in self.weights.items() if name not in lacking}
        return found

    def remainder(self, updates: Updates, name: Key, is_epsilons: bool, idle: Sequence[Setting]) -> Finding:
        """What differs although the settings agree."""
        classes = [type(optimizer).__name__ for optimizer in self.optimizers]
        also = [say("Also, {text}", text=setting.text) for setting in idle]
        if not is_epsilons:
            text = say(
                "{here} and {there} take other steps, and no setting accounts for it.",
                here=classes[0],
                there=classes[1],
            )
            return self.finding(updates, name, "port", "unexplained", text, *also)
        evidence = [say("With epsilon at {tiny} on both sides, the updates agree.", tiny=_NO_EPSILON), *also]
        if classes != ["RMSProp", "RMSprop"]:
            text = say("The frameworks use the same epsilon in different ways.")
            return self.finding(updates, name, "framework", "forward-formula", text, *evidence)
        text = say(
            "Each framework documents its own place for epsilon: Paddle divides by sqrt(mean_square + epsilon), and torch by sqrt(mean_square) + eps."
        )
        return self.finding(updates, name, "framework", "forward-formula", text, *evidence, right="both")

    def imprecise(self, settings: Sequence[Setting]) -> list[Finding]:
        """Updates that agree in float64 may still not in the parameters' own dtype."""
        updates = self.updates(settings, wide=False)
        for name in self.gaps(updates, _ROUNDED_SETTINGS * 10):
            weight = self.weights[name]
            ends = [
                dtypes.cast(self.start[weight] + update[weight], self.start[weight].dtype)
                for update in updates
            ]
            if (apart := gap(*ends)).relative > apart.limit * len(self.gradients):
                text = say(
                    "The updates agree in float64, but not in {dtype}.", dtype=self.start[weight].dtype
                )
                return [self.finding(updates, name, "framework", "unexplained", text)]
        return []

    def finding(
        self,
        updates: Updates,
        name: Key,
        origin: Origin,
        cause: Cause,
        text: str,
        *evidence: str,
        right: Right = "undecided",
    ) -> Finding:
        """It shows one parameter: `param` is its start, `grad` has a row for each step, and `out` is how far it moved."""
        weight = self.weights[name]
        start = np.array(self.start[weight], order="C")
        rows = [gradients.get(weight, np.zeros_like(start)) for gradients in self.gradients]
        ours, theirs = (
            Run({OUT: np.asarray(dtypes.cast(update[weight], start.dtype), order="C")}) for update in updates
        )
        apart = f"{gap(*(update[weight] for update in updates)).relative:.2g}"
        size = say("The update of {name} is apart by {gap} of its size.", name=name, gap=apart)
        found = difference((ours, theirs), OUT, cause, text, size, *evidence, right=right)
        inputs = {"param": start, "grad": np.stack(rows)}
        return Finding.at(
            OPTIMIZER,
            origin,
            record_of(self.models, self.optimizers, [found], inputs, (ours, theirs), self.port.seed),
        )
