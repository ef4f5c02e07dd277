"""Give the verdict on two runs: go through their results, outputs first, and collect what differs."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import get_args

import numpy as np

from opdiff.comparison.measure import differing_bits, distance, is_identical
from opdiff.dtypes import Array
from opdiff.judge import failures
from opdiff.judge.audit import is_other_function, judge_population, shared_error, suspect_population
from opdiff.judge.conventions import canonical_trial
from opdiff.judge.diagnosis import Diagnosis, diagnose, last_bits
from opdiff.judge.draws import judge_draws
from opdiff.judge.findings import Agreement, Difference, Judgement, Note, Verdict
from opdiff.judge.pair import ResultPair, SuspectPair, narrow_down
from opdiff.judge.rounding import find_faults
from opdiff.judge.rules import RuleFinder, describe_extent, summarise
from opdiff.judge.sizes import spread
from opdiff.judge.standard import Standard, Tolerance, find_suspects
from opdiff.judge.thresholds import BIAS, ENOUGH, SAMPLE
from opdiff.judge.trial import Trial
from opdiff.keys import Key
from opdiff.sides.calls import Absent, Run
from opdiff.text.phrases import say

_AGREEMENTS = {
    "bit-identical": "The results are bit-identical.",
    "signed-zero": "The results are equal, but some zeros have the other sign.",
    "rounding": "The results differ by rounding only.",
    "equivalent": "The results are equivalent: they differ only in {reason}.",
    "tolerance": "The results agree within rtol={rtol} and atol={atol}.",
}


def judge(trial: Trial, standard: Standard) -> Judgement:
    # Experiments meet NaN and empty arrays on purpose.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            found = failures.judge_failure(trial, standard.diagnose) or ResultChecker(trial, standard).judge()
            return judge_draws(trial, found) if found.verdict == "random" else found
        finally:
            trial.memo.clear()  # it and its pairs form a cycle, which would keep large arrays alive


class ResultChecker:
    def __init__(self, trial: Trial, standard: Standard) -> None:
        self.trial, self.standard, self.is_random = trial, standard, trial.holds(trial.facts.random)
        self.checked: list[str] = []
        self.differences: list[Difference] = []
        self.notes: list[Note] = []
        self._shared: list[Difference] = []
        self.agreements: set[Agreement] = {"bit-identical"}
        self.runs: tuple[Run, Run] | None = None
        """The runs with their canonical gradients, if those were judged."""
        self._suspected: dict[tuple[int, Key], SuspectPair | None] = {}

    def judge(self) -> Judgement:
        """Of random results, only the outputs' shapes and dtypes are compared."""
        subject, reference = self.trial.runs
        if subject.outputs.keys() != reference.outputs.keys():
            self.differences.append(failures.other_outputs(self.trial))
        keys = [k for k in (subject.outputs if self.is_random else subject.values) if k in reference.values]
        if not self.is_random:  # all pairs are made before the first experiment, which then serves them all
            narrow_down(self.trial, [pair for key in keys if (pair := self._suspects(self.trial, key))])
        for key in keys:
            self._check(self._trial_for(key), key)
        differing = {difference.where for difference in self.differences}
        self.differences += [shared for shared in self._shared if shared.where not in differing]
        verdict, summary = self._no_match() or ("match", self._describe_match())
        agreement = self._agreement if verdict == "match" else None
        return Judgement(verdict, summary, agreement, self.checked, self.differences, self.notes, self.runs)

    def _no_match(self) -> tuple[Verdict, str] | None:
        if self.differences:
            return "differs", self.differences[0].summary
        uncompared = {note.kind: note for note in reversed(self.notes)}
        if note := uncompared.get("no-kernel"):
            return "no-kernel", note.summary
        if note := uncompared.get("ill-conditioned"):
            self.notes.remove(note)  # the summary says it all
            return "ill-conditioned", note.summary
        if not self.checked:
            return "no-twin", say("Neither side returns a tensor or a number, so nothing was compared.")
        if self.is_random:
            return "random", say("The values are random or uninitialised. Shapes and dtypes agree.")
        return None

    @property
    def _agreement(self) -> Agreement:
        return max(self.agreements, key=get_args(Agreement).index)

    def _describe_match(self) -> str:
        arrays = {key: x for key in self.checked if (x := self.trial.runs[0].array(key)) is not None}
        all_nan = [key for key, x in arrays.items() if x.size and np.isnan(x.flat[0]) and np.isnan(x).all()]
        vacuous = say("Both sides give only NaN, so no number was compared.")
        if all(key in all_nan or not x.size for key, x in arrays.items()):
            empty = say("The results are empty, so only shapes and dtypes were compared.")
            return vacuous if all_nan else empty
        self.notes += [Note(key, "only-nan", vacuous) for key in all_nan]
        text, reason = _AGREEMENTS[self._agreement], getattr(self.trial.facts.equivalence, "reason", None)
        return self.trial.say(text, reason=reason, rtol=self.standard.rtol or 0, atol=self.standard.atol or 0)

    def _check(self, trial: Trial, key: Key) -> None:
        a, b = (run.array(key) for run in trial.runs)
        if note := failures.uncompared(trial, key):
            self.notes.append(note)
        if note or a is b is None:
            return
        self.checked.append(key)
        if a is None or b is None:
            self.differences.append(failures.one_gradient(trial, key, self.standard.diagnose))
        elif a.shape != b.shape:
            self.differences.append(failures.other_shape(trial, key, a, b))
        elif a.dtype != b.dtype:
            self._check_across_dtypes(trial, key, a, b)
        elif not self.is_random:
            self.differences += self._value_differences(trial, key, a, b)

    def _check_across_dtypes(self, trial: Trial, key: Key, a: Array, b: Array) -> None:
        kind = failures.other_dtype(trial, key, a, b)
        is_all = kind.mask is not None and not (distance(a, b) > 0)[~kind.mask].any()
        found = list(self._value_differences(trial, key, a, b)) if not (self.is_random or is_all) else []
        if found and kind.mask is None:  # a choice of dtype is excused only while it costs no value
            is_to_blame = found[0].cause == "conversion" or np.iscomplexobj(a) != np.iscomplexobj(b)
            kind = replace(kind, right=found[0].right if is_to_blame else "undecided", evidence=())
        self.differences += [kind, *found]

    def _suspects(self, trial: Trial, key: Key) -> SuspectPair | None:
        """None if the result needs no closer look."""
        if (id(trial), key) not in self._suspected:
            (a, b), found = (run.array(key) for run in trial.runs), None
            if a is not None and b is not None and a.shape == b.shape and not is_identical(a, b):
                is_equal = not any(distance(x, y).any() for _, x, y in differing_bits(a, b))
                judged: Agreement = "signed-zero" if is_equal else "rounding"
                self.agreements.add("tolerance" if self.standard.is_fixed else judged)
                at, excesses = find_suspects(a, b, Tolerance.of(trial, key, a, b), self.standard)
                found = SuspectPair(trial, key, (a, b), at, excesses) if at.size else None
            self._suspected[id(trial), key] = found
        return self._suspected[id(trial), key]

    def _value_differences(self, trial: Trial, key: Key, a: Array, b: Array) -> Iterator[Difference]:
        if self.standard.audit and trial is self.trial:
            shared = shared_error(ResultPair(trial, key, (a, b), spread(a.size, SAMPLE)))
            self._shared += [shared] if shared else []
            self.notes += [Note(key, shared.cause, shared.summary)] if shared else []
        found = self._suspects(trial, key)
        sample = None if self.standard.is_fixed else suspect_population(trial, key, a, b)
        if not (found or sample) or (key.is_output and self._are_equivalent(key)):
            return
        each = list(self._differences_of(trial, found)) if found else []
        if sample and not each and is_other_function(sample):
            tolerance = replace(sample.tolerance, at_most=BIAS)
            pair = SuspectPair(trial, key, (a, b), *find_suspects(a, b, tolerance, self.standard))
            pair.tolerance = tolerance
            each = [d for d in self._differences_of(trial, pair) if d.cause != "precision-loss"]
        is_open = all(d.cause in ("unexplained", "precision-loss") and not d.follows for d in each)
        whole = judge_population(sample, each) if sample and is_open else None
        yield from [whole] if whole else each

    def _differences_of(self, trial: Trial, pair: SuspectPair) -> Iterator[Difference]:
        for found in self._diagnoses(pair):
            (mask, count), evidence, rule = pair.extent(found.rows), found.evidence, None
            if trial is not self.trial:
                if (found.cause, found.right) == ("subgradient", "both"):
                    continue  # the sides picked different ones of some tied elements, and each gradient goes to its own
                text = "These values come from an upstream gradient that doesn't depend on which valid output a side chose."
                evidence += (say(text),)
            is_scattered = found.cause == "precision-loss" and 2 * count < ENOUGH
            is_irregular = is_scattered or found.cause in ("rounding", "signed-zero", "unexplained")
            if count == np.count_nonzero(mask) and not is_irregular:
                rule = RuleFinder(trial, pair, mask).find()
            summary = summarise(pair, found.rows, describe_extent(mask, count, rule), found.follows)
            told = Difference(pair.key, found.cause, found.right, summary, evidence, follows=found.follows)
            true = found.known.whole(pair) if found.known else None
            yield replace(told, rule=rule.text if rule else None, count=count, mask=mask, truth=true)

    def _diagnoses(self, pair: ResultPair) -> Iterator[Diagnosis]:
        faults, note = find_faults(pair)
        faults = faults & pair.given
        self.notes += [note] if note and not self.standard.is_fixed else []
        forward = [d for d in self.differences if d.where.is_output and pair.key.is_gradient]
        if faults.any() and (origin := next((d for d in forward if d.cause == "shape"), None)):
            text = say("The outputs have different shapes, so the gradients can't be expected to agree.")
            yield Diagnosis(faults, "shape", "undecided", (text,), follows=origin.where)
        elif faults.any() and self.standard.diagnose:
            yield from diagnose(pair, faults, forward)
        elif faults.any():
            yield Diagnosis(faults, "unexplained")
        if self.standard.is_fixed:
            yield from last_bits(pair, pair.given & ~faults)

    # Results that are not unique

    @cached_property
    def _canonical(self) -> Trial | None:
        equivalence = self.trial.facts.equivalence
        if not equivalence or self.standard.bitwise or any(d.cause == "shape" for d in self.differences):
            return None
        return canonical_trial(self.trial, equivalence)

    def _are_equivalent(self, key: Key) -> bool:
        """Whether the sides agree on the canonical form of an output."""
        if not (form := self._canonical) or len({run.outputs[key].shape for run in form.runs}) > 1:
            return False
        found = self._suspects(form, key)
        if found and (self.standard.is_fixed or find_faults(found)[0].any()):
            return False
        self.agreements.add("equivalent")
        return True

    def _trial_for(self, key: Key) -> Trial:
        """Gradients are judged in canonical form if the sides chose differently, or a phase is free."""
        trial, equivalence = self.trial, self.trial.facts.equivalence
        if not equivalence or not key.is_gradient:
            return trial
        if any(isinstance(x := run.get(key), Absent) and x.kind == "none" for run in trial.runs):
            return trial  # no upstream gradient will change that
        has_phase = equivalence.upstream and any(map(np.iscomplexobj, trial.runs[0].outputs.values()))
        if not (has_phase or "equivalent" in self.agreements) or not (form := self._canonical):
            return trial
        runs = [replace(form.runs[i], values=form.runs[i].values | trial.runs[i].outputs) for i in (0, 1)]
        self.runs = runs[0], runs[1]
        return form
