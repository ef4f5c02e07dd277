"""Check each call that a composite makes, with the inputs and the gradient that it gets there."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from opdiff.cases.case import Case
from opdiff.checks.examine import examine, plan_for
from opdiff.checks.record import Record
from opdiff.fix.source.python import options
from opdiff.judge.findings import SIDES
from opdiff.sides import pool
from opdiff.sides.calls import Step
from opdiff.text.phrases import say


class Blame(NamedTuple):
    reason: str
    steps: list[Step]
    marked: Step | None = None
    check: Record | None = None  # of the marked step, if it differs on its own


def blame(record: Record, side: int) -> Blame | None:
    """None if no step could be checked. A gradient is followed from the last step to the first."""
    build, case = (record.subject, record.reference)[side], record.case
    if not (case and any(x.where.kind in ("out", "grad") for x in record.differences[:1])):
        return None
    if build.framework != "paddle" or "._C_ops." in case.api or case.api in build.patch.get("apis", ()):
        return None
    steps, unchecked = _steps(record, case, side), []
    for step in steps[::-1] if record.differences[0].where.is_gradient else steps:
        check = examine(_with_values(step, step.case), record.settings) if step.case else None
        if check is None or check.verdict not in ("match", "differs", "random", "ill-conditioned"):
            unchecked.append(step.api)
        elif check.differences and check.differences[0].right != SIDES[side]:
            reason = say("The marked call of {api} differs on its own.", api=step.api)
            whole, part = record.differences[0], check.differences[0]
            check.differences[0] = replace(part, constant=whole.constant, mechanism_kind=whole.mechanism_kind)
            return Blame(reason, steps, step, check)
    if len(unchecked) == len(steps):
        return None
    reason = say(
        "Each operator that this Python calls matches on its own, so the difference is in the Python."
    )
    if names := ", ".join(dict.fromkeys(unchecked)):
        reason = say("{apis} could not be checked alone. The other calls here match.", apis=names)
    return _avoidable(record, case, side, steps, reason) or Blame(reason, steps)


def _steps(record: Record, case: Case, side: int) -> list[Step]:
    """Only the input whose gradient differs is differentiated, so that other gradients can't mislead."""
    call = plan_for(case, settings := record.settings).calls_with(record.inputs)[side]
    call.differentiate = tuple(x.where.input for x in record.differences[:1] if x.where.is_gradient)
    answer = pool.answer(settings.sides[side], "watcher.steps_of", call, timeout=settings.timeout)
    return answer if isinstance(answer, list) else []


def _with_values(step: Step, bare: Case) -> Case:
    case = bare.map(lambda x: replace(x, values=x.values.unpack().ravel()) if getattr(x, "size", 0) else x)
    return case.with_upstream(step.upstream.unpack()) if step.upstream and step.upstream.bits.size else case


def _avoidable(record: Record, case: Case, side: int, steps: list[Step], reason: str) -> Blame | None:
    """The only line that is skipped when another value of an option makes the call match."""
    for position, name, value in options(Path(steps[-1].file), steps[-1].line, case.api):
        args = tuple(value if i == position else x for i, x in enumerate(case.args))
        kwargs = case.kwargs if position < len(args) else case.kwargs | {name: value}
        other = examine(changed := replace(case, args=args, kwargs=kwargs), record.settings)
        ran = {step.line for step in _steps(other, changed, side)} if other.verdict == "match" else None
        if ran and len(skipped := {step.line: step for step in steps if step.line not in ran}) == 1:
            facts = {"reason": reason, "option": f"{name}={value!r}"}
            text = say("{reason} With {option}, the call skips the marked line, and matches.", **facts)
            return Blame(text, steps, skipped.popitem()[1])
    return None
