"""A copy of a user's optimizer, with no history, that steps parameters of its own."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.models.model import Model, error_text
from opdiff.models.weights import WeightPair
from opdiff.sides.worker.adapter import Tensor

ByWeight = dict[WeightPair, Array]
"""In the port's layout."""
Options = dict[str, Any]
"""Settings under Paddle's names."""

# torch's key in a parameter group, for each of Paddle's settings.
_KEYS = {
    "learning_rate": "lr", "weight_decay": "weight_decay", "epsilon": "eps", "momentum": "momentum",
    "use_nesterov": "nesterov", "centered": "centered", "amsgrad": "amsgrad", "dampening": "dampening",
    "initial_accumulator_value": "initial_accumulator_value", "decoupled_weight_decay": "decoupled_weight_decay",
    "maximize": "maximize", "lr_decay": "lr_decay", "momentum_decay": "momentum_decay", "rho": "rho",
}  # fmt: skip


class Stepper(ABC):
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
        model = self.model
        own = {x: model.values(p, model.slots[self.names[x]][2]).read() for x, p in self.parameters.items()}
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
        options = {
            name: getattr(like, name) for name in ("name", "optimize_attr", "regularizer", "need_clip")
        }
        return type(like).from_tensor(tensor.detach(), **options)

    def blanks(self, optimizer: Any, new: Mapping[int, Tensor]) -> dict[int, Any]:
        empty: Options = {"helper": None, "_learning_rate_map": {}, "_accumulators": defaultdict(dict)}
        empty |= {"_already_create_accumulator": set(), "_master_weights": {}, "_accumulators_holder": {}}
        blanks = {
            id(vars(optimizer)[name]): x for name, x in empty.items() if vars(optimizer).get(name) is not None
        }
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
        options = {name: own[name] for name in (*_KEYS, "beta1", "beta2") if name in own}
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
        return {
            name: key
            for name, key in (_KEYS | {"rho": "alpha" if "alpha" in group else "rho"}).items()
            if key in group
        }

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
            if "initial_accumulator_value" in group and not (
                state := self.optimizer.state[x := group["params"][0]]
            ):
                state.update(
                    step=x.new_zeros(()).cpu(), sum=x.new_full(x.shape, group["initial_accumulator_value"])
                )
        super().step(gradients)
