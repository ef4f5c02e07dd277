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
from opdiff.judge.pair import ResultPair, Suspects, narrow_down
from opdiff.judge.rounding import find_faults
from opdiff.judge.rules import RuleFinder, summarise
from opdiff.judge.sizes import spread
from opdiff.judge.standard import Standard
from opdiff.judge.thresholds import BIAS, ENOUGH, SAMPLE
from opdiff.judge.tolerance import Tolerance, find_suspects
from opdiff.judge.trial import Trial
from opdiff.keys import Key
from opdiff.sides.calls import Absent, Run
from opdiff.text.phrases import say

_UNCOMPARED: tuple[Verdict, ...] = ("no-kernel", "ill-conditioned")
"""Kinds of notes about a result that went uncompared, and so rule out a match."""


def judge(trial: Trial, standard: Standard) -> Judgement:
    # Experiments meet NaN and empty arrays on purpose.
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            found = failures.judge_failure(trial, standard.diagnose) or _judge_results(trial, standard)
            return judge_draws(trial, found) if found.verdict == "random" else found
        finally:
            trial.memo.clear()  # it and its pairs form a cycle, which would keep large arrays alive


def _judge_results(trial: Trial, standard: Standard) -> Judgement:
    is_random = trial.holds(trial.facts.random)
    found = ResultChecker(trial, standard)
    found.check_all(values=not is_random)

    def conclude(verdict: Verdict, summary: str, agreement: Agreement | None = None) -> Judgement:
        findings = found.checked, found.differences, found.notes, found.runs
        return Judgement(verdict, summary, agreement, *findings)

    if found.differences:
        return conclude("differs", found.differences[0].summary)
    for verdict in _UNCOMPARED:
        if note := next((note for note in found.notes if note.kind == verdict), None):
            if verdict == "ill-conditioned":  # the summary says it all
                found.notes.remove(note)
            return conclude(verdict, note.summary)
    if not found.checked:
        return conclude("no-twin", say("Neither side returns a tensor or a number, so nothing was compared."))
    if is_random:
        return conclude("random", say("The values are random or uninitialised. Shapes and dtypes agree."))
    agreement = max(found.agreements, key=get_args(Agreement).index)
    arrays = {key: x for key in found.checked if (x := trial.runs[0].array(key)) is not None}
    all_nan = [key for key, x in arrays.items() if x.size and np.isnan(x.flat[0]) and np.isnan(x).all()]
    vacuous = say("Both sides give only NaN, so no number was compared.")
    if all(key in all_nan or not x.size for key, x in arrays.items()):
        empty = say("The results are empty, so only shapes and dtypes were compared.")
        return conclude("match", vacuous if all_nan else empty, agreement)
    found.notes += [Note(key, "only-nan", vacuous) for key in all_nan]
    return conclude("match", _how_they_agree(agreement, trial, standard), agreement)


def _how_they_agree(agreement: Agreement, trial: Trial, standard: Standard) -> str:
    match agreement:
        case "equivalent" if equivalence := trial.facts.equivalence:
            return say("The results are equivalent: they differ only in {reason}.", reason=equivalence.reason)
        case "tolerance":
            limits = {"rtol": standard.rtol or 0, "atol": standard.atol or 0}
            return say("The results agree within rtol={rtol} and atol={atol}.", **limits)
        case "signed-zero":
            return say("The results are equal, but some zeros have the other sign.")
        case "bit-identical":
            return say("The results are bit-identical.")
    return say("The results differ by rounding only.")


