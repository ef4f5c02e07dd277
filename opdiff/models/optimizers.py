"""Compare two optimizers' updates from identical weights and gradients, and say which setting parts them."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Cause
from opdiff.judge.thresholds import MARGIN
from opdiff.keys import OUT
from opdiff.models.diagnosis import without_effect
from opdiff.models.model import Model, error_text, widened
from opdiff.models.pairing import WeightPair
from opdiff.models.port import Port, with_cause
from opdiff.models.trace import Layer, total_gradients
from opdiff.models.tracer import run_whole
from opdiff.recording.findings import OPTIMIZER, Finding, listed, sentences
from opdiff.recording.screening import screen
from opdiff.sides.calls import Run
from opdiff.sides.worker.adapter import Tensor
from opdiff.text.phrases import say

ByWeight = dict[WeightPair, Array]
"""In the port's layout."""
Options = dict[str, Any]
"""Settings under Paddle's names."""

_SETTINGS = "learning_rate weight_decay epsilon momentum use_nesterov centered amsgrad dampening rho beta1 beta2 initial_accumulator_value decoupled_weight_decay maximize lr_decay momentum_decay".split()
_TORCH_KEYS = {"lr": "learning_rate", "eps": "epsilon", "nesterov": "use_nesterov", "alpha": "rho"}
# Paddle's kernels take their settings as float32, which moves 1 - 0.999 by 1.3e-5 of itself.
_ROUNDED_SETTINGS = 1e-4
_VISIBLE = 1e-9
_NO_EPSILON = 1e-30
_USUAL_RATE = 1e-3
_ENOUGH_STEPS = 3  # for a momentum or a beta to have an effect


class Stepper(ABC):
    """A copy of a user's optimizer, with no history, that steps parameters of its own."""

    def __init__(self, model: Model, side: int, optimizer: Any, start: ByWeight, dtype: str) -> None:
        self.model, self.side, self.dtype = model, side, dtype
        self.names = {x: x.original.name if side else x.name for x in start}
        self.held = {x: model.tensor_of(name) for x, name in self.names.items()}
        """The tensors that the user's optimizer knows."""
        made = model.tensors(self.own(start), dtype)
        new = {id(x): self.parameter(made[id(x)], x) for x in self.held.values()}
        self.parameters = {weight: new[id(x)] for weight, x in self.held.items()}
        self.optimizer = copy.deepcopy(optimizer, new | self.blanks(optimizer, new))

    def own(self, values: ByWeight) -> dict[str, Array]:
        return {self.names[x]: x.for_original(array) if self.side else array for x, array in values.items()}

    def step(self, gradients: ByWeight) -> None:
        made = self.model.tensors(self.own(gradients), self.dtype)
        for weight in gradients:
            self.parameters[weight].grad = made[id(self.held[weight])]
        try:
            self.optimizer.step()
        except Exception as error:
            name = f"{self.model.side.name}'s {type(self.optimizer).__name__}"
            raise OpdiffError(f"{name} can't step from given gradients: {error_text(error)}") from error

    def values(self) -> ByWeight:
        own = {x: self.model.values(p, self.names[x]).read() for x, p in self.parameters.items()}
        return {x: x.for_port(array) if self.side else array for x, array in own.items()}

    @abstractmethod
    def set(self, weights: Iterable[WeightPair], name: str, value: Any) -> None: ...

    @abstractmethod
    def parameter(self, tensor: Tensor, like: Tensor) -> Tensor: ...

    @abstractmethod
    def blanks(self, optimizer: Any, new: Mapping[int, Tensor]) -> dict[int, Any]:
        """What the copy gets in place of the optimizer's state, and of parameters that aren't compared."""

    @abstractmethod
    def options(self, weight: WeightPair) -> Options | None:
        """What holds for this parameter; None if the optimizer doesn't have it."""


