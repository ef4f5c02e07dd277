"""From two runs to a verdict."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import get_args

import numpy as np

from opdiff.dtypes import Array
from opdiff.judge import noise, structure
from opdiff.judge.audit import audit
from opdiff.judge.compare import coarser, distance, is_identical
from opdiff.judge.diagnosis import diagnose
from opdiff.judge.dispute import Dispute
from opdiff.judge.equivalence import canonical_trial
from opdiff.judge.failures import describe_failure, judge_failure
from opdiff.judge.findings import Agreement, Cause, Difference, Judgement, Note, Right
from opdiff.judge.focus import focus
from opdiff.judge.referee import Ruling, referee
from opdiff.judge.standard import Standard as Standard
from opdiff.judge.trial import Trial
from opdiff.judge.wording import by_convention, describe
from opdiff.ops.facts import evaluate
from opdiff.phrases import say
from opdiff.sides.calls import Absent, Failure


def judge(trial: Trial, standard: Standard) -> Judgement:
    result = judge_failure(trial) or _Hearing(trial, standard).judgement()
    result.differences = [by_convention(trial, difference) for difference in result.differences]
    return result


class _Hearing:
    """Goes through the results, outputs first, and collects what it finds."""

    def __init__(self, trial: Trial, standard: Standard) -> None:
        self.whole, self.standard = trial, standard
        self.focus = focus(trial, self.suspect)
        self.trial = self.focus.trial if self.focus else trial
        self.checked: list[str] = []
        self.differences: list[Difference] = []
        self.notes: list[Note] = []
        self.agreements: set[Agreement] = {"bit-identical"}
        self.lacks_kernel: str | None = None

    def judgement(self) -> Judgement:
        trial = self.trial
        random = trial.facts.random
        random = evaluate(random, trial.arguments(trial.inputs)) if callable(random) else random
        if trial.runs[0].outputs.keys() != trial.runs[1].outputs.keys():
            self.differences.append(structure.other_outputs(trial))
        for where in trial.runs[0].values:
            if where in trial.runs[1].values and not (random and where.startswith("grad:")):
                self.hear(where, compare_values=not random)

        found = (
            self.checked,
            [self.focus.widened(d) for d in self.differences] if self.focus else self.differences,
            self.notes,
        )
        if self.differences:
            return Judgement("differs", found[1][0].summary, None, *found)
        if self.lacks_kernel:
            return Judgement("no-kernel", self.lacks_kernel, None, *found)
        if random:
            return Judgement(
                "random", say("The values are random or left unset. Shapes and dtypes agree."), None, *found
            )
        agreement = max(self.agreements, key=get_args(Agreement).index)
        return Judgement("match", self.match_summary(agreement), agreement, *found)

    def hear(self, where: str, compare_values: bool) -> None:
        trial = self.trial_for(where)
        a, b = (run.array(where) for run in trial.runs)
        if a is None or b is None:
            return self.hear_absent(trial, where, both=a is None and b is None)
        self.checked.append(where)
        if a.shape != b.shape:
            return self.differences.append(structure.other_shape(trial, where, a, b))
        if a.dtype != b.dtype:
            difference, covers_values = structure.other_dtype(trial, where, a, b)
            self.differences.append(difference)
            compare_values &= not covers_values
        if compare_values:
            self.hear_values(Dispute(trial, where, (a, b)))

    def hear_absent(self, trial: Trial, where: str, both: bool) -> None:
        if both:
            self.notes += filter(None, [structure.no_gradient(trial, where)])
            return
        for name, run in zip(trial.names, trial.runs, strict=True):
            if isinstance(absent := run.values[where], Absent) and absent.kind == "no-kernel":
                self.lacks_kernel = describe_failure(name, Failure("no-kernel", "backward", absent.message))
                return self.notes.append(Note(where, "no-kernel", self.lacks_kernel))
        self.checked.append(where)
        self.differences.append(structure.one_gradient(trial, where, self.standard.diagnose))

    def hear_values(self, dispute: Dispute) -> None:
        where, faults = dispute.where, None
        if not is_identical(*(self.whole_dispute(where) if self.focus else dispute).results):
            dispute = self.in_canonical_form(dispute)
            ruling = self.rule(dispute)
            self.agreements.add("tolerance" if self.standard.is_fixed else "rounding")
            self.notes += filter(None, [ruling.note])
            if (faults := ruling.faults).any():
                self.explain(ruling)
        if self.standard.audit and dispute.trial is self.trial:
            agreed = np.ones(dispute.shape, bool) if faults is None else ~dispute.apart
            self.notes += filter(None, [audit(dispute, np.asarray(agreed))])

    def rule(self, dispute: Dispute) -> Ruling:
        if not self.standard.is_fixed:
            return referee(dispute)
        return Ruling(dispute, self.standard.fails(*dispute.results))

    def explain(self, ruling: Ruling) -> None:
        dispute, faults, found = ruling.dispute, ruling.faults, []
        forward = [d for d in self.differences if d.where.startswith("out")] if dispute.input_name else []
        if self.standard.is_fixed:  # the referee still says which of the misses are mere rounding
            second = referee(dispute)
            dispute, rounding, faults = second.dispute, faults & ~second.faults, faults & second.faults
            if rounding.any():
                evidence = say(
                    "These elements miss the standard that was asked for, but differ by rounding only."
                )
                found.append(_plain(dispute, rounding, "rounding", "both", evidence))
        if origin := next(
            (d for d in forward if d.cause == "shape"), None
        ):  # each side was fed another gradient
            evidence = say("The outputs have different shapes, so the gradients can't be expected to agree.")
            found = [
                replace(_plain(dispute, ruling.faults, "shape", "undecided", evidence), follows=origin.where)
            ]
        elif faults.any() and self.standard.diagnose:
            found = [*diagnose(dispute, faults, forward), *found]
        elif faults.any():
            found.insert(0, _plain(dispute, faults, "unexplained", "undecided"))
        for difference in found:
            if not self.is_consequence_of_choice(dispute, difference):
                self.differences.append(self.worded(dispute, difference))

    # Results that are not unique

    @cached_property
    def canonical(self) -> Trial | None:
        equivalence = self.trial.facts.equivalence
        usable = (
            equivalence
            and not self.standard.bitwise
            and not any(d.cause == "shape" for d in self.differences)
        )
        return canonical_trial(self.trial, equivalence) if usable and equivalence else None

    def trial_for(self, where: str) -> Trial:
        """Gradients are judged in canonical form if the sides chose differently, or a phase is free."""
        equivalence = self.trial.facts.equivalence
        if not equivalence or not where.startswith("grad:"):
            return self.trial
        has_phase = equivalence.upstream and any(map(np.iscomplexobj, self.trial.runs[0].outputs.values()))
        return (self.canonical or self.trial) if has_phase or "equivalent" in self.agreements else self.trial

    def in_canonical_form(self, dispute: Dispute) -> Dispute:
        """An output that differs is swapped for its canonical form, if that agrees."""
        if (
            dispute.input_name
            or not self.trial.facts.equivalence
            or not dispute.apart.any()
            or not self.canonical
        ):
            return dispute
        a, b = (run.array(dispute.where) for run in self.canonical.runs)
        if a is None or b is None or a.shape != b.shape:
            return dispute
        canonical = Dispute(self.canonical, dispute.where, (a, b))
        if self.rule(canonical).faults.any():
            return dispute
        self.agreements.add("equivalent")
        return canonical

    def is_consequence_of_choice(self, dispute: Dispute, difference: Difference) -> bool:
        """The sides picked different ones of several tied elements, and each sends the gradient to its own."""
        return dispute.trial is not self.trial and (difference.cause, difference.right) == (
            "subgradient",
            "both",
        )

    # Wording

    def worded(self, dispute: Dispute, difference: Difference) -> Difference:
        evidence = difference.evidence
        if dispute.trial is not self.trial:
            evidence += (
                say(
                    "These values come from an upstream gradient that doesn't depend on which valid output a side chose."
                ),
            )
        if self.focus and not self.focus.complete:
            evidence += (say("More elements differ than were examined, so the count is a lower bound."),)
        difference = replace(difference, evidence=evidence)
        if self.focus:
            whole = describe(self.whole_dispute(dispute.where), self.focus.widened(difference))
            return replace(difference, summary=whole.summary, rule=whole.rule)
        return describe(dispute, difference)

    def match_summary(self, agreement: Agreement) -> str:
        equivalence = self.trial.facts.equivalence
        if agreement == "equivalent" and equivalence:
            return say("The results are equivalent: they differ only in {reason}.", reason=equivalence.reason)
        if agreement == "tolerance":
            return say(
                "The results agree within rtol={rtol} and atol={atol}.",
                rtol=self.standard.rtol or 0,
                atol=self.standard.atol or 0,
            )
        return (
            say("The results are bit-identical.")
            if agreement == "bit-identical"
            else say("The results differ by rounding only.")
        )

    def whole_dispute(self, where: str) -> Dispute:
        a, b = (run.array(where) for run in self.whole.runs)
        assert a is not None and b is not None
        return Dispute(self.whole, where, (a, b))

    def suspect(self, where: str, a: Array, b: Array) -> Array:
        if self.standard.is_fixed:
            return self.standard.fails(a, b)
        dtype = coarser(a, b)
        floor = noise.floor(self.whole, noise.magnitude(a, b), dtype)
        return distance(a, b) > noise.limit(self.whole, where, dtype) * floor


def _plain(dispute: Dispute, mask: Array, cause: Cause, right: Right, *evidence: str) -> Difference:
    return Difference(dispute.where, cause, right, "", evidence, count=int(mask.sum()), mask=np.asarray(mask))
