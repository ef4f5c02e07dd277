"""The options that decide a sweep's results, in a form that can be sent to another machine."""

from __future__ import annotations

import pickle
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import cloudpickle

from opdiff.checks.settings import TIMEOUT, Settings
from opdiff.errors import OpdiffError
from opdiff.ops.drawing import GENERATOR
from opdiff.ops.op import Op
from opdiff.ops.table import entries, twin
from opdiff.sides.side import checksum
from opdiff.version import __version__

MEMORY = 4.0  # fixed, so that a result depends on neither the machine nor the number of workers


@dataclass(frozen=True)
class SweepSettings(Settings):
    scale_down: bool = False
    folders: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Options:
    """Sides are given by name, and each machine finds its own interpreter for them."""

    subject: str = "paddle"
    reference: str = "torch"
    seed: int = 0
    timeout: float = TIMEOUT
    memory: float = MEMORY
    """GB for one call."""
    standard: dict[str, Any] = field(default_factory=dict)
    """Fields of `Standard`."""
    scale_down: bool = False
    order: int = 1
    folders: tuple[Path, ...] = ()
    """Where lines find their stored values. Only the workers are given these."""

    def settings(self) -> SweepSettings:
        """Raises `OpdiffError` for options that make no sense."""
        if not (isinstance(self.memory, int | float) and 0 < self.memory < 1e6):
            raise OpdiffError(f"the memory limit must be a positive number of GB, not {self.memory!r}")
        settings = Settings.of(
            self.subject, self.reference, self.seed, timeout=self.timeout, order=self.order, **self.standard
        )
        if settings.reference.framework == "truth":  # which a side gets in place of itself
            settings = replace(settings, reference=settings.subject)
        own = SweepSettings(**vars(settings), scale_down=self.scale_down, folders=self.folders)
        return replace(own, memory=int(self.memory * 1e9), confirm=False)  # confirming is a stage of its own

    def signature(self) -> dict[str, Any]:
        """What two runs must share, besides their builds, for their results to belong together."""
        settings = self.settings()
        return {
            "seed": settings.seed,
            "timeout": self.timeout,
            "memory": self.memory,
            **asdict(settings.standard),
            "scale_down": self.scale_down,
            "order": settings.order,
            "twins": {name: zlib.crc32(op.source.encode()) for name, op in _users_twins().items()},
            "hidden values of flags and env": checksum(settings.sides),
            "generator": GENERATOR,
            "opdiff": __version__,
        }

    def pack(self) -> bytes:
        """For another process, with the twins that the user has registered in this one."""
        try:
            return cloudpickle.dumps((self, list(dict.fromkeys(_users_twins().values()))))
        except (pickle.PicklingError, TypeError, RuntimeError) as error:
            raise OpdiffError(f"your twins can't be sent to the sweep's workers: {error}") from None

    @staticmethod
    def unpack(packed: bytes) -> Options:
        """Registers the twins too."""
        try:
            options, ops = pickle.loads(packed)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            raise OpdiffError(f"your twins did not load in a worker: {reason}") from None
        for op in ops:
            twin(*op.names, example=op.example, sparse=op.sparse, **op.recipes, **vars(op.facts))(op.twin)
        return options


def _users_twins() -> dict[str, Op]:
    return {name: op for name, op in entries().items() if not op.is_builtin}
