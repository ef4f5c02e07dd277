"""A user's model, in either framework: how to describe it, and how to run it without leaving a mark on it."""

import copy
import inspect
import re
import textwrap
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import cache
from math import prod
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.models import trace
from opdiff.models.trace import STEP, Layer, LayerCall, Setting, Trace, Values, Weight
from opdiff.recording.findings import LOSS
from opdiff.sides.messages import Packed
from opdiff.sides.worker.adapter import Adapter, Function, Tensor, dtype_of

_KINDS = {
    "multiheadattention": "attention", "simplernn": "rnn", "simplernncell": "rnncell", "layerlist": "modulelist",
    "layerdict": "moduledict", "swish": "silu", "syncbatchnorm": "batchnorm",
}  # fmt: skip
_BOOKKEEPING = re.compile(r"_hook|^_(helper|op_recorder|loaddict_holder|flat_weight|modules|sub_layers)$")
_NO_SETTINGS = re.compile(r"^_*(inplace|(full_)?name|sparse|dtype|head_dim|transposed|built)$|reversed|hook")


class Model(Adapter):
    """An adapter on the model's own device. Unlike a worker's, it changes no setting of the framework for good."""

    base: Any
    """The class of all layers."""
    call = LayerCall("")
    """The call whose own code is running."""
    is_wide = False
    """Whether casts to float32 give float64."""

    def __init__(self, loss: Function | None, layers: Iterable[tuple[str, Any]]) -> None:
        self.loss, self.layers = loss, dict(layers)
        self.paths = {id(layer): path for path, layer in self.layers.items()}
        self.roots: list[tuple[Tensor, Values]] = []
        """Where the next backward starts, and with which gradients."""
        self.autocasts: set[str] = set()
        self.below: dict[str, list[str]] = defaultdict(list, {STEP: list(self.layers)})
        """Each path, and those inside it."""
        self.own: dict[str, list[Weight]] = defaultdict(list)
        self.slots: dict[str, tuple[str, str, int | None]] = {}
        """Where each weight is kept: a path, an attribute, and which third of that tensor it is."""
        self._held: dict[str, list[tuple[Any, Any]]] = {}
        """Where each layer that is lent holds parameters: a dict or a list, and a key."""
        ties: dict[object, str] = {}
        for path, layer in self.layers.items():
            for outer in trace.outer_paths(path):
                self.below[outer].append(path)
            for common, attribute, third, layout in self.own_weights(path):
                self.slots[name := trace.subpath(path, common)] = path, attribute, third
                x, is_buffer = self.tensor_of(name), attribute in layer._buffers or "running_" in common
                tie, values = ties.setdefault((id(x), third), name), self.values(x, name)
                self.own[path].append(Weight(name, values, self.is_tracked(x), is_buffer, layout, tie))

    @abstractmethod
    def own_weights(self, path: str) -> Iterator[tuple[str, str, int | None, str]]:
        """For each: its name in common terms, its attribute, its third of that tensor, and its layout."""

    @abstractmethod
    def common_settings(self, kind: str, settings: dict[str, Setting]) -> dict[str, Setting]:
        """The settings under the names and in the terms that hold in both frameworks, which are Paddle's."""

    @abstractmethod
    def version(self, tensor: Tensor) -> int:
        """A number that rises when the tensor is written to."""

    @abstractmethod
    def random_state(self) -> bytes: ...

    @abstractmethod
    def steady(self) -> AbstractContextManager[None]:
        """Have dropout drop nothing, autocast and checkpoints off, and the random state put back afterwards."""

    @abstractmethod
    def watching_casts(self) -> AbstractContextManager[Any]:
        """Pass the dtypes that the model's code asks for through `cast_target`."""

    # Describing

    def kind(self, layer: Any) -> str:
        home = f"{self.side.framework}.nn."
        if not str(getattr(type(layer).forward, "__module__", "")).startswith(home):
            return ""
        name = next(c.__name__ for c in type(layer).__mro__ if str(c.__module__).startswith(home))
        return _KINDS.get(name := re.sub(r"[123]d", "", name.lower()), name)

    def tensor_of(self, name: str) -> Tensor:
        layer, attribute = self.layers[self.slots[name][0]], self.slots[name][1]
        return (layer._parameters if attribute in layer._parameters else layer._buffers)[attribute]

    def held(self, weight: str) -> Array:
        """The values that it has now."""
        return self.values(self.tensor_of(weight), weight).read()

    def values(self, tensor: Tensor, weight: str = "") -> Values:
        """Of a tensor, or of the part of it that is this weight's. They may share its memory."""
        if not weight or (third := self.slots[weight][2]) is None:
            return Values(tuple(tensor.shape), dtype_of(tensor), lambda: self.array(tensor))
        shape = tensor.shape[0] // 3, *tensor.shape[1:]
        return Values(shape, dtype_of(tensor), lambda: np.split(self.array(tensor), 3)[third])

    def described(self) -> Trace:
        """Without any run yet."""
        weights = {weight.name: weight for own in self.own.values() for weight in own}
        layers = {path: self._described(path, layer) for path, layer in self.layers.items()}
        layers |= {x.path: Layer("Linear", "linear") for x in weights.values() if x.path not in layers}
        if self.loss:
            layers[LOSS] = layers[STEP] = Layer("loss", "", {}, *_code(getattr(self.loss, "__code__", None)))
        return Trace(self.build, layers, weights)

    def _described(self, path: str, layer: Any) -> Layer:
        kind, name = self.kind(layer), type(layer).__name__
        plain = {k: _plain(x) for k, x in vars(layer).items() if _is_plain(x) and not _NO_SETTINGS.search(k)}
        if kind and hasattr(vars(layer).get("activation"), "__name__"):
            plain["activation"] = layer.activation.__name__.lstrip("_")
        if not kind and self.below[path][1:]:
            del plain["training"]
        if kind in trace.RECURRENT and not (layer.training and plain.get("num_layers", 1) > 1):
            plain["dropout"] = 0.0
        settings = {"epsilon" if k == "eps" else k.lstrip("_"): Setting(x, k, x) for k, x in plain.items()}
        source, constants = _code(None if kind else getattr(inspect.unwrap(layer.forward), "__code__", None))
        return Layer(name, kind, self.common_settings(kind, settings), source or f"# {name}", constants)

    # Running

    def attributes_for(self, layer: Any, attribute: str, value: Any) -> dict[str, Any]:
        """What gives the layer this value of a setting, with what its constructor derives from that."""
        if callable(old := vars(layer)[attribute]):
            return {attribute: getattr(self.framework.nn.functional, value, old)}
        if attribute == "num_heads" and hasattr(layer, "embed_dim"):
            return {attribute: value, "head_dim": layer.embed_dim // value}
        is_repeated = isinstance(old, list | tuple) and type(value) is int
        return {attribute: [value] * len(old) if is_repeated else value}

    def array(self, tensor: Tensor) -> Array:
        packed = self.packed(self.dense(tensor))
        return packed.unpack() if packed else np.empty(0, np.float32)

    def holds_values(self, value: Any) -> bool:
        return self.is_tensor(value)

    def leaf(self, array: Array, dtype: str, tracked: bool = False, share: bool = False) -> Tensor:
        """`share` saves a copy, for a tensor that nothing will write to."""
        packed = Packed.of(np.asarray(dtypes.cast(array, dtype), order="C"))
        is_copy = not np.may_share_memory(packed.bits, array)
        tensor = self.shared(packed) if share or is_copy else self.tensor(packed)
        if tracked:
            self.track(tensor)
        return tensor

    def shared(self, packed: Packed) -> Tensor:
        return self.tensor(packed)

    def widened(self, tensor: Tensor, least: str | None) -> Tensor:
        dtype = widened(dtype_of(tensor), least)
        return tensor.detach() if dtype == dtype_of(tensor) else self.leaf(self.array(tensor), dtype)

    def like(self, old: Tensor, tensor: Tensor) -> Tensor:
        """A new leaf in place of `old`, with the attributes that the user's code may read."""
        vars(new := tensor.detach()).update(vars(old))
        if self.is_tracked(old):
            self.track(new)
        return new

    def tensors(self, values: Mapping[str, Array], dtype: str | None) -> dict[int, Tensor]:
        """Tensors with these values of weights, by the id of those that they stand in for."""
        wholes: dict[int, tuple[Tensor, Array]] = {}
        for name, array in values.items():
            old = self.tensor_of(name)
            if (third := self.slots[name][2]) is not None:
                whole = wholes[id(old)][1] if id(old) in wholes else self.array(old).astype(array.dtype)
                np.split(whole, 3)[third][...], array = array, whole
            wholes[id(old)] = old, array
        return {key: self.leaf(x, widened(dtype_of(old), dtype)) for key, (old, x) in wholes.items()}

    @contextmanager
    def lent(self, paths: Iterable[str], values: Mapping[str, Array], dtype: str | None) -> Iterator[None]:
        """Give these layers new tensors, and afterwards put all their attributes back as they were.

        Weights get `values`, or keep their own. With `dtype`, that is the default, and narrower floats get it.
        """
        given, new, held = self.tensors(values, dtype), {}, dict(self._held)
        with ExitStack() as stack:
            for path in paths:
                names = vars(layer := self.layers[path])
                stack.callback(names.update, dict(names))
                stack.callback(names.clear)
                names |= {name: copy.copy(x) for name, x in names.items() if _is_holder(name, x)}
                buffers = {id(self.tensor_of(weight.name)) for weight in self.own[path] if weight.is_buffer}
                slots = [(at, key) for at, key in _holdings(layer) if self.holds_values(at[key])]
                held[path] = [(at, key) for at, key in slots if self.is_tracked(at[key]) and at[key].is_leaf]
                for holder, key in slots:
                    if id(old := holder[key]) not in new:
                        x = self.widened(given.get(id(old), old), dtype)
                        may_change = id(old) in buffers or not (self._held or self.is_tracked(old))
                        new[id(old)] = self.like(old, x.clone() if may_change else x)
                    holder[key] = new[id(old)]
                if dtype and "float" in str(names.get("_dtype")):  # Paddle's layers cast to this
                    names["_dtype"] = widened(str(names["_dtype"]).rpartition(".")[2], dtype)
                if "num_layers" in names and self.kind(layer) in trace.RECURRENT:
                    names.update(dropout=0.0, training=True)  # in eval mode, their kernels have no backward
            if dtype:
                stack.callback(self.framework.set_default_dtype, self.framework.get_default_dtype())
                self.framework.set_default_dtype(getattr(self.framework, dtype))
            stack.enter_context(patched(self, _held=held))
            yield

    @contextmanager
    def own_leaves(self, path: str, kept: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
        """Give one call new leaves for its weights, except those `kept`, so that its share of their gradients shows."""
        paths = self.below[path]
        trained = {x.tie: self.tensor_of(x.name) for at in paths for x in self.own[at] if x.trained}
        trained = {name: x for name, x in trained.items() if x is not kept.get(name)}
        new = {id(x): self.like(x, x) for x in trained.values()}
        slots = [(x, key, x[key]) for at in paths for x, key in self._held[at] if id(x[key]) in new]
        try:
            for holder, key, old in slots:
                holder[key] = new[id(old)]
            yield {name: new[id(x)] for name, x in trained.items()}
        finally:
            for holder, key, old in slots:
                holder[key] = old

    def without_dropout(self, dropout: Function) -> AbstractContextManager[None]:
        """The frameworks' other forms of dropout take their arguments in the same order."""
        functional = self.framework.nn.functional
        attention = functional.scaled_dot_product_attention

        def attend(query: Tensor, key: Tensor, value: Tensor, attn_mask: Any = None, dropout_p: float = 0.0,
                   *more: Any, **options: Any) -> Tensor:  # fmt: skip
            out = attention(query, key, value, attn_mask, 0.0, *more, **options)
            return self.kept(out, dropout_p, options.get("training", all(more[1:2])))

        def drop_channels(x: Tensor = None, p: float = 0.5, training: bool = True, data_format: Any = "",
                          *_: Any, **options: Any) -> Tensor:  # fmt: skip
            x = options.get("input", x)
            return self.kept(x, p, training, (0, -1 if str(data_format).endswith("C") else 1)[: x.ndim - 1])

        channels = {f"dropout{n}d": drop_channels for n in (1, 2, 3)}
        return patched(functional, dropout=dropout, scaled_dot_product_attention=attend, **channels)

    def kept(self, x: Tensor, rate: Any, training: bool = True, axes: Iterable[int] | None = None) -> Tensor:
        """What dropout makes of the elements that it keeps. It draws along `axes`, or else along all."""
        if not (training and rate):
            return x
        drawn = range(x.ndim) if axes is None else [axis % x.ndim for axis in axes]
        self.call.dropouts.append(prod(n for axis, n in enumerate(x.shape) if axis not in drawn))
        return x * (0.0 if rate >= 1 else 1 / (1 - float(rate)))

    def cast_target(self, dtype: Any) -> Any:
        """Note a dtype that the model's code asks for, and return the one that it gets."""
        if (name := str(dtype).rpartition(".")[2]) in dtypes.FLOATS and name not in self.call.dtypes:
            self.call.dtypes.append(name)
        return self.framework.float64 if self.is_wide and name == "float32" else dtype


@contextmanager
def patched(owner: Any, **values: Any) -> Iterator[None]:
    """Set attributes of a module or a layer for a while."""
    names = vars(owner)
    before = {name: names[name] for name in values if name in names}
    names.update(values)
    try:
        yield
    finally:
        for name in values:
            names.pop(name, None)
        names.update(before)


def error_text(error: BaseException) -> str:
    """In one line, without the hint and the C++ source line that Paddle adds."""
    return " ".join(f"{type(error).__name__}: {error}".partition("[Hint:")[0].split())[:500]


def widened(dtype: str, least: str | None) -> str:
    """`least` in place of a narrower float."""
    if least == "float64" and dtype == "complex64":
        return "complex128"
    return least if least and dtype in dtypes.FLOATS and dtypes.eps(dtype) > dtypes.eps(least) else dtype


def _is_holder(name: str, value: Any) -> bool:
    return (isinstance(value, dict) or type(value) is list) and not _BOOKKEEPING.search(name)


def _holdings(layer: Any) -> Iterator[tuple[Any, Any]]:
    """Each attribute, and each item of one that is a list or a dict: its holder and its key."""
    for name, value in vars(layer).items():
        if _is_holder(name, value):
            yield from ((value, key) for key in (value if isinstance(value, dict) else range(len(value))))
        else:
            yield vars(layer), name


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple | set):
        return bool(value) and all(map(_is_plain, value))
    return isinstance(value, int | float | str | None)


def _plain(value: Any) -> Any:
    """3, [3] and (3, 3) are one setting."""
    if isinstance(value, list | tuple | set):
        items = sorted(map(str, value)) if isinstance(value, set) else [*map(_plain, value)]
        return items[0] if items.count(items[0]) == len(items) else items
    return value.lower() if value in ("SAME", "VALID") else value


@cache
def _code(code: Any) -> tuple[str, list[Any]]:
    """A function's source, and the numbers and words in it."""
    literals = getattr(code, "co_consts", ())
    constants = [x for x in literals if type(x) in (int, float) or str(x).isidentifier()]
    with suppress(OSError, TypeError):
        return textwrap.dedent(inspect.getsource(code)), constants
    return "", constants
