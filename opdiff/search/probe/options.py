"""The values that a probe gives to the arguments that aren't tensors.

They come from the twin's annotations and defaults, the operator's docstring, and names that mean the
same in all of Paddle. Many won't suit the call, and are dropped when a side refuses them.
"""

from __future__ import annotations

import inspect
import itertools
import math
import re
import typing
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.ops.late import Tensor
from opdiff.ops.op import Op
from opdiff.search.probe.forms import Trust, Variation
from opdiff.shrink import editing
from opdiff.shrink.editing import with_shapes
from opdiff.shrink.validity import redrawn
from opdiff.sides import pool

_SECTION = re.compile(r"^(?:Args|Parameters|Keyword Arg\w*):\s*\n(.*?)(?=^\S|\Z)", re.MULTILINE | re.DOTALL)
_FAMILIES = {
    "complex": dtypes.COMPLEX,
    "integer": dtypes.INTEGERS,
    "int": ("int32", "int64"),
    "uint16": ("bfloat16",),
}
_UNVARIED = "^name$|^out$|seed|device|place|pin_memory|requires_grad|stop_gradient|_func"
_BY_NAME: dict[str, tuple[Any, ...]] = {
    _UNVARIED: (),
    "dtype$": ("float64", "float32", "int64"),
    "^reduction$": ("mean", "sum", "none"),
    "^reduce(_op)?$": ("add", "sum", "mul", "mean", "amax", "amin", "max", "min"),
    "^data_format$": ("NLC", "NHWC", "NDHWC"),
    "^padding_mode$": ("zeros", "border", "reflection"),
    "^mode$": (
        "reflect", "replicate", "circular", "nearest", "linear", "bilinear", "bicubic", "area", "min", "wrap",
        "clip", "complete",
    ),
    "^interpolation$": ("linear", "lower", "higher", "midpoint", "nearest"),
    "^norm$": ("forward", "ortho"),
    "^UPLO$": ("L", "U"),
    "^(p|porder|ord|norm_type)$": (0, 0.5, 1, 2, 3, math.inf, -math.inf),
    "eps|tol$|rcond": (0.1, 1e-3),
    "^(q|label_smoothing|momentum)$": (0.0, 0.1, 1.0),
    "stride|dilation|kernel_size|groups": (1, 2, 3),
    "padding$": (0, 1, 2, "SAME", "VALID"),
    "idx|_index$|offset|diagonal|shifts|decimals": (0, 1, -1, 2),
}  # fmt: skip
_SIGNED = re.compile("alpha|bias|value|exponent|^(y|scale|weight|min)$")
_INDEXED_SHAPE = (2, 2, 3)  # an index that goes to the wrong one of the first two axes is still in range
_POSITIONS = np.array([1, 0])
_COMMON_KEYS: tuple[Any, ...] = (None, slice(None), 1, ..., _POSITIONS)
_RARE_KEYS: tuple[Any, ...] = (
    -1, slice(1, None, 2), slice(None, None, -1), slice(1, 1), [1, -2], True,
    np.array(1), np.array([[1], [0]]), np.array([True, False]),
)  # fmt: skip


class Documentation:
    """What a docstring says outright about its parameters' types, dtypes and modes. It may say nothing."""

    def __init__(self, text: str = "") -> None:
        self._entries: dict[str, tuple[str, str]] = {}
        for section in _SECTION.findall(text):
            indent = re.match(r"\n* *", section)[0].strip("\n")  # type: ignore[index]
            entry = rf"^{indent}(\w+) *(\(.*?\))? *:(.*?)(?=^{indent}\S|\Z)"
            for name, types, words in re.findall(entry, section, re.MULTILINE | re.DOTALL):
                self._entries[name] = types, words

    @classmethod
    def of(cls, case: Case, settings: Settings) -> Documentation:
        """The subject's, if the line is written for its framework."""
        is_native = case.api.startswith(f"{settings.subject.framework}.") and not case.callables
        return cls(pool.documentation(settings.subject, case.api) if is_native else "")

    def types(self, parameter: str) -> set[str]:
        """Such as `int`, `list` and `tensor`."""
        return set(re.findall(r"[a-z]+", self._entries.get(parameter, ("", ""))[0].lower()))

    def modes(self, parameter: str) -> list[str]:
        """The quoted words in the description of a parameter that takes a string."""
        if not self.types(parameter) & {"str", "string"}:
            return []
        return list(dict.fromkeys(re.findall(r"""['"`]([A-Za-z][\w-]*)['"`]""", self._entries[parameter][1])))

    def dtypes(self, parameter: str) -> list[str]:
        """Empty unless the description has a list of them."""
        words = re.findall(r"[a-z]+\d*", self._entries.get(parameter, ("", ""))[1].lower())
        named = [name for name in dtypes.NAMES if name in words]
        if len(named) < 2:
            return []
        return list(dict.fromkeys([*named, *(name for word in words for name in _FAMILIES.get(word, ()))]))

    def undocumented(self, case: Case) -> tuple[str, str] | None:
        """A parameter whose tensor has a dtype that is not in its list, and that dtype; or `Tensor`."""
        for tensor in bind(case).inputs.values():
            if (types := self.types(tensor.parameter) - {"optional"}) and types <= {"int", "float"}:
                return tensor.parameter, "Tensor"
            if (listed := self.dtypes(tensor.parameter)) and tensor.spec.dtype not in listed:
                return tensor.parameter, tensor.spec.dtype
        return None


