"""Choose the plan that suits a case and its sides."""

from dataclasses import replace

from opdiff.cases.case import Case
from opdiff.checks.numeric import NumericPlan, TruthPlan
from opdiff.checks.plan import Plan, home
from opdiff.checks.replay import Replay
from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError
from opdiff.judge.trial import Arrays
from opdiff.sides import pool
from opdiff.sides.calls import Run
from opdiff.sides.named import resolve
from opdiff.sides.recorded import Recorded
from opdiff.sides.side import NUMERIC


def settled(case: Case, settings: Settings) -> Settings:
    return settings.for_case(case)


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


def numpy_plan(plan: Plan, inputs: Arrays, run: Run) -> Plan | None:
    """The plan to use instead, if the reference's `run` has no gradient because its function uses numpy."""
    settings = plan.settings
    if not plan.case.callables or type(plan) is not Plan or settings.order != 1:
        return None
    gradients = [run.array(where) for where in run.values if where.is_gradient]
    has_none = gradients and all(x is None for x in gradients)
    is_lacking = run.failure.kind == "raises" if run.failure else has_none
    if not is_lacking or settings.subject.framework not in ("paddle", settings.reference.framework):
        return None
    call = plan.calls_with(inputs)[1]
    answer = pool.answer(settings.reference, "watcher.uses_numpy", call, timeout=settings.timeout)
    return NumericPlan(plan.case, settings, "numpy") if answer is True else None
