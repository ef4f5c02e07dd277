"""A finding and its place in a model, as `record` and `check_model` report it."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.results.result import Result
from opdiff.text.phrases import say

LOSS = "<loss>"  # the path under which the loss counts as a layer
OPTIMIZER = "optimizer"
Origin = Literal["port", "framework"]
MOST = 12  # findings that are shown whole, and names in a sentence


class Finding(Result):
    """A Result, and its place in the model."""

    path: str
    origin: Origin
    """`framework` if an operator or an optimizer was shown to differ on equal arguments."""
    line: str | None
    """For an operator: the file and line that called it."""
    code: str = ""
    """The text of that line."""
    effect: float = 0.0
    """An estimate of the relative error that it causes in the model's results."""
    also_in: tuple[str, ...] = ()
    """Other layers with the same code and the same difference."""

    @classmethod
    def at(cls, path: str, origin: Origin, record: Record, line: str | None = None, **more: Any) -> Finding:
        return cls._of(record, path=path, origin=origin, line=line, **more)

    @property
    def layer(self) -> str:
        """The path in `named_sublayers()`; "" for the model's own code and the loss; or "optimizer"."""
        return "" if self.path.startswith(LOSS) else self.path

    @property
    def place(self) -> str:
        return self.line if self.line and not self.path else place(self.path)

    @property
    def is_operator(self) -> bool:
        return bool(self.line) or not (self.case and self.case.callables)

    def to_dict(self) -> dict[str, Any]:
        place = {"layer": self.layer, "in_loss": self.path.startswith(LOSS), "also_in": list(self.also_in)}
        call = {"origin": self.origin, "called_at": self.line, "api": self.case and self.case.api}
        return super().to_dict() | place | call

    def rerun(self, subject: Any = None, reference: Any = None) -> Result:
        self._require_operator()
        return super().rerun(subject, reference)

    def shrink(self, budget: float = 30.0) -> Result:
        self._require_operator()
        return super().shrink(budget)

    @property
    def _forward(self) -> Any:
        self._require_operator()
        return super()._forward

    def _require_operator(self) -> None:
        if not self.is_operator:
            raise OpdiffError("this finding is about a layer, which only check_model can run; call it again")


class Point(NamedTuple):
    """The relative errors at one layer or call, forward and backward. None where there is nothing to compare."""

    label: str
    path: str
    own: tuple[float | None, float | None]
    rounding: tuple[float, float]
    accumulated: tuple[float | None, float | None] = (None, None)


class Omission(NamedTuple):
    """Something that went uncompared."""

    kind: str
    what: str
    reason: str


def place(path: str) -> str:
    return say("the loss") if path.startswith(LOSS) else path or say("the model's own code")


def sentences(*texts: str) -> str:
    return functools.reduce(lambda a, b: say("{a} {b}", a=a, b=b), filter(None, texts))


def listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    shown = names[0] if len(names) == 1 else ", ".join(names[:MOST])  # one alone keeps its translation
    return say("{names} and {count} more", names=shown, count=len(names) - MOST) if names[MOST:] else shown
