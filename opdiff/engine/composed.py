"""Tell the reader when a finding is against a composed twin, and not against an operator of torch."""

from __future__ import annotations

import pickle
from dataclasses import replace

from opdiff.engine.plan import Plan
from opdiff.judge.findings import Note
from opdiff.judge.trial import Arrays
from opdiff.keys import OUT
from opdiff.ops.composition import Steps
from opdiff.phrases import say
from opdiff.sides import pool


def is_composed(plan: Plan, inputs: Arrays, side: int) -> bool:
    """Whether this side computes the call with several torch operators. It costs one forward."""
    if plan.calls[side].route != "twin" or side in plan.recorded:
        return False
    call = plan.calls_with(inputs)[side]
    call = replace(call, function=pickle.dumps(Steps(call.api, call.function)), differentiate=())
    (run,) = pool.run([(plan.settings.sides[side], call)], plan.settings.timeout)
    return (steps := run.array(OUT)) is not None and bool(steps > 1)


def composition_notes(plan: Plan, inputs: Arrays) -> list[Note]:
    side = int(plan.calls[1].route == "twin")
    if not is_composed(plan, inputs, side):
        return []
    text = say(
        "What is shown for {side} is computed by the twin, which combines several torch operators for this call.",
        side=plan.names[side],
    )
    return [Note(OUT, "composed", text)]