def option_variations(case: Case, documentation: Documentation) -> dict[str, list[Variation]]:
    """For each parameter, the other values to try."""
    binding = bind(case)
    if binding.op is None or binding.misfit or binding.is_respelled:
        return {}
    given, variations = editing.arguments(case), {}
    takes_tensors = {tensor.parameter for tensor in binding.inputs.values()}
    for name, parameter in binding.op.signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        now = given.get(name, parameter.default)
        by_text: dict[str, Variation] = {}
        if name not in takes_tensors:
            kinds, literals = _declared(binding.op, parameter)
            values = literals or _guesses(name, now, kinds, binding.op, case)
            if not re.search(_UNVARIED, name):
                values = [*values, *_other_forms(documentation, name, [now, *values], case)]
            for i, value in enumerate(values):
                trust = Trust.LIKELY if i < len(literals) else Trust.GUESS
                by_text.setdefault(repr(value), _variation(name, value, trust))
        if parameter.default is not parameter.empty:
            by_text[repr(parameter.default)] = _variation(name, parameter.default)
        variations[name] = [variation for text, variation in by_text.items() if text != repr(now)]
    return variations


def _variation(name: str, value: Any, trust: Trust = Trust.GUESS) -> Variation:
    label = f"{name}=Tensor" if isinstance(value, TensorSpec) else f"{name}={value!r}"
    return Variation(label, [partial(_given, name, value), redrawn], trust, value)


def _given(name: str, value: Any, case: Case) -> Case:
    if name == "data_format" and case.tensors and len(shape := case.tensors[0].shape) > 2:
        was_last = str(bind(case).named.get(name)).endswith("C")
        if was_last != str(value).endswith("C"):  # the channels move with it
            moved = (shape[0], shape[-1], *shape[1:-1]) if was_last else (shape[0], *shape[2:], shape[1])
            case = with_shapes(case, {k: moved for k, x in editing.tensors(case).items() if x.shape == shape})
    return editing.with_arguments(case, {name: value})


def _other_forms(documentation: Documentation, name: str, usual: list[Any], case: Case) -> Iterator[Any]:
    """The modes that the docstring quotes, and a tensor or a list in place of a number."""
    yield from (mode for mode in documentation.modes(name) if mode not in ("None", "True", "False"))
    types, rank = documentation.types(name), len(case.tensors[0].shape) if case.tensors else 1
    numbers = [value for value in usual if type(value) in (int, float) and math.isfinite(value)]
    if not numbers and "float" in types:  # its default is None
        yield (number := 2.7)
        numbers = [number]
    is_position = editing.is_axis(name) or "shift" in name  # these take a tensor, documented or not
    if numbers and ("tensor" in types or is_position or any(isinstance(n, float) for n in numbers)):
        floats = (x.dtype for x in case.tensors if x.dtype.startswith("float"))
        number = next((n for n in numbers if n not in (0, 1)), numbers[0])
        dtype = "int64" if isinstance(number, int) and "float" not in types else next(floats, "float32")
        yield from (TensorSpec(shape, dtype, dtypes.cast([number], dtype)) for shape in ((), (1,)))
    if types & {"list", "tuple"} and "int" in types and not editing.is_axis(name) and rank > 2:
        for length in (rank - 2, 2 * (rank - 2)):  # one for each spatial axis, or for each end of each
            yield from ([(first + i) % 2 + low for i in range(length)] for first, low in ((1, 0), (0, 1)))


def written_result(result: Array | None, documentation: Documentation) -> Iterator[Variation]:
    """`out=`, which a call may accept and then ignore."""
    if result is not None and "tensor" in documentation.types("out"):
        yield _variation("out", TensorSpec(result.shape, result.dtype.name))


