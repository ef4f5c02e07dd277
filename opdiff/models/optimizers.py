"""Compare two optimizers' updates from identical weights and gradients, and say which setting parts them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Cause
from opdiff.judge.thresholds import MARGIN
from opdiff.keys import OUT
from opdiff.models.diagnosis import without_effect
from opdiff.models.model import Model, widened
from opdiff.models.port import Port, explained
from opdiff.models.steppers import ByWeight, PaddleStepper, Stepper, TorchStepper
from opdiff.models.trace import Layer, total_gradients
from opdiff.models.tracer import run_whole
from opdiff.models.weights import WeightPair
from opdiff.recording.findings import OPTIMIZER, Finding, listed, sentences
from opdiff.recording.screening import screen
from opdiff.sides.calls import Run
from opdiff.text.phrases import say

# Paddle's kernels take their settings as float32, which moves 1 - 0.999 by 1.3e-5 of itself.
_ROUNDED_SETTINGS = 1e-4
_VISIBLE = 1e-9
_NO_EPSILON = 1e-30
_USUAL_RATE = 1e-3
_ENOUGH_STEPS = 3  # for a momentum or a beta to have an effect


class OtherSetting(NamedTuple):
    name: str
    value: Any
    """The port's."""
    weights: list[WeightPair]
    text: str


