"""What a worker is asked to do, and what comes of it."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.keys import Key
from opdiff.ops.drawing import strided
from opdiff.sides.messages import Packed
from opdiff.sides.side import public

PHASES = ("setup", "forward", "backward", "cleanup")
FILL_BYTES = (0x4B, 0xC7)  # bytes for new memory; in every floating type one is large and the other negative
PERIOD = 8191  # a prime, so that the seeded gradient repeats in step with no usual shape
MARK = "opdiff: "  # in a watched call's log, before each of our objects in JSON; other lines are Paddle's


class ByOutput(tuple[complex, ...]):
    """A case's upstream values for its first output, and each output's own. One that was not used gets zeros."""

    arrays: dict[Key, Array]


@dataclass(frozen=True)
class Upstream:
    """The gradient fed to backward. It is a recipe, because only forward reveals the outputs' shapes."""

    seed: int
    values: tuple[complex, ...] | None = None

    def at(self, output: str, shape: tuple[int, ...], dtype: str) -> Packed:
        if isinstance(self.values, ByOutput):
            return filled(self.values.arrays.get(Key(output), np.zeros(1)), shape, dtype)
        values = _seeded(self.seed, output) if self.values is None else np.array(self.values, np.complex128)
        return filled(values, shape, dtype)


@lru_cache(maxsize=64)
def _seeded(seed: int, output: str) -> Array:
    """Mixed signs and no two alike, since all ones would hide index bugs and zero softmax's gradient."""
    parts = np.random.default_rng((seed, zlib.crc32(output.encode()))).uniform(-1, 1, 2 * PERIOD)
    return (parts + np.copysign(0.5, parts)).view(np.complex128)


