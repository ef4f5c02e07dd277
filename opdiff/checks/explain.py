"""Add the mechanisms to a record. It costs many runs, so it is done only for a record that is shown."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from opdiff.checks.plan import Plan
from opdiff.checks.planning import plan_for
from opdiff.checks.record import Record
from opdiff.checks.second_order import SecondOrder
from opdiff.checks.settings import Settings
from opdiff.checks.view import shown_names
from opdiff.errors import NoTwin, OpdiffError
from opdiff.judge.trial import Rerun
from opdiff.mechanisms.search import with_mechanisms
from opdiff.sides.calls import Run


def explained(record: Record) -> Record:
    """The same record, with a mechanism for each difference that has one."""
    if not (record.differences and record.case and record.settings.standard.diagnose):
        return record
    record = copy(record)
    with suppress(OpdiffError):  # the finding stands without one
        plan = plan_for(record.case, record.settings)  # type: ignore[arg-type]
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