class OptimizerCheck:
    def __init__(self, port: Port, original: Model, optimizers: Sequence[Any], steps: int) -> None:
        self.port, self.models, self.optimizers = port, (port.model, original), optimizers
        self.dtype = widened(next(iter(port.original.runs)), "float32")
        trained = [x for x in reversed(port.weights) if x.port.trained and x.original.trained]
        once = {x.original.tie: x for x in {x.port.tie: x for x in trained}.values()}.values()
        self.start = {x: dtypes.cast(x.expected(), self.dtype) for x in reversed(once)}
        self.is_stalled = False  # as when a warm-up begins
        self.is_stalled = not any(x["learning_rate"] for options in self._options() for x in options.values())
        text = say("Both learning rates are 0, so the optimizers were compared at {rate}.", rate=_USUAL_RATE)
        self.options, self.notes = self._options(), list[str]([text] * self.is_stalled)
        for name in (model.side.name for model, x in zip(self.models, self.options, strict=True) if not x):
            raise OpdiffError(f"the {name} optimizer has no trained parameter of the {name} model")
        self.weights = [x for x in self.start if all(x in options for options in self.options)]
        self.settings, theirs = [*self._settings()], self._stepper(1, self.dtype)
        self.gradients: list[ByWeight] = []
        top, dtype = port.original.top, self.dtype if self.dtype in port.original.runs else None
        for step in range(max(steps, _ENOUGH_STEPS) if self.settings else steps):  # along the original's path
            if step:
                top = run_whole(
                    original, port.original.inputs, dtype, port.seed, **theirs.own(theirs.values())
                )
            found = {name: x.read() for name, x in total_gradients(top.walk()).items()}
            self.gradients.append(
                {x: x.for_port(found[x.original.tie]) for x in once if x.original.tie in found}
            )
            theirs.step(self.gradients[-1])

    def _stepper(self, side: int, dtype: str) -> Stepper:
        kind = PaddleStepper if self.models[side].side.name == "paddle" else TorchStepper
        stepper = kind(self.models[side], side, self.optimizers[side], self.start, dtype)
        if self.is_stalled:
            stepper.set(self.start, "learning_rate", _USUAL_RATE)
        return stepper

    def _options(self) -> list[dict[WeightPair, dict[str, Any]]]:
        steppers = [self._stepper(side, self.dtype) for side in (0, 1)]
        return [{x: found for x in self.start if (found := stepper.options(x))} for stepper in steppers]

    def _settings(self) -> Iterator[OtherSetting]:
        alike: dict[Any, list[WeightPair]] = defaultdict(list)
        for weight in self.weights:
            ours, theirs = (options[weight] for options in self.options)
            for name in (name for name in ours if name in theirs):
                a, b = (_plain(options[name]) for options in (ours, theirs))
                alike[name, a, b] += [weight] * (a != b)
        for (name, a, b), weights in (item for item in alike.items() if item[1]):
            texts = [self.port.differing(name, a, b)]
            if len(weights) < len(self.weights):
                texts.append(say("That holds for {names}.", names=listed([x.name for x in weights])))
            if name == "grad_clip":
                texts.append(say("If the torch script clips before it steps, check without grad_clip."))
            yield OtherSetting(name, a, weights, sentences(*texts))

    def updates(self, settings: Sequence[OtherSetting], bare: bool = False) -> list[ByWeight]:
        """How far each side moves each parameter, with these settings made to agree. `bare` is without epsilon."""
        has_float64 = all(x.side.device.partition(":")[0] in ("cpu", "gpu", "cuda") for x in self.models)
        steppers = [self._stepper(side, "float64" if has_float64 else self.dtype) for side in (0, 1)]
        for stepper in steppers:
            for x in (x for x in settings if stepper.side or x.name == "grad_clip"):
                stepper.set(x.weights, x.name, None if x.name == "grad_clip" else x.value)
            if bare:
                stepper.set(self.start, "epsilon", _NO_EPSILON)
            for gradients in self.gradients:
                stepper.step(gradients)
        return [{x: dtypes.widen(end) - self.start[x] for x, end in s.values().items()} for s in steppers]

    def errors(self, updates: list[ByWeight], least: float) -> dict[WeightPair, float]:
        """The largest first."""
        found = {weight: screen(updates[0][weight], updates[1][weight]).error for weight in self.weights}
        return dict(sorted(((k, x) for k, x in found.items() if x > least), key=lambda item: -item[1]))

    def findings(self) -> Iterator[Finding]:
        settings, plain = self.settings, self.updates([])
        for side, name in enumerate(self.port.names):
            if lone := [x for x in self.options[1 - side] if x not in self.options[side]]:
                text = say(
                    "The optimizer of {side} lacks {names}.", side=name, names=listed([x.name for x in lone])
                )
                yield self.finding(plain, lone[0], "setting", text)
        agreed = self.updates(settings) if settings else plain
        left = next(iter(self.errors(agreed, _ROUNDED_SETTINGS)), None)
        bare = bool(left) and not self.errors(self.updates(settings, bare=True), _ROUNDED_SETTINGS)
        best, idle = self.errors(self.updates(settings, bare) if bare else agreed, 0), []
        for setting in settings:
            without = self.errors(self.updates([x for x in settings if x is not setting], bare), _VISIBLE)
            if weight := next((x for x, error in without.items() if error > MARGIN * best.get(x, 0)), None):
                text = say("With the same {name} on both sides, that difference is gone.", name=setting.name)
                yield self.finding(plain, weight, "setting", setting.text, text)
            else:
                idle.append(setting.text)
        if left:
            yield self.remainder(plain if bare and len(idle) == len(settings) else agreed, left, bare, idle)
        else:
            self.notes += [without_effect(OPTIMIZER, text) for text in idle]

    def remainder(
        self, updates: list[ByWeight], weight: WeightPair, is_epsilons: bool, idle: list[str]
    ) -> Finding:
        """What differs although the settings agree."""
        (a, b), also = (
            (type(x).__name__ for x in self.optimizers),
            [say("Also, {text}", text=x) for x in idle],
        )
        if not is_epsilons:
            text = say("{a} and {b} take different steps, and no setting accounts for it.", a=a, b=b)
            return self.finding(updates, weight, "unexplained", text, *also)
        text = say("The frameworks use the same epsilon in different ways.")
        if is_documented := {a, b} == {"RMSProp", "RMSprop"}:
            text = say(
                "Each framework documents its own place for epsilon: Paddle divides by sqrt(mean_square + epsilon), and torch by sqrt(mean_square) + eps."
            )
        evidence = say("With epsilon at {tiny} on both sides, the updates agree.", tiny=_NO_EPSILON)
        finding = self.finding(updates, weight, "forward-formula", text, evidence, *also)
        finding.origin = "framework"
        finding.differences[0] = replace(
            finding.differences[0], right="both" if is_documented else "undecided"
        )
        return finding

    def finding(self, updates: list[ByWeight], weight: WeightPair, cause: Cause, *texts: str) -> Finding:
        """It shows one parameter: `param` is its start, `grad` has a row for each step, and `out` is how far it moved."""
        start, error = np.array(self.start[weight], order="C"), self.errors(updates, -1).get(weight, 1)
        rows = np.stack([gradients.get(weight, np.zeros_like(start)) for gradients in self.gradients])
        runs = tuple(Run({OUT: np.array(update[weight], start.dtype, order="C")}) for update in updates)
        size = say(
            "The update of {name} has a relative error of {error}.", name=weight.name, error=f"{error:.2g}"
        )
        found = explained(runs, OUT, cause, texts[0], size, *texts[1:])
        layers = [Layer(type(x).__name__, source=f"# {type(x).__name__}") for x in self.optimizers]
        return self.port.finding(OPTIMIZER, [found], layers, runs=runs, inputs={"param": start, "grad": rows})


def _plain(value: Any) -> Any:
    """A number without the digits that float32 lacks, or the name of an object's class."""
    if isinstance(value, float):
        return float(f"{value:.7g}")
    return value if isinstance(value, int | None) else type(value).__name__
