"""What each side ran for a record, with a twin resolved into the torch calls that it makes."""

from __future__ import annotations

from dataclasses import replace

from opdiff.checks.planning import plan_for
from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.sides import pool
from opdiff.sides.calls import Call, Failure
from opdiff.sides.messages import Packed
from opdiff.sides.side import Side
from opdiff.sides.spelling import Trace


def plain_calls(record: Record, variables: dict[str, str]) -> list[Call | list[str]]:
    """Each side's call; for a twin, its statements in terms of `variables`. That needs the torch side."""
    if record.case is None or not any(run.values or run.failure for run in record.runs):
        raise OpdiffError(f"the call did not run, so there is nothing to reproduce: {record.summary}")
    plan = plan_for(record.case, record.settings)
    return [
        _traced(record, call, side, plan.settings.sides[side], variables) if call.route == "twin" else call
        for side, call in enumerate(plan.calls)
    ]


def _traced(record: Record, call: Call, index: int, side: Side, variables: dict[str, str]) -> list[str]:
    failure = record.runs[index].failure
    dry = failure is not None and failure.kind != "raises" and failure.phase != "backward"
    call = replace(call, inputs={name: Packed.of(x) for name, x in record.inputs.items()})
    request = Trace(call, variables, dry, verify=not dry and not record.is_random)
    (answer,) = pool.ask([(side, request)], record.settings.timeout)
    if isinstance(answer, Failure):
        raise OpdiffError(
            f"the twin can't be written as plain torch calls: {answer.signal or answer.message}"
        )
    return answer
