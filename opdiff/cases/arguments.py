"""The arguments of a call: those that Python has no literal for, a walk over them, and how a line spells them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array, framework_of, number_text, to_numpy
from opdiff.errors import OpdiffError

BUILTIN_TYPES = {"bool": "bool", "int64": "int", "float64": "float", "complex128": "complex"}
Store = Callable[[Array], str]
"""Puts values into a file, and gives its name."""


@dataclass(frozen=True, eq=False)
class TensorSpec:
    """A tensor argument. `values` is flat and repeats to fill the shape; without it, values are drawn."""

    shape: tuple[int, ...]
    dtype: str
    values: Array | None = None
    strides: tuple[int, ...] | None = None  # in elements; None is contiguous
    stop_gradient: bool = False

    @classmethod
    def of(cls, array: Array, strides: tuple[int, ...] | None = None) -> TensorSpec:
        values = array.reshape(-1) if array.size else None
        return cls(array.shape, dtypes.name_of(array.dtype), values, strides)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def storage_size(self) -> int:
        """The elements between the first and the last, gaps included."""
        if self.strides is None or not self.size:
            return self.size
        return 1 + sum((n - 1) * step for n, step in zip(self.shape, self.strides, strict=True))

    def _key(self) -> tuple[Any, ...]:
        values = self.values
        if values is not None and dtypes.is_inexact(self.dtype):
            parts = dtypes.widen(values).view(np.float64)
            values = np.where(np.isnan(parts), np.nan, parts)  # a line spells every NaN alike
        bits = None if values is None else values.tobytes()
        return self.shape, self.dtype, self.strides, self.stop_gradient, bits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


@dataclass(frozen=True)
class DType:
    """A dtype passed as an object. `form` is its spelling: Dtype, VarType, numpy or builtin."""

    name: str
    form: str = "Dtype"


@dataclass(frozen=True)
class Place:
    """The device of the recording. A side passes its own device instead."""

    name: str


@dataclass(frozen=True)
class Slot:
    """Stands for the input of this name."""

    name: str


Path = tuple[int, ...]
_PLAIN = (bool, int, float, complex, str, type(None), type(...), TensorSpec, DType, Place)


def walk(value: Any, visit: Callable[[Any, Path], Any], path: Path = ()) -> Any:
    """Rebuild nested lists, tuples and slices, with each leaf replaced by `visit(leaf, path)`."""
    if isinstance(value, list | tuple):
        items = [walk(item, visit, (*path, i)) for i, item in enumerate(value)]
        return items if isinstance(value, list) else tuple(items)
    if isinstance(value, slice):
        return slice(*walk((value.start, value.stop, value.step), visit, path))
    return visit(value, path)


def indexed(name: str, path: Path) -> str:
    """`x[1]`: the name of a tensor inside a list."""
    return name + "".join(f"[{i}]" for i in path)


def strides_of(value: Any) -> tuple[int, ...] | None:
    """In elements. None for a contiguous array, and for a layout that only numpy has, such as a reversed one."""
    if framework := framework_of(value):
        if 0 in value.shape or value.is_contiguous():
            return None
        return tuple(value.stride() if framework == "torch" else value.get_strides())
    if not isinstance(value, np.ndarray) or value.flags.c_contiguous:
        return None
    is_possible = all(step >= 0 and step % value.itemsize == 0 for step in value.strides)
    return tuple(step // value.itemsize for step in value.strides) if is_possible else None


def to_argument(value: Any) -> Any:
    """From the caller's own objects, without importing the framework they come from."""
    return walk(value, lambda leaf, _: _leaf(leaf))


def _leaf(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, np.ndarray) or (framework_of(value) and hasattr(value, "shape")):
        array = np.array(to_numpy(value), order="C")  # a copy, so that later edits don't change the case
        if dtypes.name_of(array.dtype) not in dtypes.NAMES:
            raise OpdiffError(f"arrays of {array.dtype} can't be checked; use {', '.join(dtypes.NAMES)}")
        return TensorSpec.of(array, strides_of(value))
    if framework_of(value):
        name = str(value).rpartition(".")[2]
    else:
        name = np.dtype(value).name if isinstance(value, type | np.dtype) else ""
    if name in dtypes.NAMES:
        return DType(name)
    raise OpdiffError(
        f"a {type(value).__name__} can't be an argument of a case; "
        "pass arrays, numbers, strings, dtypes, slices, or lists and tuples of them"
    )


def write(
    api: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    upstream: Sequence[complex] | None = None,
    most: int | None = None,
    store: Store | None = None,
) -> str:
    """The line, as PaddleAPITest records it. A tensor with more than `most` values has them stored, or left out."""
    parts = [spell(value, most, store) for value in args]
    parts += [f"{key}={spell(value, most, store)}" for key, value in kwargs.items()]
    line = f"{api}({''.join(f'{part}, ' for part in parts)})"
    return line + _numbers(" upstream", upstream, most, store)


def spell(value: Any, most: int | None = None, store: Store | None = None) -> str:
    match value:
        case TensorSpec():
            return _tensor(value, most, store)
        case list() | tuple():
            items = "".join(f"{spell(item, most, store)}," for item in value)
            return f"list[{items}]" if isinstance(value, list) else f"tuple({items})"
        case slice():
            return f"slice({','.join(spell(part, most, store) for part in (value.start, value.stop, value.step))})"
        case str():
            return '"' + "".join(map(_escaped, value)) + '"'
        case float() if math.isinf(value):
            return "math.inf" if value > 0 else "-math.inf"
        case complex():
            return f"complex({spell(value.real)},{spell(value.imag)})"
        case DType(name, "builtin"):
            return f"type({BUILTIN_TYPES[name]})"
        case DType(name, form):
            return f"type(numpy.{name})" if form == "numpy" else f"{form}({name})"
        case Place(name):
            return f"Place({name})"
    return repr(value)


def _tensor(tensor: TensorSpec, most: int | None, store: Store | None) -> str:
    text = f'Tensor({list(tensor.shape)},"{tensor.dtype}"'
    if tensor.strides is not None:
        text += f",is_contiguous=False,strides=[{','.join(map(str, tensor.strides))}]"
    if tensor.stop_gradient:
        text += ",stop_gradient=True"
    return text + _numbers(",values", tensor.values, most, store) + ")"


def _numbers(label: str, values: Any, most: int | None, store: Store | None) -> str:
    if values is not None and (most is None or len(values) <= most):
        return f"{label}=[{','.join(map(number_text, values))}]"
    return f'{label}=["{store(np.asarray(values))}"]' if store and values is not None else ""


def _escaped(character: str) -> str:
    if character in '"\\':
        return "\\" + character
    if character.isprintable():
        return character
    return f"\\u{ord(character):04x}" if ord(character) < 0x10000 else f"\\U{ord(character):08x}"
