"""The whole path for one case."""

from __future__ import annotations

import math
import traceback
import warnings
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.both_orders import add_second_order
from opdiff.checks.composed import credit_twin
from opdiff.checks.plan import Plan
from opdiff.checks.planning import plan_for
from opdiff.checks.record import Record
from opdiff.checks.second_order import SecondOrder
from opdiff.checks.settings import Settings
from opdiff.comparison.measure import is_identical
from opdiff.errors import BrokenSide, LineError, NoTwin, OpdiffError
from opdiff.judge.draws import judge_draws
from opdiff.judge.findings import Judgement, Note
from opdiff.judge.sizes import is_near
from opdiff.judge.trial import Arrays
from opdiff.judge.verdict import judge
from opdiff.ops.drawing import draw_inputs
from opdiff.ops.table import find
from opdiff.sides import pool
from opdiff.sides.calls import Build, Run
from opdiff.text.phrases import say

_COPIES = 12  # of each input: itself, a result, a gradient and the upstream, in the caller and both workers
_MOST_PLACES = 2**59 - 1  # numpy counts the bytes of complex128 in an int64, leaving out axes of 0


class Started(NamedTuple):
    """A case that both sides have already run."""

    plan: Plan
    inputs: Arrays
    runs: tuple[Run, Run]


def examine(case: Case | str | Started, settings: Settings) -> Record:
    """Whatever becomes of the call is a verdict. Only a side that can't be used raises."""

    builds: list[Build] = []

    def record(case: Case | None, judgement: Judgement, **data: Any) -> Record:
        subject, reference = builds or map(pool.known_build, settings.sides)
        found = {name: value for name, value in vars(judgement).items() if name != "runs"}
        return Record(case, settings, subject, reference, **found, **data)

    started = None
    if isinstance(case, Started):
        started, case = case, case.plan.case
    if isinstance(case, str):
        try:
            case = Case.parse(case)
        except LineError as error:
            return record(None, Judgement("invalid", str(error)), unreadable=(error.line, error.column))
    if (needed := estimate(case)) > settings.memory:
        return record(case, Judgement("too-large", _too_large(needed, settings.memory)))
    if any(math.prod(filter(None, x.shape)) > _MOST_PLACES for x in case.tensors):
        text = say("A tensor is empty, but its other sizes multiply to more than numpy can index.")
        return record(case, Judgement("too-large", text))
    try:
        plan = started.plan if started else plan_for(case, settings)
        builds += plan.builds()
        inputs = started.inputs if started else draw_inputs(plan.binding, settings.seed)
        judgement, runs = _decide(plan, inputs, started.runs if started else None)
        while plan.revise(judgement):
            judgement, runs = _decide(plan, inputs)
        if settings.order == 2:
            judgement = add_second_order(plan, inputs, judgement, runs, _decide)
        credit_twin(plan, inputs, judgement, runs)
    except NoTwin as reason:
        return record(
            case, Judgement("no-twin", say("There is no twin for this call: {message}", message=reason))
        )
    except BrokenSide as reason:
        return record(case, Judgement("error", reason.args[0]))
    except OpdiffError:
        raise
    except MemoryError:
        return record(case, Judgement("too-large", say("The machine ran out of memory while comparing.")))
    except Exception as error:
        return record(case, Judgement("error", _our_fault(error)))
    runs = judgement.runs or runs
    if plan.recorded:  # a live side may have got another name
        builds[:] = plan.builds()
    plan.annotate(judgement, runs)
    found = record(plan.case, judgement, inputs=inputs, runs=runs, twin=plan.twin_source)
    if plan.recorded:  # no seed gives what such a side was fed
        found.upstream = plan.upstream(runs)
    return found


def estimate(case: Case) -> int:
    """The bytes that a check needs, as far as the inputs tell. Workers enforce the limit on the rest."""
    sizes = [max(x.size, x.storage_size) * dtypes.numpy_dtype(x.dtype).itemsize for x in case.tensors]
    return _COPIES * (sum(sizes) + _broadcast_bytes(case))


def _broadcast_bytes(case: Case) -> int:
    """The least that an elementwise result takes, where it is larger than its operands."""
    counts = [x.size for x in case.tensors]
    if math.prod(counts) < 1 << 24 or not ((op := find(case.api)) and op.facts.elementwise):
        return 0
    axes = zip_longest(*(x.shape[::-1] for x in case.tensors), fillvalue=1)
    size = math.prod(map(max, axes))
    return size if size > sum(counts) else 0


def _decide(
    plan: Plan | SecondOrder, inputs: Arrays, runs: tuple[Run, Run] | None = None
) -> tuple[Judgement, tuple[Run, Run]]:
    """Judge the call. An earlier call can damage a worker, so bad news is confirmed in fresh ones."""
    settings = plan.settings
    were_fresh = runs is None and pool.are_fresh(*settings.sides)
    runs = with_changed_inputs(runs or plan.run(inputs), inputs)
    judgement = _judge(plan, inputs, runs)
    doubtful = judgement.verdict == "crash" or (judgement.verdict == "differs" and settings.confirm)
    if not doubtful or (were_fresh and judgement.verdict == "crash"):
        return judgement, runs
    if judgement.verdict == "differs":  # a worker that died is replaced anyway
        pool.refresh(*settings.sides)
    again = with_changed_inputs(plan.run(inputs), inputs)
    pairs = zip(runs, again, strict=True)
    if all(_same(a, b) for a, b in pairs if judgement.verdict == "differs" or a.failure or b.failure):
        return judgement, runs
    judgement = _judge(plan, inputs, again)
    text = say(
        "A second run, in fresh workers, gave another result. A kernel may read or damage leftover memory."
    )
    judgement.notes.append(Note("out", "unstable", text))
    return judgement, again


def with_changed_inputs(runs: tuple[Run, Run], inputs: Arrays) -> tuple[Run, Run]:
    """An input that one side has changed is a result of the other side too."""
    for run, other in (runs, runs[::-1]):
        for where in other.values if not run.failure else ():
            if where.kind == "after":
                run.values.setdefault(where, inputs[where.input])
    return runs


def _judge(plan: Plan | SecondOrder, inputs: Arrays, runs: tuple[Run, Run]) -> Judgement:
    with (
        np.errstate(all="ignore"),
        warnings.catch_warnings(),
    ):  # experiments meet NaN and empty arrays on purpose
        warnings.simplefilter("ignore")
        judgement = judge(trial := plan.trial(inputs, runs), plan.settings.standard)
        return judge_draws(trial, judgement) if judgement.verdict == "random" else judgement


def _same(first: Run, second: Run) -> bool:
    """Whether two runs of one side tell the same story. Their last digits may depend on alignment."""

    def same(where: str) -> bool:
        a, b = first.array(where), second.array(where)
        return (
            a is b if a is None or b is None else (a.shape == b.shape and is_identical(a, b)) or is_near(a, b)
        )

    if first.failure or second.failure:
        return bool(first.failure and second.failure and first.failure.kind == second.failure.kind)
    return first.values.keys() == second.values.keys() and all(map(same, first.values))


def _too_large(needed: int, limit: int) -> str:
    digits = 1 if limit >= 1e9 else 3
    return say(
        "The call needs about {needed} GB, and the limit is {limit} GB. Try it scaled down: --scale-down.",
        needed=f"{needed / 1e9:,.{digits}f}",
        limit=f"{limit / 1e9:,.{digits}f}",
    )


def _our_fault(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{frame.filename.rpartition('/')[2]}:{frame.lineno}"
    message = f"{type(error).__name__}: {error} ({place})"
    return say("opdiff failed, which is not a framework's fault: {message}", message=message)
