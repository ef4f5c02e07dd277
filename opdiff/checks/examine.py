"""The whole path for one case; and for many small ones, in batches, which avoids most switching between processes."""

import math
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import Any

from opdiff import dtypes
from opdiff.cases import msprobe
from opdiff.cases.case import Case
from opdiff.checks.finding import shown_names
from opdiff.checks.numeric import NumericPlan, TruthPlan, numpy_plan
from opdiff.checks.plan import Plan
from opdiff.checks.record import Record
from opdiff.checks.replay import Replay, from_msprobe
from opdiff.checks.second_order import Runs, SecondOrder, add_second_order
from opdiff.checks.settings import Settings, home
from opdiff.checks.twin_notes import add_twin_notes
from opdiff.comparison.measure import is_identical
from opdiff.errors import BrokenSide, LineError, NoTwin, OpdiffError, SideError
from opdiff.judge.findings import Judgement, Note, Verdict
from opdiff.judge.sizes import is_near
from opdiff.judge.trial import Arrays, Rerun
from opdiff.judge.verdict import judge
from opdiff.mechanisms.search import with_mechanisms
from opdiff.ops.table import find
from opdiff.sides import pool
from opdiff.sides.calls import Build, Run
from opdiff.sides.named import resolve
from opdiff.sides.recorded import Recorded
from opdiff.sides.side import NUMERIC
from opdiff.text.phrases import say

_COPIES = 12  # of each input: itself, a result, a gradient and the upstream, in the caller and both workers
_MAX_ELEMENTS = 2**59 - 1  # numpy counts the bytes of complex128 in an int64, leaving out axes of 0
_BATCH = 32
_SMALL_BYTES = 1 << 23
_TIME_LIMIT = 2.0  # seconds for a whole batch


def examine(
    case: Case | str, settings: Settings, plan: Plan | None = None, runs: Runs | None = None
) -> Record:
    """Every outcome of the call is a verdict. Only a side that can't be used raises.

    A batch passes the `plan` that both sides have already run, and its `runs`.
    """
    if isinstance(case, str):
        return _examine_line(case, settings)
    builds: list[Build] = []
    try:
        settings = settings.for_case(case)
        if not plan and (reason := _too_large(case, settings.memory)):
            return _not_compared(case, settings, [], "too-large", reason)
        plan = plan or plan_for(case, settings)
        builds = plan.builds()
        judgement, runs = _decide(plan, runs)
        while revised := numpy_plan(plan, runs[1]) or (plan.revise(judgement) and plan):
            plan, builds = revised, revised.builds()
            judgement, runs = _decide(plan)
        if settings.order == 2:
            judgement = add_second_order(plan, judgement, runs, _decide)
        add_twin_notes(plan, judgement, runs)
    except Exception as error:
        return _not_compared(case, settings, builds, *_verdict_of(error))
    runs = judgement.runs = judgement.runs or runs
    plan.annotate(judgement, runs)
    subject, reference = plan.builds() if plan.recorded else builds  # a live side may have been renamed
    record = Record(plan.case, settings, subject, reference, **vars(judgement))
    record.inputs, record.twin = plan.inputs, plan.twin_source
    if plan.recorded:  # its upstream gradient doesn't come from the seed
        record.upstream = plan.upstream(runs)
    return record


def _examine_line(line: str, settings: Settings) -> Record:
    if dumped := msprobe.COMMENT.search(line):
        try:
            return examine(*from_msprobe(line[: dumped.start()], dumped["file"], dumped["name"], settings))
        except SideError:
            raise
        except (OpdiffError, OSError, ValueError) as error:
            text = say("This entry of the dump was not compared: {reason}", reason=str(error).split("\n")[0])
            return _not_compared(None, settings, [], "no-twin", text)
    settings = settings.for_line(line)
    try:
        case = Case.parse(line)
    except LineError as error:
        return _not_compared(None, settings, [], "invalid", str(error), unreadable=(error.line, error.column))
    return examine(case, settings)


