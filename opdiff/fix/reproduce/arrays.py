"""Statements that give an array its exact values: written out, drawn again, or as a last resort, packed."""

import base64
import textwrap
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.ops.binding import Binding
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.inputs import Draw, anything
from opdiff.ops.op import Op
from opdiff.sides.calls import PERIOD
from opdiff.sides.spelling import arguments, literal

WRITTEN_OUT = 256
_PATCHES = 16
_WIDTH = 100

Guess = tuple[list[str], str]
"""Statements to run first, and an expression that may have an array's values."""


def carrier(array: Array) -> Array:
    """The same values in a dtype that plain numpy has."""
    return array.astype(np.float32) if dtypes.name_of(array.dtype) in dtypes.CARRIERS else array


def has_infinity(arrays: Iterable[Array]) -> bool:
    return any(np.isinf(carrier(x)).any() for x in arrays)


def number(value: Any) -> str:
    if value.dtype.kind == "c":
        return f"complex({number(value.real)}, {number(value.imag)})"
    return dtypes.number_text(value) if np.isfinite(value) else literal(value)


def written_out(name: str, array: Array) -> list[str]:
    array = carrier(array)
    dtype = literal(array.dtype.name)
    if not array.size:
        return [f"{name} = np.zeros({literal(array.shape)}, {dtype})"]

    def nested(part: Any) -> str:
        return f"[{', '.join(map(nested, part))}]" if part.ndim else number(part[()])

    if len(line := f"{name} = np.array({nested(array)}, {dtype})") <= _WIDTH:
        return [line]
    text = ", ".join(map(number, array.reshape(-1))) + ","
    reshape = f".reshape({literal(array.shape)})" if array.ndim > 1 else ""
    rows = textwrap.wrap(text, _WIDTH - 4, break_on_hyphens=False)
    return [f"{name} = np.array([", *(f"    {row}" for row in rows), f"], {dtype}){reshape}"]


def define(name: str, array: Array, guesses: Iterable[Guess], may_pack: bool) -> list[str]:
    """The shortest statements that give every bit."""
    if array.size <= 16:
        return written_out(name, array)
    if (start := _period(array)) is not None:
        return [*written_out(name, start), f"{name} = np.resize({name}, {literal(array.shape)})"]
    for guess in guesses if array.size > 32 else ():
        if lines := _corrected(name, array, *guess):
            return lines
    if array.size <= WRITTEN_OUT:
        return written_out(name, array)
    if not may_pack and array.nbytes > 8192:
        raise OpdiffError(f"the values of {name} are too long")
    array = carrier(array)
    text = base64.b85encode(zlib.compress(array.tobytes(), 1)).decode()
    rows = (f'    "{text[at : at + _WIDTH - 6]}"' for at in range(0, len(text), _WIDTH - 6))
    tail = f")), {literal(array.dtype.name)}).reshape({literal(array.shape)}).copy()"
    return [f"{name} = np.frombuffer(zlib.decompress(base64.b85decode(", *rows, tail]


def _bits(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(f"V{array.itemsize}")


def _period(array: Array) -> Array | None:
    """A short start that repeats to give the whole array."""
    bits = _bits(array)
    for n in np.flatnonzero(bits[1 : min(WRITTEN_OUT, bits.size // 2) + 1] == bits[0]) + 1:
        if (bits[n : n + 512] == bits[:-n][:512]).all() and bits[n:].tobytes() == bits[:-n].tobytes():
            return array.reshape(-1)[:n]
    return None


def _corrected(name: str, array: Array, before: list[str], code: str) -> list[str] | None:
    """A guess is good if a few assignments make it exact, as they do for planted edge values."""
    wanted, scope = carrier(array), dict[str, Any](np=np)
    lines = [*before, f"{name} = {code}.astype({literal(wanted.dtype.name)})"]
    if dtypes.name_of(array.dtype) == "bfloat16":
        lines += [
            f'bits = {name}.view("uint32")',
            f'{name} = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16 << 16).view("float32")  # bfloat16 values',
        ]
    with suppress(Exception), np.errstate(all="ignore"):  # a guess need not even run
        exec("\n".join(lines), scope)  # our own statements: a line's strings are in them only as literals
    if np.shape(scope.get(name, 0)) != array.shape:
        return None
    wrong = np.flatnonzero(_bits(scope[name]) != _bits(wanted))
    patches = (f"{name}.flat[{at}] = {number(wanted.flat[at])}" for at in wrong)
    return [*lines, *patches] if wrong.size <= min(_PATCHES, array.size // 8) else None


class _RecordingGenerator:
    """Stands in for a random generator, and keeps the code of each draw."""

    def __init__(self) -> None:
        self.rng: Any = None
        self.draws: list[str] = []

    def __getattr__(self, method: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            self.draws.append(f"rng.{method}({arguments(args, kwargs, lambda _: '?')})")
            return getattr(self.rng, method)(*args, **kwargs)

        return call


def drawn(binding: Binding, name: str, seed: int) -> Iterator[Guess]:
    """Guesses at an input from its recipe's first one or two draws, which numpy alone can repeat."""
    if not (tensor := binding.inputs.get(name)):
        return
    op = binding.op if binding.op and not binding.misfit else Op((), anything)
    recipe, recorder = op.recipes.get(tensor.parameter, anything), _RecordingGenerator()

    def recording(draw: Draw) -> Any:
        if draw.path == tensor.path:
            recorder.rng, draw = draw.rng, replace(draw, rng=recorder)  # type: ignore[arg-type]
        return recipe(draw)

    recorded = replace(op, recipes={**op.recipes, tensor.parameter: recording})
    draw_inputs(replace(binding, op=recorded, misfit=None), seed)
    for first in recorder.draws[:1]:
        start = [f"rng = np.random.default_rng({literal(recorder.rng.bit_generator.seed_seq.entropy)})"]
        joins = ("*", "+ 1j *") if "complex" in tensor.spec.dtype else ("*",)
        both = (f"({first} {join} {second})" for second in recorder.draws[1:2] for join in joins)
        yield from ((start, code) for code in (first, f"np.sort({first})", *both))


def seeded_upstream(where: str, array: Array, seed: int) -> Iterator[Guess]:
    """The recipe of `Upstream`, in numpy's terms."""
    draw = f"g = np.random.default_rng({seed, zlib.crc32(where.encode())}).uniform(-1, 1, {2 * PERIOD})"
    values = "g.view(complex)" if array.dtype.kind == "c" else "g[::2]"
    yield [draw, "g += np.copysign(0.5, g)"], f"np.resize({values}, {literal(array.shape)})"
