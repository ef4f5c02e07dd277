"""What a model's check found. A layer's runs become a `Record`, to be shown and saved as an operator's are."""

from __future__ import annotations

import functools
import inspect
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case, Pair
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.comparison.measure import distance
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Cause, Difference, Right
from opdiff.judge.trial import Arrays
from opdiff.keys import OUT, Key
from opdiff.models.gaps import Gaps, limit
from opdiff.models.model import LOSS, Models
from opdiff.results.result import Result
from opdiff.sides.calls import Run
from opdiff.text.phrases import say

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

    @classmethod
    def at(cls, path: str, origin: Origin, record: Record, line: str | None = None) -> Finding:
        return cls._of(record, path=path, origin=origin, line=line)

    @property
    def layer(self) -> str:
        """The path in `named_sublayers()`; "" for the model's own code and the loss; or "optimizer"."""
        return "" if self.path.startswith(LOSS) else self.path

    @property
    def is_operator(self) -> bool:
        return not (self.case and self.case.callables)

    def to_dict(self) -> dict[str, Any]:
        place = {"layer": self.layer, "in_loss": self.path.startswith(LOSS), "origin": self.origin}
        return super().to_dict() | place | {"called_at": self.line}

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
            raise OpdiffError(
                "this finding is about a layer, which only check_model can run; call that again"
            )


class Point(NamedTuple):
    """The relative errors at one layer or call, forward and backward. None where there is nothing to compare."""

    label: str
    path: str
    own: tuple[float | None, float | None]
    rounding: tuple[float, float]
    accumulated: tuple[float | None, float | None] = (None, None)

    @classmethod
    def of(cls, label: str, path: str, gaps: Gaps, floor: float, is_blamed: bool) -> Point:
        """`floor` is the error that rounding explains. It explains a larger one that was not blamed too."""
        forward, backward = (
            max((gap.relative for where, gap in gaps.items() if where.is_gradient == back), default=None)
            for back in (False, True)
        )
        low, high = (max(floor or limit("float32"), 0 if is_blamed else x or 0) for x in (forward, backward))
        return cls(label, path, (forward, backward), (low, high))


@dataclass(frozen=True)
class Omission:
    """Something that went uncompared."""

    kind: str
    what: str
    reason: str


def place(path: str) -> str:
    if path.startswith(LOSS):
        return say("the loss")
    return path or say("the model's own code")


def sentences(*texts: str) -> str:
    return functools.reduce(lambda a, b: say("{a} {b}", a=a, b=b), filter(None, texts))


def listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    if len(names) == 1:
        return names[0]
    shown = ", ".join(names[:MOST])
    return say("{names} and {count} more", names=shown, count=len(names) - MOST) if names[MOST:] else shown


def record_of(
    models: Models,
    things: Sequence[object],
    differences: Sequence[Difference],
    inputs: Arrays,
    runs: tuple[Run, Run],
    seed: int,
    upstream: Arrays | None = None,
) -> Record:
    """`things` are the two layers or optimizers."""
    pair = Pair((_source(things[0]), _source(things[1])), tuple(inputs))
    case = Case(type(things[0]).__name__, tuple(map(TensorSpec.of, inputs.values())), callables=pair)
    settings = Settings(models[0].side, models[1].side, seed)
    checked = [str(where) for where in runs[0].values if all(run.array(where) is not None for run in runs)]
    builds = models[0].build, models[1].build
    record = Record(case, settings, *builds, "differs", differences[0].summary, checked=checked, runs=runs)
    record.differences, record.inputs, record.upstream = list(differences), inputs, upstream or {}
    return record


def difference(
    runs: tuple[Run, Run], where: Key, cause: Cause, summary: str, *evidence: str, right: Right = "undecided"
) -> Difference:
    """One whose cause is already known, with the elements that are clearly apart marked."""
    a, b = (run.array(where) for run in runs)
    if a is None or b is None or a.shape != b.shape:
        return Difference(where, cause, right, summary, evidence)
    apart, sizes = distance(a, b), np.nan_to_num(np.abs(dtypes.widen(b) * 1.0), posinf=0)
    mask = np.asarray(apart > limit(a.dtype) * sizes)
    mask = mask if mask.any() else np.asarray(apart > 0)
    return Difference(where, cause, right, summary, evidence, count=int(mask.sum()), mask=mask)


def noticed(
    models: Models, path: str, cause: Cause, summary: str, *evidence: str, runs: tuple[Run, Run] | None = None
) -> Finding:
    runs = runs or (Run(), Run())
    layer = models[0].layers[path]
    found = difference(runs, OUT, cause, summary, *evidence)
    return Finding.at(path, "port", record_of(models, [layer, layer], [found], {}, runs, 0))


def _source(thing: object) -> str:
    """The user's own `forward` or loss; for a built-in class, only its name."""
    code = vars(thing).get("function") or getattr(type(thing), "forward", None)
    try:
        if code is not None and not code.__module__.startswith(("paddle.", "torch.")):
            return textwrap.dedent(inspect.getsource(code))
    except (AttributeError, OSError, TypeError):
        pass
    return f"# {type(thing).__module__}.{type(thing).__name__}"
