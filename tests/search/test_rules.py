"""The rules by which searches keep, group and label findings. None of them needs a framework."""

from dataclasses import replace

import numpy as np
import pytest

from opdiff import Case
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.judge.findings import Difference
from opdiff.search.accuracy import _errors
from opdiff.search.history import labels
from opdiff.search.probe.distinct import key_of
from opdiff.search.probe.forms import Trust
from opdiff.search.probe.search import _is_valid
from opdiff.shrink.symptom import Symptom, input_class, signature, symptoms
from opdiff.sides.calls import Build, Failure, Run

pytestmark = pytest.mark.quick

WRONG = Difference("out", "forward-formula", "reference", "", count=1)


def record(*differences, dtype="float32", name="paddle", version="3.3.1"):
    case = Case.parse(f'paddle.abs(Tensor([2],"{dtype}"), )')
    builds = Build(name, "paddle", version, "cpu"), Build("torch", "torch", "2", "cpu")
    return Record(case, Settings.of(), *builds, "differs", "", differences=list(differences))


def test_shrinking_keeps_the_side_that_is_right():
    decided, undecided = Symptom("nan-fill", right="reference"), Symptom("nan-fill")
    assert undecided.is_kept_by(decided) and not decided.is_kept_by(undecided)
    assert not decided.is_kept_by(replace(decided, right="subject"))


def test_a_refused_guess_is_no_finding():
    refused = replace(record(), runs=(Run(failure=Failure("raises", "forward", "bad shape")), Run()))
    assert _is_valid(refused, Trust.LIKELY) and not _is_valid(refused, Trust.GUESS)


def test_builds_of_one_version_are_labelled_by_name():
    assert labels([record(name="old", version="3.0.0"), record(name="new")]) == ["3.0.0", "3.3.1"]
    assert labels([record(name="old"), record(name="new")]) == ["old", "new"]


def test_an_infinity_is_right_only_where_the_true_value_overflows():
    errors = _errors(np.float16([np.inf, np.inf, -np.inf]), np.array([1e6, 1, 1e6]), np.zeros(3))
    assert errors.tolist() == [0, np.inf, np.inf]


def test_integer_and_real_kernels_have_separate_faults():
    records = [record(WRONG, dtype=dtype) for dtype in ("float32", "float64", "int64")]
    single, double, integer = (key_of(symptoms(x)[0], x) for x in records)
    assert single == double != integer


def test_an_inherited_difference_does_not_change_the_signature():
    gradient = replace(WRONG, where="grad:x")
    inherited = record(WRONG, replace(gradient, follows="out"))
    assert signature(inherited) == signature(record(WRONG)) != signature(record(WRONG, gradient))


@pytest.mark.parametrize(
    ("values", "name"), [([0, 1e5], "ordinary"), ([np.nan], "special"), ([], "special"), ([1e-20], "extreme")]
)
def test_inputs_are_classed_by_their_most_unusual_value(values, name):
    assert input_class([np.ones(1), np.array(values)]) == name
