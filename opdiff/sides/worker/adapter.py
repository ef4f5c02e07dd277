"""What the runner needs from a framework."""

from __future__ import annotations

import importlib
import platform
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from opdiff.cases.arguments import DType, Place
from opdiff.sides.calls import Build, FailureKind
from opdiff.sides.side import Side
from opdiff.sides.wire import Packed

Tensor = Any


class Adapter(ABC):
    side: Side
    build: Build

    def describe(self, version: str, commit: str, devices: list[str], hardware: str) -> Build:
        side = self.side
        return Build(
            *(side.name, side.framework, version, side.device, commit, platform.python_version(), hardware),
            *(side.mode, dict(side.flags), dict(side.env), tuple(devices), side.tf32),
        )

    def resolve(self, api: str) -> Any:
        """The function of this name, or None if the build lacks it."""
        first, *rest = api.split(".")
        found: Any = importlib.import_module(first)
        for name in rest:
            if not hasattr(found, name) and hasattr(found, "__path__"):
                try:
                    importlib.import_module(f"{found.__name__}.{name}")
                except ModuleNotFoundError:
                    return None
            if (found := getattr(found, name, None)) is None:
                return None
        return found

    @abstractmethod
    def is_operator(self, api: str) -> bool:
        """Whether a name that the table lacks is safe to call with arguments from a line."""

    @abstractmethod
    def is_tensor(self, value: Any) -> bool: ...

    @abstractmethod
    def tensor(self, packed: Packed) -> Tensor:
        """A copy on the side's device."""

    @abstractmethod
    def packed(self, tensor: Tensor) -> Packed | None:
        """The values; None for a placeholder that holds no data."""

    @abstractmethod
    def constant(self, value: DType | Place) -> Any: ...

    @abstractmethod
    def track(self, tensor: Tensor) -> None:
        """Ask for this tensor's gradient."""

    @abstractmethod
    def is_tracked(self, tensor: Tensor) -> bool: ...

    @abstractmethod
    def backward(self, outputs: list[Tensor], gradients: list[Tensor]) -> None: ...

    @abstractmethod
    def sparse(self, tensor: Tensor, dense_axes: int) -> Tensor: ...

    @abstractmethod
    def dense(self, tensor: Tensor) -> Tensor: ...

    @abstractmethod
    def in_mode(self, function: Callable[[], Any], wide: bool) -> Any:
        """Call the function compiled, under autocast or eagerly, as the side says."""

    @abstractmethod
    def default_float64(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for the device, so that a fault is blamed on the call that caused it."""

    @abstractmethod
    def classify(self, error: Exception) -> FailureKind:
        """`no-kernel`, `too-large` or `raises`."""

    def raised_by_framework(self, function: Callable[[], Any]) -> bool:
        """Whether a twin that raises does so inside a call to the framework, not in its own code."""
        return True