def axis_pairs(case: Case) -> Iterator[Variation]:
    """Every order of two axes out of three, for a pair of parameters or for one that takes a list."""
    binding = bind(case)
    if binding.op is None or binding.misfit or binding.is_respelled or not case.tensors:
        return
    names = [name for name in binding.op.signature.parameters if editing.is_axis(name) and name != "dim"]
    missing = max(0, 3 - len(case.tensors[0].shape))
    deeper = {name: (3, 2, 4)[:missing] + x.shape for name, x in editing.tensors(case).items()}
    cubes = {name: (3,) * len(shape) for name, shape in deeper.items()}
    pairs = [*itertools.permutations(range(3), 2), (-1, 0), (-1, -3), (1, -1)]
    for pair, shapes in itertools.product(pairs if names else (), (deeper, cubes)):
        axes = dict(zip(names, pair, strict=False)) if len(names) > 1 else {names[0]: list(pair)}
        yield Variation("pairs of axes", [partial(_with_axes, axes, shapes)])
    for axis in range(-3, 3) if len(names) == 1 else ():
        yield Variation(f"{names[0]}={axis}", [partial(_with_axes, {names[0]: axis}, deeper)])


def _with_axes(axes: dict[str, Any], shapes: dict[str, editing.Shape], case: Case) -> Case:
    return redrawn(editing.with_arguments(with_shapes(case, shapes), axes))


def _guesses(name: str, now: Any, kinds: list[Any], op: Op, case: Case) -> list[Any]:
    if bool in kinds or isinstance(now, bool):
        return [False, True]
    for pattern, values in _BY_NAME.items():
        if re.search(pattern, name):
            return list(values)
    if editing.is_axis(name):
        return _axes(now, case)
    return _numbers(name, now, kinds) + (_tensors(case) if Tensor in kinds or name in op.recipes else [])


def _declared(op: Op, parameter: inspect.Parameter) -> tuple[list[Any], list[Any]]:
    """The types in an annotation, and the values of its `Literal`s."""
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    names = getattr(op.twin, "__globals__", {})
    try:
        hint = typing.get_type_hints(holder, names, {"Tensor": Tensor}, include_extras=True)["it"]
    except Exception:  # such as torch.Tensor in a user's twin, while torch is not imported
        return [], []
    members = _members(hint)
    return members, [x for m in members if typing.get_origin(m) is Literal for x in typing.get_args(m)]


def _members(hint: Any) -> list[Any]:
    """The alternatives of a union."""
    if hint == Tensor or typing.get_origin(hint) in (None, list, tuple, Literal):
        return [hint]
    return [member for part in typing.get_args(hint) for member in _members(part)]


def _axes(now: Any, case: Case) -> list[Any]:
    rank = len(case.tensors[0].shape) if case.tensors else 1
    if isinstance(now, list | tuple) and len(now) > 1:
        return [list(now[::-1]), [n - rank if type(n) is int and n >= 0 else n for n in now]]
    return [*range(min(rank, 3)), -1, *([[0, -1]] if rank > 1 else [])]


def _numbers(name: str, now: Any, kinds: list[Any]) -> list[Any]:
    if float in kinds or isinstance(now, float):  # float32 holds neither 0.1 nor 2.7, and float64 shows that
        return [0.1, 2.7, *([-1.3, 0.0] if _SIGNED.search(name) else [])]
    if isinstance(now, list | tuple) and now and all(type(n) is int for n in now):
        return [[n + 1 for n in now], list(now[::-1]), [1] * len(now)]
    if int in kinds or type(now) is int:
        return [1, 2, 3, *([now + 1] if type(now) is int else [])]
    return []


def _tensors(case: Case) -> list[Any]:
    """An optional tensor is likely to have the first input's shape, or to run along one of the axes."""
    floats = [x for x in case.tensors if x.dtype.startswith("float")]
    shapes = [*(x.shape for x in floats[:1]), *((n,) for x in floats[:2] for n in x.shape[:3])]
    return [TensorSpec(shape, floats[0].dtype) for shape in dict.fromkeys(shapes)]


def key_variations(case: Case) -> Iterator[Variation]:
    """For `x[key]`: every key of up to two items, and of three common ones, that numpy accepts."""
    if not case.api.endswith(("__getitem__", "__setitem__")) or len(case.args) < 2 or not case.tensors:
        return
    items, dtype = _COMMON_KEYS + _RARE_KEYS, case.tensors[0].dtype
    for key in (*zip(items), *itertools.product(items, repeat=2), *itertools.product(_COMMON_KEYS, repeat=3)):
        try:
            selected = np.empty(_INDEXED_SHAPE)[key].shape
        except IndexError:
            continue
        parts = tuple(TensorSpec.of(item) if isinstance(item, np.ndarray) else item for item in key)
        indexed = TensorSpec(_INDEXED_SHAPE, dtype), parts if len(parts) > 1 else parts[0]
        for shape in (selected, ()) if len(case.args) > 2 and len(key) < 3 else (selected,):
            args = (*indexed, TensorSpec(shape, dtype))[: len(case.args)]
            yield Variation("keys", [partial(replace, args=args)], Trust.LIKELY)