def plan_for(case: Case, settings: Settings) -> Plan:
    subject, reference = settings.sides
    if isinstance(subject, Recorded) and reference.framework == "truth":
        stand_in = resolve(subject.framework or home(case))
        return Replay(case, replace(settings, reference=stand_in), is_ideal=True)
    if subject.framework in NUMERIC or (reference.framework in NUMERIC and isinstance(subject, Recorded)):
        raise OpdiffError(f"{', '.join(NUMERIC)} can only be references, and only truth that of a dump")
    if isinstance(subject, Recorded) or isinstance(reference, Recorded):
        return Replay(case, settings)
    if (kind := reference.framework) in NUMERIC:
        return (TruthPlan if kind == "truth" else NumericPlan)(case, settings, kind)
    return Plan(case, settings)


def _not_compared(
    case: Case | None, settings: Settings, builds: list[Build], verdict: Verdict, summary: str, **more: Any
) -> Record:
    subject, reference = builds or map(pool.known_build, settings.sides)
    if reference.framework in NUMERIC:
        reference = replace(subject, name=reference.name)
    return Record(case, settings, subject, reference, verdict, summary, **more)


def _verdict_of(error: Exception) -> tuple[Verdict, str]:
    """An error in the user's input is raised again."""
    match error:
        case NoTwin():
            return "no-twin", say("There is no twin for this call: {message}", message=error.args[0])
        case BrokenSide():
            return "error", error.args[0]
        case OpdiffError():
            raise error
        case MemoryError():
            return "too-large", say("The machine ran out of memory while comparing.")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = f"{type(error).__name__}: {error} ({frame.filename.rpartition('/')[2]}:{frame.lineno})"
    return "error", say("opdiff failed, which is not a framework's fault: {message}", message=message)


def _too_large(case: Case, limit: int) -> str | None:
    """Why the call can't be tried within `limit` bytes."""
    if (needed := estimate(case)) > limit:
        digits = 1 if limit >= 1e9 else 3
        return say(
            "The call needs about {needed} GB, and the limit is {limit} GB. Try it scaled down: --scale-down.",
            needed=f"{needed / 1e9:,.{digits}f}",
            limit=f"{limit / 1e9:,.{digits}f}",
        )
    if any(math.prod(filter(None, x.shape)) > _MAX_ELEMENTS for x in case.tensors):
        return say("A tensor is empty, but its other sizes multiply to more than numpy can index.")
    return None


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


def _decide(plan: Plan | SecondOrder, runs: Runs | None = None) -> tuple[Judgement, Runs]:
    """Judge the call. An earlier call can damage a worker, so a failure is confirmed in fresh ones."""
    settings, inputs = plan.settings, plan.inputs
    were_fresh = runs is None and pool.are_fresh(*settings.sides)
    runs = _with_changed_inputs(runs or plan.run(inputs), inputs)
    judgement = judge(plan.trial(inputs, runs), settings.standard)
    doubtful = judgement.verdict == "crash" or (judgement.verdict == "differs" and settings.confirm)
    if not doubtful or (were_fresh and judgement.verdict == "crash"):
        return judgement, runs
    if judgement.verdict == "differs":  # a worker that died is replaced anyway
        pool.refresh(*settings.sides)
    again = _with_changed_inputs(plan.run(inputs), inputs)
    pairs = zip(runs, again, strict=True)
    if all(_same(a, b) for a, b in pairs if judgement.verdict == "differs" or a.failure or b.failure):
        return judgement, runs
    judgement = judge(plan.trial(inputs, again), settings.standard)
    text = say(
        "A second run, in fresh workers, gave another result. A kernel may read or damage leftover memory."
    )
    judgement.notes.append(Note("out", "unstable", text))
    return judgement, again


def _with_changed_inputs(runs: Runs, inputs: Arrays) -> Runs:
    """An input that one side has changed is a result of the other side too."""
    for run, other in (runs, runs[::-1]):
        for where in other.values if not run.failure else ():
            if where.kind == "after":
                run.values.setdefault(where, inputs[where.input])
    return runs


