"""Everything that one check found, as plain data."""

from copy import copy
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.settings import Settings
from opdiff.comparison.compare import Comparison
from opdiff.dtypes import Array
from opdiff.judge.findings import Conclusion, Difference
from opdiff.ops.drawing import GENERATOR
from opdiff.sides.calls import Build, Run, Upstream

FORMAT = 1
_MAX_VALUES = 10_000  # values of one tensor


@dataclass(eq=False, repr=False)
class Setup:
    """What was checked, and on which builds."""

    case: Case | None
    """None if the line couldn't be read."""
    settings: Settings
    subject: Build
    reference: Build


@dataclass(eq=False, repr=False)
class Record(Conclusion, Setup):
    inputs: dict[str, Array] = field(default_factory=dict)
    runs: tuple[Run, Run] = field(default_factory=lambda: (Run(), Run()))
    twin: str | None = None
    """The source of the twin, if a side ran one."""
    unreadable: tuple[str, int] | None = None
    """For `invalid`: the line, and the column at which reading stopped."""
    generator: int = GENERATOR

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def order(self) -> int:
        return self.settings.order

    @property
    def is_random(self) -> bool:
        """Whether the sides' values can't be compared element by element, whatever else was found."""
        return self.verdict == "random" or any(note.kind == "random" for note in self.notes)

    @property
    def names(self) -> tuple[str, str]:
        return side_names(self.subject.name, self.reference.name)

    @cached_property
    def upstream(self) -> dict[str, Array]:
        """The gradient that backward was given for each floating output."""
        return upstream_of(self.case, self.seed, self.runs)

    @cached_property
    def directions(self) -> dict[str, Array]:
        """At order 2: the v that the second backward was given for each input's gradient."""
        return directions_of(self.seed, self.runs) if self.order == 2 else {}

    def compare(self, where: str) -> Comparison | None:
        """Measurements of one result, if both sides have it in the same shape."""
        a, b = (run.array(where) for run in self.runs)
        return None if a is None or b is None or a.shape != b.shape else Comparison(a, b, self.names, where)

    def to_dict(self) -> dict[str, Any]:
        """The finding as strict JSON. `docs/formats.md` describes it."""
        line = self.unreadable[0] if self.unreadable else None
        if (case := self.case) and not case.callables:  # a dump's large inputs stay in its file
            is_large = any(x.values is not None and x.values.size > _MAX_VALUES for x in case.tensors)
            is_dump = self.subject.recorded or self.reference.recorded
            line = case.brief(_MAX_VALUES) if is_large and is_dump else str(case)
        data = {
            "format": FORMAT,
            "case": line,
            "seed": self.seed,
            "generator": self.generator,
            "order": self.order,
            "subject": _build_dict(self.subject),
            "reference": _build_dict(self.reference),
            "verdict": self.verdict,
            "summary": str(self.summary),
            "agreement": self.agreement,
            "checked": list(self.checked),
            "differences": [_difference_dict(difference) for difference in self.differences],
            "notes": [{"where": n.where, "kind": n.kind, "summary": str(n.summary)} for n in self.notes],
        }
        if self.unreadable:
            data["column"] = self.unreadable[1]
        for side, run in zip(("subject", "reference"), self.runs, strict=True):
            if run.failure and run.failure.kind == self.verdict:
                data.setdefault("failure", {"side": side, **asdict(run.failure)})
        return data


def side_names(subject: str, reference: str) -> tuple[str, str]:
    return (subject, reference) if subject != reference else ("subject", "reference")


def upstream_of(case: Case | None, seed: int, runs: tuple[Run, Run]) -> dict[str, Array]:
    recipe = Upstream(seed, case.upstream if case else None)
    outputs = runs[1].outputs | runs[0].outputs
    floats = {where: y for where, y in outputs.items() if dtypes.is_inexact(y.dtype)}
    return {where: recipe.at(where, y.shape, dtypes.name_of(y.dtype)).unpack() for where, y in floats.items()}


def directions_of(seed: int, runs: tuple[Run, Run]) -> dict[str, Array]:
    """One for each input whose gradient both sides have. A side that failed is ignored."""
    alive = [run for run in runs if not run.failure]
    found = {}
    for where in (where for run in alive[:1] for where in run.values if where.kind == "grad"):
        gradients = [x for run in alive if (x := run.array(where)) is not None]
        if len(gradients) == len(alive) and len({x.shape for x in gradients}) == 1:
            shape, dtype = gradients[0].shape, dtypes.name_of(gradients[0].dtype)
            found[where.input] = Upstream(seed).at(where, shape, dtype).unpack()
    return found


def _build_dict(build: Build) -> dict[str, Any]:
    data = {key: getattr(build, key) for key in ("framework", "version", "device", "name")}
    data |= {key: copy(x) for key in ("commit", "flags", "env", "recorded") if (x := getattr(build, key))}
    if build.patch:
        data["patch"] = {key: build.patch[key] for key in ("apis", "digest")}
    if build.mode != "eager":
        data["mode"] = build.mode
    if build.device != "cpu":
        data["hardware"] = build.hardware
    if build.tf32 or (build.device != "cpu" and not build.recorded):  # not every dump says how it had TF32
        data["tf32"] = build.tf32
    return data


def _difference_dict(difference: Difference) -> dict[str, Any]:
    names = "where cause right summary mechanism mechanism_kind constant evidence rule count follows refused"
    data = {name: getattr(difference, name) for name in names.split()}
    texts = {name: str(value) for name, value in data.items() if isinstance(value, str)}
    return data | texts | {"evidence": [str(sentence) for sentence in difference.evidence]}
