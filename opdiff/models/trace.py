"""A model and its run as plain data. Nothing here knows a framework."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opdiff.models import storage
from opdiff.models.storage import LIVE, Values
from opdiff.recording.findings import LOSS
from opdiff.sides.calls import Build

STEP = f"{LOSS}.step"
"""The path of the call that runs the model and then its loss."""
RECURRENT = ("rnn", "lstm", "gru")


@dataclass(eq=False)
class Edge:
    """A tensor that enters or leaves a layer, and the gradient that came back to it there."""

    name: str
    values: Values
    tracked: bool
    gradient: Values | None = None
    given: Edge | None = field(default=None, metadata=LIVE)
    """If the run was cut here: the values that went on in its place, and the gradient that went back."""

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
    arguments: Any = field(default=None, metadata=LIVE)
    """`args` and `kwargs`. These and `result` hold an `Edge` for each tensor."""
    result: Any = field(default=None, metadata=LIVE)

    def walk(self, skip: Callable[[LayerCall], bool] = lambda call: False) -> Iterator[LayerCall]:
        """This call and those inside it, in the order in which they began."""
        yield self
        for call in self.inner:
            if not skip(call):
                yield from call.walk(skip)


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

    @property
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
        return storage.save(self, Path(path).expanduser())

    @property
    def top(self) -> LayerCall:
        return next(iter(self.runs.values()))

    def __repr__(self) -> str:
        model = f"{self.layers[''].class_name} in {self.build.framework} {self.build.version}"
        return f"<Trace of {model}: {len([*self.top.walk()])} calls of layers, in {' and '.join(self.runs)}>"


def load_trace(path: Path) -> Trace:
    return storage.load(path, (Trace, Build, Layer, Setting, Weight, LayerCall, Edge))


def total_gradients(calls: Iterable[LayerCall]) -> dict[str, Values]:
    """By the name of each weight's `tie`."""
    totals: dict[str, Values] = {}
    for name, share in (item for call in calls for item in call.gradients.items()):
        totals[name] = Values.of(totals[name].read() + share.read()) if name in totals else share
    return totals


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def outer_paths(path: str) -> list[str]:
    """The path, and those of its containers up to the model's."""
    names = path.split(".") if path else []
    return [".".join(names[:depth]) for depth in range(len(names), -1, -1)]