def _same(first: Run, second: Run) -> bool:
    """Whether two runs of one side agree. Their last digits may depend on alignment."""

    def same(where: str) -> bool:
        if (a := first.array(where)) is None or (b := second.array(where)) is None:
            return a is second.array(where)
        return a.shape == b.shape and (is_identical(a, b) or is_near(a, b))

    if first.failure or second.failure:
        return bool(first.failure and second.failure and first.failure.kind == second.failure.kind)
    return first.values.keys() == second.values.keys() and all(map(same, first.values))


def examine_all(lines: Sequence[str], settings: Settings) -> Iterator[Record]:
    """The same records as `examine` gives. Lines that a batch can't finish are run one at a time."""
    sides = settings.sides
    can_batch = sides[0] != sides[1] and all(side.is_plain_cpu for side in sides)
    for start in range(0, len(lines), _BATCH):
        batch = lines[start : start + _BATCH]
        started = _run_together(batch, settings) if can_batch else {}
        for i, line in enumerate(batch):
            plan, runs = started.pop(i, (None, None))
            yield examine(plan.case if plan else line, settings, plan, runs)


def _looks_small(case: Case, memory: int) -> bool:
    """A list of integers may be the shape of the result."""
    lists = [x for x in (*case.args, *case.kwargs.values()) if isinstance(x, list | tuple)]
    sizes = [math.prod(abs(n) for n in x if isinstance(n, int)) for x in lists]
    return max(estimate(case), 8 * max(sizes, default=0)) <= min(_SMALL_BYTES, memory)


def _run_together(lines: Sequence[str], settings: Settings) -> dict[int, tuple[Plan, Runs]]:
    plans, calls = {}, []
    for i, line in enumerate(lines):
        with suppress(Exception):  # `examine` gets the same error, and gives it a verdict
            if "  # " not in line and _looks_small(case := Case.parse(line), settings.memory):
                plan = Plan(case, settings)
                calls.append(plan.calls_with(plan.inputs))
                plans[i] = plan
    if not plans:
        return {}
    batches = [(side, [pair[i] for pair in calls]) for i, side in enumerate(settings.sides)]
    runs = zip(plans, *pool.run_batches(batches, min(_TIME_LIMIT, settings.timeout)), strict=True)
    return {i: (plans[i], (a, b)) for i, a, b in runs if a and b}


def explained(record: Record) -> Record:
    """The same record, with a mechanism for each difference that has one.

    This costs many runs, so it is done only for a record that is shown.
    """
    if not (record.differences and (case := record.case) and record.settings.standard.diagnose):
        return record
    record = copy(record)
    with suppress(OpdiffError):  # the finding stands without one
        plan = plan_for(case, record.settings)
        trial = replace(plan.trial(record.inputs, record.runs), names=shown_names(record))
        first = [d for d in record.differences if d.where.kind != "grad2"]
        second = [d for d in record.differences if d.where.kind == "grad2"]
        is_fixed = plan.binding.is_respelled or (plan.recorded and plan.has_ideal_reference)
        vary = None if is_fixed else partial(_with_arguments, plan, record.settings)
        first = with_mechanisms(trial, first, vary)
        if second:
            stage = SecondOrder(plan, record.inputs, record.runs)
            trial = stage.trial(stage.inputs, stage.run(stage.inputs))
            second = with_mechanisms(replace(trial, names=shown_names(record)), second)
        record.differences = first + second
    return record


def _with_arguments(
    plan: Plan, settings: Settings, changed: Mapping[str, Any]
) -> Callable[[Rerun], list[Run]]:
    case, names = plan.case, list(plan.binding.named)
    args = tuple(changed.get(name, value) for name, value in zip(names, case.args, strict=False))
    kwargs = case.kwargs | {name: changed[name] for name in names[len(args) :] if name in changed}
    other = replace(case, args=args + case.args[len(args) :], kwargs=kwargs)
    try:
        return (Plan if plan.recorded else plan_for)(other, settings).execute
    except NoTwin:
        return lambda rerun: [Run() for _ in rerun.sides]
