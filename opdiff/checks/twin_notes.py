"""Say what the twin did, so that none of it is taken for the work of a torch operator."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from opdiff import dtypes
from opdiff.checks.plan import Plan
from opdiff.checks.record import side_names
from opdiff.judge.findings import Judgement, Note
from opdiff.keys import OUT
from opdiff.ops.composition import Origin, TwinActivity, is_about_twin
from opdiff.sides import pool
from opdiff.sides.calls import Run
from opdiff.text.phrases import each_text, renamed, say


def add_twin_notes(plan: Plan, judgement: Judgement, runs: tuple[Run, Run]) -> None:
    """Add notes on the twin, and name it in a finding about values that are its own."""
    twins = [side for side, call in enumerate(plan.calls) if call.route == "twin"]
    if not twins or (side := twins[-1]) in plan.recorded:
        return
    if judgement.verdict not in (("match", "differs", "random") if len(twins) == 1 else ("differs",)):
        return
    if not (activity := runs[side].twin):  # the run was compiled, or put together from others
        call = replace(plan.calls_with(plan.inputs)[side], differentiate=(), directions=None)
        (run,) = pool.run([(replace(plan.settings.sides[side], mode="eager"), call)], plan.settings.timeout)
        activity = run.twin or TwinActivity()
    notes = list(_twin_notes(activity, runs[side], judgement, plan.names[side]))
    if len(twins) == 1 and is_about_twin(map(vars, notes), map(vars, judgement.differences)):
        credited = partial(renamed, old=side_names(*plan.names)[side], new=say("the twin"))
        said = judgement.summary, judgement.notes, judgement.differences
        judgement.summary, judgement.notes, judgement.differences = each_text(said, credited)
    if judgement.agreement == "bit-identical" and any(note.kind == "converted" for note in notes):
        judgement.agreement = "converted"
        if not all(np.isnan(x).all() for x in map(runs[side].array, judgement.checked) if x is not None):
            judgement.summary = say("The values are equal, but only after the twin converts torch's result.")
    if activity.is_composed and not judgement.differences:
        judgement.summary = say(
            "{summary} The twin combines several torch operators for this call.", summary=judgement.summary
        )
    judgement.notes += notes


def _twin_notes(activity: TwinActivity, run: Run, judgement: Judgement, side: str) -> Iterator[Note]:
    if activity.is_composed and judgement.differences:
        text = say(
            "What is shown for {side} is computed by the twin, which combines several torch operators for this call.",
            side=side,
        )
        yield Note(OUT, "composed", text)
    if activity.reads_tensor and judgement.differences:
        text = say("The twin reads a tensor argument as numbers, and passes those to torch.")
        yield Note(OUT, "converted-argument", text)
    for where, origin in activity.conversions.items():
        if (result := run.array(where)) is not None:
            yield Note(where, "converted", _conversion(origin, result))


def _conversion(origin: Origin, result: dtypes.Array) -> str:
    before = f"{origin.dtype} {list(origin.shape)}"
    after = f"{dtypes.name_of(result.dtype)} {list(result.shape)}"
    text = say("torch's {operator} returns {before}.", operator=origin.operator, before=before)
    if origin.is_reordered:
        text = say("{text} The twin changes the order of its elements.", text=text)
    if origin.offset:
        text = say("{text} The twin adds {offset} to it.", text=text, offset=origin.offset)
    return text if before == after else say("{text} The twin converts it to {after}.", text=text, after=after)
