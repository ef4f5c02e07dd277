"""Choose the plan that suits a case and its sides."""

from __future__ import annotations

from opdiff.cases.case import Case
from opdiff.checks.numeric import NumericPlan
from opdiff.checks.plan import Plan
from opdiff.checks.replay import Replay
from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError
from opdiff.judge.trial import Arrays
from opdiff.sides import pool
from opdiff.sides.calls import Run
from opdiff.sides.recorded import Recorded
from opdiff.sides.side import NUMERIC
from opdiff.sides.watching import UsesNumpy


def plan_for(case: Case, settings: Settings) -> Plan:
    subject, reference = settings.sides
    if subject.framework in NUMERIC or (reference.framework in NUMERIC and isinstance(subject, Recorded)):
        raise OpdiffError(f"{' and '.join(NUMERIC)} can only be the reference of a subject that runs here")
    if isinstance(subject, Recorded) or isinstance(reference, Recorded):
        return Replay(case, settings)
    if reference.framework in NUMERIC:
        return NumericPlan(case, settings, reference.framework)
    functions = case.callables and case.callables.functions
    is_one_function = functions and subject == reference and functions[0] == functions[1]
    if is_one_function and settings.order == 1 and not settings.standard.is_fixed:
        return NumericPlan(case, settings, "forward")  # against itself, any gradient would match
    return Plan(case, settings)


def numpy_plan(plan: Plan, inputs: Arrays, run: Run) -> Plan | None:
    """The plan to use instead, if the reference's `run` has no gradient because its function uses numpy."""
    settings = plan.settings
    if not plan.case.callables or type(plan) is not Plan or settings.order != 1:
        return None
    gradients = [run.array(where) for where in run.values if where.is_gradient]
    has_none = (
        run.failure.kind == "raises" if run.failure else gradients and all(x is None for x in gradients)
    )
    if not has_none or settings.subject.framework not in ("paddle", settings.reference.framework):
        return None
    (answer,) = pool.ask([(settings.reference, UsesNumpy(plan.calls_with(inputs)[1]))], settings.timeout)
    return NumericPlan(plan.case, settings, "numpy") if answer is True else None
