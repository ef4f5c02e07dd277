"""Results that depend on more than the values of the inputs."""

from __future__ import annotations

from opdiff.judge import interventions as do
from opdiff.judge.findings import who_is_right
from opdiff.judge.observations import Evidence, Observations, Support
from opdiff.judge.sizes import is_near
from opdiff.text.phrases import say


def unset_memory(seen: Observations) -> Evidence:
    depends = [seen.changes(side, do.refill_memory) for side in (0, 1)]
    if not any(depends) or seen.nondeterministic_side is not None:
        return None
    evidence = say(
        "{side} reads or returns uninitialised memory: its result changes when new memory is filled with other bytes.",
        side=" / ".join(name for name, is_so in zip(seen.pair.trial.names, depends, strict=True) if is_so),
    )
    return Support(evidence, who_is_right([not is_so for is_so in depends], "neither"))


def layout(seen: Observations) -> Evidence:
    """If both sides change with the layout, the operator is meant to, and their agreement shows nothing."""
    if not seen.cures(do.make_contiguous) or (side := seen.unmoved_side(do.make_contiguous)) is None:
        return None
    trial = seen.pair.trial
    (again,) = trial.rerun(backward=False, sides=(side,), contiguous=True, wide=seen.in_float64)
    outputs = trial.runs[side].outputs
    if again.outputs.keys() != outputs.keys() or not all(
        is_near(x, again.outputs[k]) for k, x in outputs.items()
    ):
        return None  # a gradient that stays while its forward changes is the one at fault
    evidence = say(
        "With the same values in contiguous tensors, {side} agrees with the other side, whose result is the same for both layouts.",
        side=seen.pair.trial.names[1 - side],
    )
    return Support(evidence, who_is_right([side == 0, side == 1]))
