"""A model and its run as plain data, and the file that holds them (`docs/formats.md`). It needs no framework."""

from __future__ import annotations

import json
import math
import os
import zipfile
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.durable import replacing
from opdiff.errors import OpdiffError
from opdiff.recording.findings import LOSS
from opdiff.sides.calls import Build
from opdiff.version import __version__

STEP = f"{LOSS}.step"
"""The path of the call that runs the model and then its loss."""
RECURRENT = ("rnn", "lstm", "gru")
FORMAT = 1
_INDEX, _MARK = "trace.json", "opdiff-trace"
_UNSAVED = {"unsaved": True}


class DamagedTrace(OpdiffError):
    """It may be raised while a model runs, and is then not the model's fault."""


@dataclass(frozen=True, eq=False)
class Values:
    """An array that is read when it is needed. A tensor that is passed on unchanged keeps its `Values`."""

    shape: tuple[int, ...]
    dtype: str
    read: Callable[[], Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @classmethod
    def of(cls, array: Array) -> Values:
        return cls(array.shape, dtypes.name_of(array.dtype), lambda: array)


@dataclass(eq=False)
class Edge:
    """A tensor that enters or leaves a layer, and the gradient that came back to it there."""

    name: str
    values: Values
    tracked: bool
    gradient: Values | None = None
    given: Edge | None = field(default=None, metadata=_UNSAVED)
    """If the run was cut here: the values that went on in its place, and the gradient that went back."""

    @property
    def onward(self) -> Edge:
        """What the run went on with."""
        return self.given or self

    @property
    def is_mask(self) -> bool:
        return not self.tracked and ("mask" in self.name.lower() or self.values.dtype == "bool")


@dataclass(eq=False)
class LayerCall:
    """One call of a layer. Its "own code" is what it computes outside the calls in `inner`."""

    path: str
    inputs: list[Edge] = field(default_factory=list)
    outputs: list[Edge] = field(default_factory=list)
    inner: list[LayerCall] = field(default_factory=list)
    gradients: dict[str, Values] = field(default_factory=dict)
    """What its own code adds to the gradient of each weight."""
    updates: dict[str, Values] = field(default_factory=dict)
    """The buffers that it wrote to."""
    dropouts: list[int] = field(default_factory=list)
    """For each dropout in its own code, how many elements are dropped together."""
    dtypes: list[str] = field(default_factory=list)
    """The dtypes that its own code casts to."""
    is_random: bool = False
    arguments: Any = field(default=None, metadata=_UNSAVED)
    """`args` and `kwargs`. These and `result` hold an `Edge` for each tensor."""
    result: Any = field(default=None, metadata=_UNSAVED)

    def walk(self, prune: Container[LayerCall] = ()) -> Iterator[LayerCall]:
        """This call and those inside it, in the order in which they began. Those in `prune` are not entered."""
        yield self
        for call in self.inner:
            yield from [call] if call in prune else call.walk(prune)


@dataclass
class Setting:
    value: Any
    """In terms that hold in both frameworks."""
    attribute: str
    """The layer's own name for it. Empty if the framework has no choice."""
    written: Any
    """The attribute's value."""


@dataclass
class Layer:
    class_name: str
    kind: str = ""
    """A built-in layer's class, spelt alike in both frameworks. Empty for the user's own classes."""
    settings: dict[str, Setting] = field(default_factory=dict)
    source: str = ""
    constants: list[Any] = field(default_factory=list)
    """The numbers and words in its code."""


@dataclass(eq=False)
class Weight:
    """A parameter or a saved buffer."""

    name: str
    values: Values
    trained: bool
    is_buffer: bool
    layout: str
    """Of a matrix: "in-out" or "out-in". Empty if only the layer's code knows."""
    tie: str
    """The first name of the same tensor."""

    @cached_property
    def path(self) -> str:
        return self.name.rpartition(".")[0]


@dataclass(repr=False)
class Trace:
    """What `check_model` needs of an original: its layers, weights and inputs, and what crossed each layer's edge."""

    build: Build
    layers: dict[str, Layer]
    weights: dict[str, Weight]
    runs: dict[str, LayerCall] = field(default_factory=dict)
    """The outermost call, by dtype. A 16-bit model runs in float32 first."""
    inputs: Any = None
    """The model's `args` and `kwargs`, with an `Edge` for each array."""
    no_kernel: dict[str, str] = field(default_factory=dict)
    """Why it could not run in its own dtype."""
    autocasts: list[str] = field(default_factory=list)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one file that `opdiff.load` opens without any framework, and return its path."""
        path, members = Path(path).expanduser(), dict[Values, str]()
        index = json.dumps(_encoded(self, members))
        try:
            with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_MARK, json.dumps({"format": FORMAT, "opdiff": __version__}))
                archive.writestr(_INDEX, index)
                for values, member in members.items():
                    archive.writestr(member, values.read().tobytes())
        except OSError as error:
            raise OpdiffError(f"can't save to {path}: {error.strerror}") from None
        return path

    @property
    def top(self) -> LayerCall:
        return next(iter(self.runs.values()))

    def __repr__(self) -> str:
        model = f"{self.layers[''].class_name} in {self.build.framework} {self.build.version}"
        return f"<Trace of {model}: {len([*self.top.walk()])} calls of layers, in {' and '.join(self.runs)}>"


def total_gradients(calls: Iterable[LayerCall]) -> dict[str, Values]:
    """By the name of each weight's `tie`."""
    totals: dict[str, Values] = {}
    for name, share in (item for call in calls for item in call.gradients.items()):
        totals[name] = Values.of(totals[name].read() + share.read()) if name in totals else share
    return totals


def subpath(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def outer_paths(path: str) -> list[str]:
    """The path, and those of its containers up to the model's."""
    names = path.split(".") if path else []
    return [".".join(names[:depth]) for depth in range(len(names), -1, -1)]


_CLASSES = {kind.__name__: kind for kind in (Trace, Build, Layer, Setting, Weight, LayerCall, Edge)}


def _encoded(value: Any, members: dict[Values, str]) -> Any:
    """For JSON. Each array gets a name in `members`."""
    if isinstance(value, Values):
        member = members.setdefault(value, f"arrays/{len(members)}")
        return {"Values": {"member": member, "dtype": value.dtype, "shape": value.shape}}
    if isinstance(value, list | tuple):
        items = [_encoded(item, members) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": [_encoded(list(item), members) for item in value.items()]}
    if type(value) in _CLASSES.values():
        saved = [x.name for x in fields(value) if x.metadata != _UNSAVED]
        return {type(value).__name__: {name: _encoded(getattr(value, name), members) for name in saved}}
    if isinstance(value, int | float | str | np.generic | None):
        return value.item() if isinstance(value, np.generic) else value
    raise OpdiffError(f"a trace can't store a {type(value).__name__} as an input; pass arrays and plain data")


def is_trace(path: Path) -> bool:
    """The first member's name tells, even if the file was cut short."""
    with suppress(OSError), path.open("rb") as file:
        return _MARK.encode() in file.read(64)
    return False


def load_trace(path: Path) -> Trace:
    """No array is read yet."""

    @cache
    def values(member: str, dtype: str, *shape: int) -> Values:
        size = math.prod(shape) * dtypes.numpy_dtype(dtype).itemsize
        if dtype not in dtypes.NAMES or archive.getinfo(member).file_size != size:
            raise ValueError(f"{member} doesn't hold {dtype} of the shape {list(shape)}")
        return Values(shape, dtype, partial(read, member, dtype, shape))

    def read(member: str, dtype: str, shape: tuple[int, ...]) -> Array:
        with _reading(path):
            return np.frombuffer(bytearray(archive.read(member)), dtypes.numpy_dtype(dtype)).reshape(shape)

    def decoded(value: Any) -> Any:
        if not isinstance(value, dict):
            return [*map(decoded, value)] if isinstance(value, list) else value
        ((kind, content),) = value.items()
        if kind == "Values":
            return values(content["member"], content["dtype"], *content["shape"])
        if kind in ("tuple", "dict"):
            return (tuple if kind == "tuple" else dict)(decoded(content))
        return _CLASSES[kind](**{name: decoded(part) for name, part in dict(content).items()})

    with _reading(path):
        archive = zipfile.ZipFile(path)
        if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
            raise ValueError("it was compressed afterwards")
        if (version := json.loads(archive.read(_MARK))["format"]) != FORMAT:
            raise OpdiffError(f"{path} has format {version}, and opdiff reads format {FORMAT}; upgrade it")
        if not isinstance(trace := decoded(json.loads(archive.read(_INDEX))), Trace):
            raise ValueError("it holds something else")
    return trace


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, EOFError, OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise DamagedTrace(f"the trace {path} is damaged or incomplete; copy it again ({error})") from None
