"""Write a call as a line, the way PaddleAPITest records it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opdiff.cases.arguments import BUILTIN_TYPES, DType, Place, TensorSpec
from opdiff.dtypes import Array, number_text

Store = Callable[[Array], str]
"""Puts values into a file, and gives its name."""


def write(
    api: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    upstream: Sequence[complex] | None = None,
    most: int | None = None,
    store: Store | None = None,
) -> str:
    """The line. A tensor with more than `most` values is written without them, unless they are stored."""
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