class PaddleStepper(Stepper):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.optimizer._dtype = getattr(self.model.framework, self.dtype)  # that of its learning rate

    def parameter(self, tensor: Tensor, like: Tensor) -> Tensor:
        names = "name", "optimize_attr", "regularizer", "need_clip"
        return type(like).from_tensor(tensor.detach(), **{name: getattr(like, name) for name in names})

    def blanks(self, optimizer: Any, new: Mapping[int, Tensor]) -> dict[int, Any]:
        empty: Options = {"helper": None, "_learning_rate_map": {}, "_accumulators": defaultdict(dict)}
        empty |= {"_already_create_accumulator": set(), "_master_weights": {}, "_accumulators_holder": {}}
        state = vars(optimizer)
        blanks = {id(state[name]): x for name, x in empty.items() if state.get(name) is not None}
        others = [x for group in self.groups(optimizer) for x in group["params"] if id(x) not in new]
        return blanks | {id(x): self.parameter(self.model.framework.zeros([1], x.dtype), x) for x in others}

    @staticmethod
    def groups(optimizer: Any) -> Sequence[Options]:
        groups = optimizer._param_groups
        return groups if isinstance(groups[0], dict) else [{"params": groups}]

    def options(self, weight: WeightPair) -> Options | None:
        optimizer, x = self.optimizer, self.parameters[weight]
        group = next((g for g in self.groups(optimizer) if any(x is other for other in g["params"])), None)
        if group is None:
            return None
        own = {name.lstrip("_"): value for name, value in vars(optimizer).items()} | dict(group)
        options = {name: own[name] for name in _SETTINGS if name in own}
        rate = optimizer.get_lr() * x.optimize_attr.get("learning_rate", 1)
        options["learning_rate"] = rate * (own["lr_ratio"](x) if own.get("lr_ratio") else 1)
        is_decoupled = isinstance(optimizer, self.model.framework.optimizer.AdamW)
        if is_decoupled:
            decay = own["weight_decay"] if (own["apply_decay_param_fun"] or bool)(x.name) else 0
        else:
            decay = x.regularizer or own["regularization"] or own.get("regularization_coeff") or 0
        options["weight_decay"] = getattr(decay, "_coeff", decay)
        absent = {"momentum": 0, "use_nesterov": False, "dampening": 0, "maximize": False, "lr_decay": 0}
        return absent | options | {"decoupled_weight_decay": is_decoupled, "grad_clip": own.get("grad_clip")}

    def set(self, weights: Iterable[WeightPair], name: str, value: Any) -> None:
        """For all weights, since Paddle keeps most settings once."""
        optimizer = self.optimizer
        setattr(optimizer, f"_{name}", float(value) if name == "learning_rate" else value)
        if name == "weight_decay" and not isinstance(optimizer, self.model.framework.optimizer.AdamW):
            optimizer.regularization = self.model.framework.regularizer.L2Decay(value)
        for settings in (getattr(optimizer, "_default_dict", {}), *self.groups(optimizer)):
            settings.update({name: value} if name in settings and name != "learning_rate" else {})


