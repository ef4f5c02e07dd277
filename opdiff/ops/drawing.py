"""Give every tensor of a call its values."""

import zlib
from collections import UserDict
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import Slot, TensorSpec, walk
from opdiff.dtypes import Array
from opdiff.ops.binding import Binding, undeclared_argument
from opdiff.ops.inputs import Draw, anything

GENERATOR = 1
"""What a seed means. Raise it with any change to the values that a released recipe draws."""


class Arguments(UserDict[str, Any]):
    """A call's arguments by name, with each tensor looked up only when it is asked for."""

    def __init__(self, named: dict[str, Any], tensor: Callable[[str], Any]) -> None:
        self.data, self.tensor = named, tensor

    def __getitem__(self, name: str) -> Any:
        return walk(self.data[name], lambda v, _: self.tensor(v.name) if isinstance(v, Slot) else v)


def draw_inputs(binding: Binding, seed: int) -> dict[str, Array]:
    """The values that the line gives, and for the rest, values from the seed and the table's recipes."""
    op = None if binding.misfit else binding.op
    drawn: dict[str, Array] = {}
    specs = Arguments(binding.named, lambda name: binding.inputs[name].spec)

    def values(name: str) -> Any:
        tensor = binding.inputs[name]
        spec = tensor.spec
        if not spec.size:
            return np.empty(spec.shape)
        if spec.values is not None:
            copies = -(-spec.size // spec.values.size)
            return spec.values if spec.values.size == spec.size else np.tile(spec.values, copies)[: spec.size]
        rng = np.random.default_rng((seed, zlib.crc32(f"{name}{spec.shape}".encode())))
        args = Arguments(binding.named, array)
        draw = Draw(rng, spec.shape, spec.dtype, args, specs, tensor.path, bool(op and op.facts.elementwise))
        try:
            return (op.recipes.get(tensor.parameter, anything) if op else anything)(draw)
        except (AttributeError, LookupError, TypeError, ValueError):
            if not (binding.is_lent or undeclared_argument(binding)):
                raise
            return anything(draw)  # the frameworks will say what is wrong with the call

    def array(name: str) -> Array:
        if name not in drawn:
            spec = binding.inputs[name].spec
            drawn[name] = dtypes.cast(values(name), spec.dtype).reshape(spec.shape)
            if spec.strides and spec.size:  # elements whose strides overlap share one value
                drawn[name] = strided(drawn[name], spec.strides)[1].copy()
        return drawn[name]

    try:
        with np.errstate(all="ignore"):  # a recipe may build on another input that holds inf
            return {name: array(name) for name in binding.inputs}
    finally:
        drawn.clear()  # the closures form a cycle, which would keep large arrays alive


def strided(array: Array, strides: tuple[int, ...]) -> tuple[Array, Array]:
    """Lay an array out with these strides. Returns the flat storage and the view into it."""
    storage = np.zeros(TensorSpec(array.shape, "", strides=strides).storage_size, array.dtype)
    view = np.ndarray(array.shape, array.dtype, storage, strides=[n * array.itemsize for n in strides])
    view[...] = array
    return storage, view