def thinned(values: Array) -> Array:
    """At most 256 elements from all over the array. The step is odd, and so follows no usual row length."""
    return np.reshape(values, -1)[:: np.size(values) // 257 + 1 | 1].copy()


def can_lay_out(values: Array, strides: tuple[int, ...]) -> bool:
    """Whether the strides suit this many axes, and only equal values would share a place."""
    fits = values.size > 0 and len(strides) == values.ndim > 0
    return fits and strided(values, strides)[1].tobytes() == values.tobytes()


def filled(values: Array, shape: Sequence[int], dtype: str) -> Packed:
    """The values, repeated to fill a shape. They are rounded here, so that both frameworks get the same bits."""
    size = math.prod(shape)
    bits = dtypes.cast(values.reshape(-1)[:size], "float32" if dtype == "bfloat16" else dtype)
    if dtype == "bfloat16":  # which a worker's numpy lacks
        bits = np.ascontiguousarray(bits).view(np.uint32)
        bits = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype(np.uint16)  # to nearest, ties to even
    if bits.size < size:
        bits = np.tile(bits, -(-size // bits.size))[:size] if bits.size else np.zeros(size, bits.dtype)
    return Packed(dtype, bits.reshape(shape))


@dataclass
class Call:
    """One forward and backward pass. `args` and `kwargs` hold a `Slot` for each of the `inputs`."""

    api: str
    route: Literal["api", "twin", "function"]
    """What is called: the framework's own API, the table's twin, or the user's callable."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    inputs: dict[str, Packed]
    differentiate: tuple[str, ...] = ()
    upstream: Upstream | dict[str, Packed] = field(default_factory=dict)
    function: bytes | None = None
    """A user's callable or twin, by cloudpickle."""
    listed: bool = True
    """Whether the table has the API. If not, the worker makes sure that it is an operator."""
    receiver: str | None = None
    """The input that an in-place operator overwrites."""
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)
    upstream_strides: tuple[int, ...] = ()
    """For each upstream gradient that can be laid out so."""
    sparse: dict[str, int] = field(default_factory=dict)
    wide: bool = False
    """Make float64 the default dtype, and leave autocast off."""
    memory: int | None = None
    fill_byte: int = FILL_BYTES[0]
    """The byte that memory holds when the call allocates it."""
    seed: int | None = None
    """For the framework's generator, if the operator may be random."""
    draws: int = 0
    """Run this often, and stack the `thinned` results."""
    directions: dict[str, Packed] | None = None
    """For second derivatives: what is fed back to the gradient of each input in `differentiate`."""
    numeric: str = ""
    """One of `NUMERIC`, to take finite differences in place of backward."""
    keep: tuple[int, ...] = ()
    """The results to keep, of a kernel that also returns its scratch space. One alone is not in a list."""
    module: str | None = None
    """What to import before the API is called, so that a custom operator exists."""
    path: tuple[str, ...] = ()
    """Where the caller finds modules, for a user's own code."""

    def is_copied(self, name: str) -> bool:
        """Whether the call gets a copy of this input, since it may overwrite it. A copy has no gaps or overlaps."""
        if name == self.receiver or self.route != "function":
            return name == self.receiver
        shape, strides = self.inputs[name].bits.shape, self.strides.get(name, ())
        axes = sorted((step, n) for step, n in zip(strides, shape, strict=False) if n > 1)
        return all(step == math.prod(n for _, n in axes[:i]) for i, (step, _) in enumerate(axes))

    def moved_axes(self, name: str) -> tuple[list[int], list[int]] | None:
        """If an input's axes lie in memory in another order than the usual one: that order, and the usual."""
        strides = self.strides.get(name, ())
        usual = list(range(len(strides)))
        order = sorted(usual, key=lambda axis: -strides[axis])
        return (order, usual) if order != usual else None

    def writable(self, tensor: Any, name: str = "") -> Any:
        """A copy to overwrite, which a leaf can't be. A plain clone would lose the order of its axes in memory."""
        if axes := self.moved_axes(name or self.receiver or ""):
            return tensor.moveaxis(*axes).clone().moveaxis(*axes[::-1])
        return tensor.clone()


@dataclass(frozen=True)
class Absent:
    """Why there is no array for a gradient.

    `none`: backward ran and left none. `refused`: the side declines to differentiate this input.
    `raises`: backward raised. `no-kernel`: backward has no kernel for the dtype or device.
    """

    kind: Literal["none", "refused", "raises", "no-kernel"]
    message: str = ""


FailureKind = Literal["raises", "no-kernel", "no-twin", "too-large", "crash", "timeout", "error"]


@dataclass(frozen=True)
class Failure:
    """Why a run has no results. `raises` is the framework's refusal; `error` is a fault of ours."""

    kind: FailureKind
    phase: str
    message: str
    signal: str | None = None


@dataclass
class Run:
    """One side's results by place: `out`, `out[1]`, `grad:x`."""

    values: dict[Key, Array | Absent] = field(default_factory=dict)
    failure: Failure | None = None
    upstream: dict[str, Array] | None = None
    """The gradient passed to backward, if that had to follow this side's own choice among valid outputs."""
    twin: Any = field(default=None, metadata={"unsaved": True})
    """If a twin ran: its `TwinActivity`, which says what it did besides calling torch's operator."""

    def __post_init__(self) -> None:
        self.values = {Key(where): value for where, value in self.values.items()}

    def get(self, where: str) -> Array | Absent | None:
        return self.values.get(Key(where))

    def array(self, where: str) -> Array | None:
        value = self.get(where)
        return value if isinstance(value, np.ndarray) else None

    @property
    def problems(self) -> set[str]:
        """The kinds of its failure and of its absent gradients."""
        return {x.kind for x in (self.failure, *self.values.values()) if isinstance(x, Failure | Absent)}

    @property
    def outputs(self) -> dict[Key, Array]:
        return {k: v for k, v in self.values.items() if k.is_output and isinstance(v, np.ndarray)}


@dataclass(frozen=True)
class Build:
    """What a side turned out to be."""

    name: str
    """As the user wrote it: `paddle@3.0.0`."""
    framework: str
    version: str
    device: str
    commit: str = ""
    python: str = ""
    hardware: str = ""
    mode: str = "eager"
    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    devices: tuple[str, ...] = ()
    tf32: bool = False
    patch: dict[str, Any] = field(default_factory=dict)
    """If a patch replaces some of its `apis`: those, and the patch's `digest` and `source`."""
    recorded: bool = False
    """Whether its results were given, and not computed here."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "flags", public(self.flags))
        object.__setattr__(self, "env", public(self.env))


@dataclass(eq=False)
class Step:
    """An operator's call inside a composite. The values of the tensors in `case` are `Packed`."""

    api: str
    file: str
    line: int
    case: Case | None = None
    upstream: Packed | None = None


@dataclass(frozen=True)
class Operator:
    """A call under the names of Paddle's older static graph."""

    type: str
    inputs: dict[str, str | list[str]]
    """The call's tensors in each input, in the kernel's order."""
    attrs: dict[str, Any]
    outputs: list[str]
    """In the order of the call's."""