class TorchStepper(Stepper):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        groups = self.optimizer.param_groups
        self.groups = {id(x): group | {"params": [x]} for group in groups for x in group["params"]}
        self.optimizer.param_groups = [*self.groups.values()]  # one parameter's settings can then change

    def parameter(self, tensor: Tensor, like: Tensor) -> Tensor:
        return tensor.detach().requires_grad_()

    def blanks(self, optimizer: Any, new: Mapping[int, Tensor]) -> dict[int, Any]:
        others = [x for group in optimizer.param_groups for x in group["params"] if id(x) not in new]
        return {id(optimizer.state): defaultdict(dict)} | {id(x): x.new_zeros(1) for x in others}

    def keys(self, group: Options) -> dict[str, str]:
        """The group's key for each setting."""
        return {name: key for key in group if (name := _TORCH_KEYS.get(key, key)) in _SETTINGS}

    def options(self, weight: WeightPair) -> Options | None:
        if (group := self.groups.get(id(self.parameters[weight]))) is None:
            return None
        options: Options = {name: group[key] for name, key in self.keys(group).items()} | {"grad_clip": None}
        options["learning_rate"] = float(options.get("learning_rate", 0))
        return options | dict(zip(("beta1", "beta2"), group.get("betas", ()), strict=False))

    def set(self, weights: Iterable[WeightPair], name: str, value: Any) -> None:
        for group in (self.groups.get(id(self.parameters[weight]), {}) for weight in weights):
            if name in ("beta1", "beta2") and "betas" in group:
                group["betas"] = (value, group["betas"][1]) if name == "beta1" else (group["betas"][0], value)
            elif name in (keys := self.keys(group)):
                group[keys[name]] = value

    def step(self, gradients: ByWeight) -> None:
        for group in self.groups.values():  # Adagrad alone makes its state in its constructor
            (x,), first = group["params"], group.get("initial_accumulator_value")
            if first is not None and not self.optimizer.state[x]:
                self.optimizer.state[x].update(step=x.new_zeros(()).cpu(), sum=x.new_full(x.shape, first))
        super().step(gradients)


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
        self.settings = list(self._settings())
        self.gradients = list(self._gradients(max(steps, _ENOUGH_STEPS) if self.settings else steps))

    def _gradients(self, steps: int) -> Iterator[ByWeight]:
        """For each step along the original's path."""
        trace, theirs = self.port.original, self._stepper(1, self.dtype)
        dtype = self.dtype if self.dtype in trace.runs else None
        for step in range(steps):
            weights = theirs.own(theirs.values())
            top = run_whole(theirs.model, trace.inputs, dtype, self.port.seed, weights) if step else trace.top
            found = total_gradients(top.walk())
            gradients = {x: x.for_port(g.read()) for x in self.start if (g := found.get(x.original.tie))}
            theirs.step(gradients)
            yield gradients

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
            for name in ours:
                if name in theirs and (a := _plain(ours[name])) != (b := _plain(theirs[name])):
                    alike[name, a, b].append(weight)
        for (name, a, b), weights in alike.items():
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
                names = listed([x.name for x in lone])
                text = say("The optimizer of {side} lacks {names}.", side=name, names=names)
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

    def remainder(self, updates: list[ByWeight], weight: WeightPair, bare: bool, idle: list[str]) -> Finding:
        """What differs although the settings agree. `bare` says that the updates agree without epsilon."""
        a, b = (type(x).__name__ for x in self.optimizers)
        also = [say("Also, {text}", text=x) for x in idle]
        if not bare:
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
        if is_documented:
            finding.differences[0] = replace(finding.differences[0], right="both")
        return finding

    def finding(self, updates: list[ByWeight], weight: WeightPair, cause: Cause, *texts: str) -> Finding:
        """It shows one parameter: `param` is its start, `grad` has a row for each step, and `out` is how far it moved."""
        start, error = np.array(self.start[weight], order="C"), self.errors(updates, -1).get(weight, 1)
        rows = np.stack([gradients.get(weight, np.zeros_like(start)) for gradients in self.gradients])
        runs = tuple(Run({OUT: np.array(update[weight], start.dtype, order="C")}) for update in updates)
        facts = {"name": weight.name, "error": f"{error:.2g}"}
        size = say("The update of {name} has a relative error of {error}.", **facts)
        found = with_cause(runs, OUT, cause, texts[0], size, *texts[1:])
        layers = [Layer(type(x).__name__, source=f"# {type(x).__name__}") for x in self.optimizers]
        return self.port.finding(OPTIMIZER, [found], layers, runs=runs, inputs={"param": start, "grad": rows})


def _plain(value: Any) -> Any:
    """A number without the digits that float32 lacks, or the name of an object's class."""
    if isinstance(value, float):
        return float(f"{value:.7g}")
    return value if isinstance(value, int | None) else type(value).__name__