class ResultChecker:
    def __init__(self, trial: Trial, standard: Standard) -> None:
        self.trial, self.standard = trial, standard
        self.checked: list[str] = []
        self.differences: list[Difference] = []
        self.notes: list[Note] = []
        self._shared: list[Difference] = []
        self.agreements: set[Agreement] = {"bit-identical"}
        self.runs: tuple[Run, Run] | None = None
        """The runs with their canonical gradients, if those were judged."""
        self._suspected: dict[tuple[int, Key], tuple[Suspects, ResultPair] | None] = {}

    def check_all(self, values: bool) -> None:
        """Without `values`, only the outputs' shapes and dtypes are compared."""
        subject, reference = self.trial.runs
        if subject.outputs.keys() != reference.outputs.keys():
            self.differences.append(failures.other_outputs(self.trial))
        keys = [key for key in (subject.values if values else subject.outputs) if key in reference.values]
        if values:  # all pairs are made before the first experiment, which then serves them all
            found = [self._suspects(self.trial, key) for key in keys]
            narrow_down(self.trial, [x[1] for x in found if x])
        for key in keys:
            self._check(self._trial_for(key), key, values)
        differing = {difference.where for difference in self.differences}
        self.differences += [shared for shared in self._shared if shared.where not in differing]

    def _check(self, trial: Trial, key: Key, values: bool) -> None:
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
            self._check_across_dtypes(trial, key, a, b, values)
        elif values:
            self.differences += self._value_differences(trial, key, a, b)

    def _check_across_dtypes(self, trial: Trial, key: Key, a: Array, b: Array, values: bool) -> None:
        kind = failures.other_dtype(trial, key, a, b)
        is_all = kind.mask is not None and not (distance(a, b) > 0)[~kind.mask].any()
        found = list(self._value_differences(trial, key, a, b)) if values and not is_all else []
        if found and kind.mask is None:  # a choice of dtype is excused only while it costs no value
            is_to_blame = found[0].cause == "conversion" or np.iscomplexobj(a) != np.iscomplexobj(b)
            kind = replace(kind, right=found[0].right if is_to_blame else "undecided", evidence=())
        self.differences += [kind, *found]

    def _suspects(self, trial: Trial, key: Key) -> tuple[Suspects, ResultPair] | None:
        """None if the result needs no closer look."""
        if (id(trial), key) not in self._suspected:
            (a, b), found = (run.array(key) for run in trial.runs), None
            if a is not None and b is not None and a.shape == b.shape and not is_identical(a, b):
                is_equal = not any(distance(x, y).any() for _, x, y in differing_bits(a, b))
                judged: Agreement = "signed-zero" if is_equal else "rounding"
                self.agreements.add("tolerance" if self.standard.is_fixed else judged)
                suspects = Suspects(*find_suspects(a, b, Tolerance.of(trial, key, a, b), self.standard))
                if suspects.positions.size:
                    found = suspects, ResultPair(trial, key, (a, b), suspects.sample)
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
        each = list(self._differences_of(trial, *found)) if found else []
        if sample and not each and is_other_function(sample):
            tolerance = replace(sample.tolerance, at_most=BIAS)
            suspects = Suspects(*find_suspects(a, b, tolerance, self.standard))
            pair = ResultPair(trial, key, (a, b), suspects.sample)
            pair.tolerance = tolerance
            each = [d for d in self._differences_of(trial, suspects, pair) if d.cause != "precision-loss"]
        is_open = all(d.cause in ("unexplained", "precision-loss") and not d.follows for d in each)
        whole = judge_population(sample, each) if sample and is_open else None
        yield from [whole] if whole else each

    def _differences_of(self, trial: Trial, suspects: Suspects, pair: ResultPair) -> Iterator[Difference]:
        is_canonical = trial is not self.trial
        for diagnosis in self._diagnoses(pair):
            if is_canonical and (diagnosis.cause, diagnosis.right) == ("subgradient", "both"):
                continue  # the sides picked different ones of some tied elements, and each gradient goes to its own
            extent, rule = suspects.extent(pair, diagnosis.rows), None
            is_scattered = diagnosis.cause == "precision-loss" and 2 * extent.count < ENOUGH
            is_irregular = is_scattered or diagnosis.cause in ("rounding", "signed-zero", "unexplained")
            if extent.is_exact and not is_irregular:
                rule = RuleFinder(trial, pair, extent.mask).find()
            neutral = say(
                "These values come from an upstream gradient that doesn't depend on which valid output a side chose."
            )
            yield Difference(
                *(pair.key, diagnosis.cause, diagnosis.right, summarise(pair, diagnosis, extent, rule)),
                evidence=(*diagnosis.evidence, *([neutral] if is_canonical else [])),
                rule=rule.text if rule else None,
                count=extent.count,
                follows=diagnosis.follows,
                mask=extent.mask,
                truth=diagnosis.known.whole(pair) if diagnosis.known else None,
            )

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
        if found and (self.standard.is_fixed or find_faults(found[1])[0].any()):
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
