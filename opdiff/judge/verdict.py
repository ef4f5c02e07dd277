"""From two runs to a verdict."""

from __future__ import annotations

from dataclasses import dataclass

from opdiff.judge.compare import same_bits, unlike_bits
from opdiff.judge.dispute import Dispute
from opdiff.judge.failures import judge_failure
from opdiff.judge.findings import Difference, Judgement
from opdiff.judge.referee import referee
from opdiff.judge.trial import Trial
from opdiff.ops.facts import evaluate


@dataclass(frozen=True)
class Standard:
    """What counts as agreement. Without `rtol`, `atol` or `bitwise`, the referee decides."""

    rtol: float | None = None
    atol: float | None = None
    bitwise: bool = False
    audit: bool = False
    """Also referee the results that agree, and note the errors that both sides share."""
    diagnose: bool = True
    """Run the experiments that find a cause. Without them, differing values are `unexplained`."""


def judge(trial: Trial, standard: Standard) -> Judgement:
    if failed := judge_failure(trial):
        return failed
    result = Judgement("match", "", "bit-identical")
    random = trial.facts.random
    random = evaluate(random, trial.arguments(trial.inputs)) if callable(random) else random
    for where in dict.fromkeys([*trial.runs[0].values, *trial.runs[1].values]):
        a, b = (run.array(where) for run in trial.runs)
        if (a is None and b is None) or (random and where.startswith("grad")):
            continue
        result.checked.append(where)
        states = [run.values.get(where) for run in trial.runs]
        if a is None or b is None:
            kinds = [getattr(state, "kind", "") for state in states]
            if "no-kernel" in kinds:
                return Judgement("no-kernel", str(states))
            cause = (
                "shape" if where.startswith("out") else "raises" if "raises" in kinds else "missing-gradient"
            )
            result.differences.append(Difference(where, cause, "undecided", str(states[a is not None])))
            continue
        if a.shape != b.shape:
            result.differences.append(Difference(where, "shape", "undecided", f"{a.shape} vs {b.shape}"))
            continue
        if a.dtype != b.dtype:
            result.differences.append(Difference(where, "dtype", "undecided", f"{a.dtype} vs {b.dtype}"))
        if random or all(same_bits(x, y).all() for _, x, y in unlike_bits(a, b)):
            continue
        result.agreement = "rounding"
        ruling = referee(Dispute(trial, where, (a, b)))
        if count := int(ruling.faults.sum()):
            text = f"{count} of {a.size} differ: {a[ruling.faults][:3]} vs {b[ruling.faults][:3]}"
            result.differences.append(
                Difference(where, "unexplained", "undecided", text, count=count, mask=ruling.faults)
            )
    if result.differences:
        result.verdict, result.agreement, result.summary = "differs", None, result.differences[0].summary
    elif random:
        result.verdict, result.agreement = "random", None
    return result
