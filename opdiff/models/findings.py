"""What a model's check found. A layer's runs become a `Record`, to be shown and saved as an operator's are."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Sequence

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case, Pair
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.comparison.measure import distance
from opdiff.judge.findings import Cause, Difference, Right
from opdiff.judge.trial import Arrays
from opdiff.keys import OUT, Key
from opdiff.models.model import Models
from opdiff.recording.findings import Finding
from opdiff.recording.gaps import limit
from opdiff.sides.calls import Run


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
