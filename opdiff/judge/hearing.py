"""Go through the results of two runs, outputs first, and collect what differs."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from opdiff import dtypes
from opdiff.judge import structure
from opdiff.judge.audit import audit
from opdiff.judge.compare import is_identical
from opdiff.judge.diagnosis import account_for
from opdiff.judge.dispute import Dispute
from opdiff.judge.equivalence import canonical_trial
from opdiff.judge.failures import describe_failure
from opdiff.judge.findings import Agreement, Difference, Note
from opdiff.judge.focus import focus
from opdiff.judge.referee import overshadowed
from opdiff.judge.standard import Standard
from opdiff.judge.trial import Trial
from opdiff.judge.wording import describe
from opdiff.phrases import say
from opdiff.sides.calls import Absent, Failure


class Hearing:
    def __init__(self, trial: Trial, standard: Standard) -> None:
        self.whole, self.standard = trial, standard
        self.focus = focus(trial, standard)
        self.trial = self.focus.trial if self.focus else trial
        self.checked: list[str] = []
        self.differences: list[Difference] = []
        self.notes: list[Note] = []
        self.agreements: set[Agreement] = {"bit-identical"}

    def hear_all(self, values: bool) -> None:
        """Without `values`, only the outputs' shapes and dtypes are compared."""
        subject, reference = self.trial.runs
        if subject.outputs.keys() != reference.outputs.keys():
            self.differences.append(structure.other_outputs(self.trial))
        for where in subject.values if values else subject.outputs:
            if where in reference.values:
                self.hear(where, values)
        if self.focus:
            self.differences = [self.focus.widened(difference) for difference in self.differences]

    def hear(self, where: str, values: bool) -> None:
        trial = self.trial_for(where)
        a, b = (run.array(where) for run in trial.runs)
        if a is None and b is None:
            self.note(structure.no_gradient(trial, where))
            return
        if note := _lacks_kernel(trial, where):
            self.note(note)
            return
        self.checked.append(where)
        if a is None or b is None:
            self.differences.append(structure.one_gradient(trial, where, self.standard.diagnose))
        elif a.shape != b.shape:
            self.differences.append(structure.other_shape(trial, where, a, b))
        else:
            if a.dtype != b.dtype:
                difference, covers_values = structure.other_dtype(trial, where, a, b)
                self.differences.append(difference)
                values &= not covers_values
            if values:
                self.hear_values(Dispute(trial, where, (a, b)))

    def hear_values(self, dispute: Dispute) -> None:
        identical = is_identical(*self.in_full(dispute).results)
        if not identical:
            dispute = self.equivalent(dispute) or dispute
            ruling = self.standard.rule(dispute)
            self.agreements.add("tolerance" if self.standard.is_fixed else "rounding")
            self.note(ruling.note)
            if self.standard.audit and not ruling.note and dtypes.is_inexact(dispute.dtype):
                self.note(overshadowed(ruling.dispute))
            if ruling.faults.any():
                forward = [d for d in self.differences if d.where.startswith("out") and dispute.input_name]
                for difference in account_for(ruling, forward, self.standard):
                    self.record(ruling.dispute, difference)
        if self.standard.audit and dispute.trial is self.trial:
            self.note(
                audit(dispute, np.ones(dispute.shape, bool) if identical else np.asarray(~dispute.apart))
            )

    def note(self, note: Note | None) -> None:
        self.notes += [note] if note else []

    def record(self, dispute: Dispute, difference: Difference) -> None:
        caveats = []
        if dispute.trial is not self.trial:
            if (difference.cause, difference.right) == ("subgradient", "both"):
                return  # the sides picked different ones of some tied elements, and each gradient goes to its own
            caveats.append(
                say(
                    "These values come from an upstream gradient that doesn't depend on which valid output a side chose."
                )
            )
        if self.focus and not self.focus.complete:
            caveats.append(say("More elements differ than were examined, so the count is a lower bound."))
        words = describe(self.in_full(dispute), self.focus.widened(difference) if self.focus else difference)
        evidence = (*difference.evidence, *caveats)
        self.differences.append(
            replace(difference, summary=words.summary, rule=words.rule, evidence=evidence)
        )

    def in_full(self, dispute: Dispute) -> Dispute:
        """The dispute over every element, also when the experiments focus on a few."""
        return (self.focus and Dispute.over(self.whole, dispute.where)) or dispute

    # Results that are not unique

    @cached_property
    def canonical(self) -> Trial | None:
        equivalence = self.trial.facts.equivalence
        if not equivalence or self.standard.bitwise or any(d.cause == "shape" for d in self.differences):
            return None
        return canonical_trial(self.trial, equivalence)

    def equivalent(self, dispute: Dispute) -> Dispute | None:
        """The canonical form of an output that differs, if the sides agree on that."""
        if dispute.input_name or not self.trial.facts.equivalence or not dispute.apart.any():
            return None
        form = self.canonical and Dispute.over(self.canonical, dispute.where)
        if not form or self.standard.rule(form).faults.any():
            return None
        self.agreements.add("equivalent")
        return form

    def trial_for(self, where: str) -> Trial:
        """Gradients are judged in canonical form if the sides chose differently, or a phase is free."""
        equivalence = self.trial.facts.equivalence
        if not equivalence or not where.startswith("grad:"):
            return self.trial
        has_phase = equivalence.upstream and any(map(np.iscomplexobj, self.trial.runs[0].outputs.values()))
        return (self.canonical or self.trial) if has_phase or "equivalent" in self.agreements else self.trial


def _lacks_kernel(trial: Trial, where: str) -> Note | None:
    for name, run in zip(trial.names, trial.runs, strict=True):
        if isinstance(absent := run.values.get(where), Absent) and absent.kind == "no-kernel":
            return Note(
                where, "no-kernel", describe_failure(name, Failure("no-kernel", "backward", absent.message))
            )
    return None
