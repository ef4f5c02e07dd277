"""Choose the plan that suits a case and its sides."""

from __future__ import annotations

import inspect
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from opdiff.cases.case import Case
from opdiff.checks.numeric import NumericPlan
from opdiff.checks.plan import Plan
from opdiff.checks.replay import Replay
from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError
from opdiff.ops.drawing import draw_inputs
from opdiff.sides import pool
from opdiff.sides.recorded import Recorded
from opdiff.sides.side import NUMERIC


def plan_for(case: Case, settings: Settings) -> Plan:
    subject, reference = settings.sides
    if subject.framework in NUMERIC or (reference.framework in NUMERIC and isinstance(subject, Recorded)):
        raise OpdiffError(f"{' and '.join(NUMERIC)} can only be the reference of a subject that runs here")
    if isinstance(subject, Recorded) or isinstance(reference, Recorded):
        return Replay(case, settings)
    if reference.framework in NUMERIC:
        return NumericPlan(case, settings, reference.framework)
    plan, functions = Plan(case, settings), case.callables and case.callables.functions
    if not functions or settings.order != 1:
        return plan
    if subject == reference and functions[0] == functions[1] and not settings.standard.is_fixed:
        return NumericPlan(case, settings, "forward")  # against itself, any gradient would match
    is_second = subject.framework in ("paddle", reference.framework)
    if is_second and _uses_numpy(functions[1]) and not _uses_autograd(plan):
        return NumericPlan(case, settings, "numpy")
    return plan


def _uses_numpy(function: Any, depth: int = 3) -> bool:
    """Whether it names numpy, or calls a function of the user's that does."""
    function = function.func if isinstance(function, partial) else function
    home = function.__name__ if inspect.ismodule(function) else str(getattr(function, "__module__", ""))
    if isinstance(function, np.ufunc) or home.startswith(("numpy", "scipy")):
        return True
    if not (depth and inspect.isfunction(function)) or home.startswith(("torch.", "paddle.")):
        return False
    names = function.__code__.co_names + function.__code__.co_freevars
    used = [function.__globals__.get(name) for name in names]
    with suppress(ValueError):  # a variable that has no value yet
        used += [cell.cell_contents for cell in function.__closure__ or ()]
    return not {"np", "numpy", "scipy"}.isdisjoint(names) or any(
        _uses_numpy(x, depth - 1) for x in used if callable(x) or inspect.ismodule(x)
    )


def _uses_autograd(plan: Plan) -> bool:
    """Whether the reference's function stays in its framework, whatever else it does with numpy."""
    call = plan.calls_with(draw_inputs(plan.binding, plan.settings.seed))[1]
    (run,) = pool.run([(plan.settings.reference, call)], plan.settings.timeout)
    if run.failure:
        return run.failure.kind != "raises" or not run.failure.message.startswith(
            ("TypeError", "AttributeError")
        )
    gradients = [run.array(where) for where in run.values if where.is_gradient]
    return not gradients or any(x is not None for x in gradients)
