"""The judge on numpy alone. A side is a forward and a backward in whichever dtype it is given."""

import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opdiff import dtypes
from opdiff.judge import causes
from opdiff.judge.standard import Standard
from opdiff.judge.trial import Trial
from opdiff.judge.verdict import judge
from opdiff.ops.facts import Convention, Facts
from opdiff.sides.calls import Run

quick = settings(max_examples=24, deadline=None, derandomize=True, database=None)


def judged(subject, reference, x, facts=None, **fields):
    def run(side, x, g):
        forward, backward = (subject, reference)[side]
        with np.errstate(all="ignore"):
            out = np.asarray(forward(x), x.dtype)
            if g is None:
                return Run({"out": out})
            return Run({"out": out, "grad:x": np.asarray(backward(x, g["out"].astype(x.dtype)), x.dtype)})

    def execute(rerun):
        values = dtypes.cast(rerun.inputs["x"], rerun.dtype(x.dtype.name))
        return [run(side, values, rerun.upstream) for side in rerun.sides]

    shape = run(1, x, None).array("out").shape
    fed = {"out": np.random.default_rng(1).uniform(0.5, 1.5, shape).astype(x.dtype)}
    runs = run(0, x, fed), run(1, x, fed)
    trial = Trial(("a", "b"), {"x": x}, runs, facts or Facts(), execute, dict, lambda: fed, **fields)
    return judge(trial, Standard())


def findings(judgement):
    return [(d.where, d.cause, d.right) for d in judgement.differences if not d.follows]


def narrow(x):
    return x.dtype != np.float64


def cosine(x, g):
    return g * np.cos(x)


def variance(ddof):
    return lambda x: x.var(ddof=ddof), lambda x, g: g * 2 * (x - x.mean()) / (x.size - ddof)


def tail_zeroed(y):
    return np.where(np.arange(y.size) < y.size * 3 // 4, y, 0)


SINE = np.sin, cosine
LOG1P = np.log1p, lambda x, g: g / (1 + x)
MAXIMUM = np.max, lambda x, g: g * (x == x.max()) / (x == x.max()).sum()

# A faulty side, the honest one, the inputs from values in [0.5, 1.5], and what must be found.
FAULTS = {
    "flipped": ((lambda x: -np.sin(x) if narrow(x) else np.sin(x), cosine), SINE, lambda u: u, "out", "dtype-kernel"),
    "zeroed tail": ((lambda x: tail_zeroed(np.sin(x)) if narrow(x) else np.sin(x), cosine), SINE, lambda u: u, "out", "dtype-kernel"),
    "tripled": ((np.sin, lambda x, g: cosine(x, g) * (3 if narrow(x) else 1)), SINE, lambda u: u, "grad:x", "dtype-kernel"),
    "wrong gradient": ((np.sin, lambda x, g: g * np.sin(x + 1)), SINE, lambda u: u, "grad:x", "gradient-formula"),
    "cancellation": ((lambda x: np.log(1 + x), LOG1P[1]), LOG1P, lambda u: 1e-6 * u, "out", "precision-loss"),
    "cancellation in float64 too": ((lambda x: np.log(1 + x), LOG1P[1]), LOG1P, lambda u: 1e-25 * u, "out", "precision-loss"),
    "overflow": ((lambda x: np.sqrt(x * x), lambda x, g: g), (np.abs, lambda x, g: g), lambda u: 1e25 * u, "out", "inf-propagation"),
    "underflow": ((lambda x: np.sqrt(x * x), lambda x, g: g), (np.abs, lambda x, g: g), lambda u: 1e-25 * u, "out", "precision-loss"),
    "threshold": ((lambda x: np.where(x < np.finfo(x.dtype).eps, 0, x), lambda x, g: g), (np.abs, lambda x, g: g), lambda u: 1e-9 * u, "out", "hidden-constant"),
    "dropped NaN": ((lambda x: np.nan_to_num(np.sin(x)), cosine), SINE, lambda u: np.where(u == u.max(), np.nan, u), "out", "nan-propagation"),
    "tie counted twice": ((np.max, lambda x, g: g * (x == x.max())), MAXIMUM, lambda u: np.where(np.arange(u.size) < 2, 2, u), "grad:x", "subgradient"),
    "biased": (variance(0), variance(1), lambda u: u, "out", "forward-formula"),
}  # fmt: skip
sizes, seeds, names = st.sampled_from([4, 30, 900, 5000]), st.integers(0, 99), st.sampled_from(sorted(FAULTS))


def planted(name, size, seed):
    faulty, honest, inputs, *expected = FAULTS[name]
    x = inputs(np.random.default_rng(seed).uniform(0.5, 1.5, size)).astype("float32")
    return faulty, honest, x, tuple(expected)


@pytest.mark.parametrize("name", FAULTS)
@settings(quick, max_examples=5)
@given(size=sizes, seed=seeds)
def test_the_cause_does_not_depend_on_the_size(name, size, seed):
    faulty, honest, x, expected = planted(name, size, seed)
    assert {found[:2] for found in findings(judged(faulty, honest, x))} == {expected}


@pytest.mark.parametrize("name", ["flipped", "zeroed tail", "tripled"])
@pytest.mark.parametrize("size", [4, 900])
def test_a_fault_of_the_float64_kernel_alone_is_no_formula(name, size, monkeypatch):
    monkeypatch.setitem(globals(), "narrow", lambda x: x.dtype == np.float64)
    faulty, honest, x, expected = planted(name, size, 0)
    assert findings(judged(faulty, honest, x.astype(float) / 3)) == [(*expected, "reference")]


@quick
@given(names, sizes, seeds)
def test_swapping_the_sides_mirrors_the_verdict(name, size, seed):
    faulty, honest, x, _ = planted(name, size, seed)
    mirror = {"subject": "reference", "reference": "subject"}
    found = findings(judged(faulty, honest, x))
    assert findings(judged(honest, faulty, x)) == [
        (*rest, mirror.get(right, right)) for *rest, right in found
    ]
    assert "subject" not in {right for *_, right in found}


@pytest.mark.parametrize("name", FAULTS)
def test_the_cause_does_not_depend_on_the_order_of_the_predicates(name, monkeypatch):
    faulty, honest, x, _ = planted(name, 30, 0)
    expected, predicates = findings(judged(faulty, honest, x)), list(causes.CAUSES.items())
    for seed in range(4):
        monkeypatch.setattr(causes, "CAUSES", dict(random.Random(seed).sample(predicates, len(predicates))))
        assert findings(judged(faulty, honest, x)) == expected


@quick
@given(sizes, seeds, st.sampled_from(["float32", "float64"]), st.floats(-9, 0))
def test_a_smooth_function_has_no_subgradient(size, seed, dtype, digits):
    x = np.random.default_rng(seed).integers(-3, 4, size).astype(dtype)  # many zeros and ties
    off = np.sin, lambda x, g: cosine(x, g) * (1 + 10**digits)
    for pair in ((off, SINE), (variance(0), variance(1))):
        assert "subgradient" not in {d.cause for d in judged(*pair, x).differences}


@quick
@given(sizes, seeds, st.floats(-3, 3))
def test_a_true_value_that_is_shown_is_true(size, seed, digits):
    x = np.random.default_rng(seed).uniform(0.5, 1.5, size) * 10**digits
    (difference,) = judged((np.log, lambda x, g: 1.1 * g / x), (np.log, lambda x, g: g / x), x).differences
    known = ~difference.truth.mask
    true = np.random.default_rng(1).uniform(0.5, 1.5, size) / x
    assert known.any() and np.allclose(difference.truth.data[known], true[known], rtol=1e-6, atol=0)
    index, shown = (
        difference.evidence[-1].split("[")[1].split("]")[0],
        difference.evidence[-1].split("gives ")[1],
    )
    digits = shown.split(";")[0]
    places = len(digits.split("e")[0].replace(".", "").strip("0"))
    assert float(digits) == pytest.approx(true[int(index)], rel=10.0 ** (1 - places))


def test_a_forward_that_is_only_as_fine_as_float32_convicts_no_true_gradient():
    x = np.float32([1e-3, 2, 3])
    norm = np.linalg.norm, lambda x, g: g * x / np.linalg.norm(x)
    coarse = lambda x: np.linalg.norm(x.astype("float32")), norm[1]
    wrong = norm[0], lambda x, g: norm[1](x, g) * [-1, 1, 1]
    assert findings(judged(coarse, wrong, x)) == [("grad:x", "gradient-formula", "subject")]


def test_a_difference_that_moves_with_a_selection_is_not_cured():
    x = np.float32([np.nan, 0.1, 0.2])
    chosen = np.nanmax, lambda x, g: g * (x == np.nanmax(x))
    found = findings(judged((np.nanmax, lambda x, g: 0 * np.ones_like(x)), chosen, x))
    assert found == [("grad:x", "gradient-formula", "reference")]


def test_float64_cures_a_gross_fault_even_if_its_kernel_is_a_little_off():
    faulty = lambda x: -np.sin(x) if narrow(x) else np.sin(x) * (1 + 1e-5), cosine
    assert findings(judged(faulty, SINE, np.float32([0.5, 1]))) == [("out", "dtype-kernel", "reference")]


@pytest.mark.parametrize(
    ("naive", "careful", "right"),
    [
        (lambda x: x / np.abs(x), np.sign, "reference"),
        (lambda x: x - x[::-1], lambda x: np.where(x == x[::-1], 0, x - x[::-1]), "undecided"),
        (lambda x: x * x[1], lambda x: np.where(x[1] == 0, 0, x * x[1]), "undecided"),
    ],
)
def test_at_infinity_a_side_is_right_only_where_there_is_a_limit(naive, careful, right):
    x = np.float32([np.inf, right == "reference", np.inf])
    sides = [(f, lambda x, g: g) for f in (naive, careful)]
    assert findings(judged(*sides, x)) == [("out", "inf-propagation", right)]


def softmax(change=lambda y: y):
    def forward(x):
        e = np.exp(x.astype(float) - x.max(-1, keepdims=True))
        return change(e / e.sum(-1, keepdims=True))

    return forward, lambda x, g: g


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("length", "scale"), [(50, 1), (50, 4), (32000, 1)])
def test_a_softmax_that_is_5_percent_off_is_no_rounding_in_16_bits(dtype, length, scale):
    x = dtypes.cast(scale * np.random.default_rng(0).normal(size=(4, length)), dtype)
    assert judged(softmax(lambda y: 1.05 * y), softmax(), x).verdict == "differs"
    assert judged(softmax(lambda y: y.astype("float32")), softmax(), x).verdict == "match"


def test_large_inputs_excuse_no_error_in_small_results():
    unit = lambda x: x / np.linalg.norm(x.astype(float)), lambda x, g: g
    wrong = lambda x: unit[0](x) * (100 if narrow(x) else 1), unit[1]
    assert findings(judged(wrong, unit, np.float32([3e9, 4e9]))) == [("out", "dtype-kernel", "reference")]


@pytest.mark.parametrize(("half", "right"), [(1, "both"), (1000, "reference")])
def test_a_convention_excuses_only_the_value_that_it_documents(half, right):
    formulas = {"up": lambda x: np.floor(x + 0.5), "even": lambda x: np.rint(x)}
    facts = Facts(
        conventions=(Convention("Halves.", ("forward-formula",), lambda x: x % 1 == 0.5, formulas),)
    )
    sides = [(f, lambda x, g: 0 * g) for f in (lambda x: np.where(x == 0.5, half, np.rint(x)), np.rint)]
    found = findings(judged(*sides, np.float32([0.5, 0.7]), facts, frameworks=("up", "even")))
    assert found == [("out", "forward-formula", right)]


def test_rivals_leave_a_difference_unexplained_and_show_what_was_seen(monkeypatch):
    claims = {cause: (lambda seen: "It is so.", causes.CAUSES[cause][1]) for cause in ("nan-fill", "layout")}
    monkeypatch.setattr(causes, "CAUSES", causes.CAUSES | claims)
    (difference,) = judged(*planted("wrong gradient", 4, 0)[:3]).differences
    assert difference.cause == "unexplained" and "layout, nan-fill" in difference.evidence[0]
    assert any(sentence.startswith("With float64") for sentence in difference.evidence)


@pytest.mark.parametrize("elementwise", [False, True])
def test_every_differing_element_of_a_large_result_is_counted(elementwise):
    x = np.random.default_rng(0).uniform(0.5, 1.5, 600_000).astype("float32")
    sides = [(f, lambda x, g: g) for f in (lambda x: np.where(x > 1, 2 * x, x), lambda x: x)]
    (difference,) = judged(*sides, x, Facts(elementwise=elementwise)).differences
    assert difference.count == difference.mask.sum() == (x > 1).sum()
    assert f"{difference.count:,} of 600,000" in difference.summary


@pytest.mark.parametrize(("x", "words"), [([np.nan], "only NaN"), ([], "empty")])
def test_a_match_that_compared_no_number_says_so(x, words):
    judgement = judged(SINE, SINE, np.float32(x))
    assert judgement.verdict == "match" and words in judgement.summary


def test_a_steep_function_has_no_jump_for_rounding_to_tip():
    faulty, honest, x, expected = planted("flipped", 30, 0)
    assert findings(judged(faulty, honest, x * np.float32(1e9))) == [(*expected, "reference")]


@pytest.mark.parametrize(
    ("x", "verdict"), [([0.29696363, 0.7729976, 0.2818165, -1.3517778], "match"), ([1e8, 1, -1e8], "differs")]
)
def test_a_sum_that_cancels_is_at_fault_only_if_it_loses_a_whole_term(x, verdict):
    in_order, wide = (lambda x: np.cumsum(x)[-1]), (lambda x: x.sum(dtype=float))
    sides = [(f, lambda x, g: g * np.ones_like(x)) for f in (in_order, wide)]
    assert in_order(np.float32(x)) == 0 != wide(np.float32(x))
    assert judged(*sides, np.float32(x)).verdict == verdict


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_a_result_that_is_steep_but_bounded_has_no_large_terms_to_cancel(dtype):
    def softmax(x):
        weights = np.exp(x.astype(float) - x.astype(float).max())
        return weights / weights.sum()

    def backward(x, g):
        return softmax(x) * (g - softmax(x) @ g.astype(float))

    tripled = softmax, lambda x, g: backward(x, g) * (3 if narrow(x) else 1)
    tie = dtypes.cast(np.array([2e9, 2e9, 1e9, -1e9]), dtype)
    assert findings(judged(tripled, (softmax, backward), tie)) == [("grad:x", "dtype-kernel", "reference")]


def test_a_small_term_that_a_large_one_absorbs_is_a_loss_of_precision():
    sides = forward_only(lambda x: (x + 1) - x, np.ones_like)
    assert findings(judged(*sides, np.float32([1e8, 3e8]))) == [("out", "precision-loss", "reference")]


def test_conditioning_excuses_no_element_where_both_sides_get_the_others_right():
    x = np.float32(1e9 * np.random.default_rng(0).uniform(0.5, 1.5, 60))
    halved = lambda x: np.sin(x) / np.where(narrow(x) & (np.arange(x.size) == 7), 2, 1), cosine
    assert findings(judged(halved, SINE, x)) == [("out", "dtype-kernel", "reference")]


def forward_only(*functions):
    return [(f, lambda x, g: np.ones_like(x)) for f in functions]


def test_one_minus_erf_loses_its_digits_in_float64_too():
    sides = forward_only(lambda x: 1 - np.vectorize(math.erf)(x), np.vectorize(math.erfc))
    found = judged(*sides, np.float64([7, 8]), Facts(elementwise=True))
    assert findings(found) == [("out", "precision-loss", "undecided")]


def test_rounding_that_crosses_a_jump_is_no_broken_kernel():
    sides = forward_only(lambda x: np.floor(x * 10), lambda x: np.floor(x.astype(float) * 10))
    found = judged(*sides, np.float32([0.7, 0.9]), Facts(elementwise=True))
    assert findings(found) == [("out", "precision-loss", "reference")]


def test_a_product_of_moderate_factors_can_overflow():
    sides = forward_only(lambda x: np.log(x.prod()), lambda x: np.log(x).sum())
    found = judged(*sides, np.linspace(2, 3, 100, dtype="float32"))
    assert findings(found) == [("out", "inf-propagation", "reference")]


def test_a_steep_function_hides_no_wrong_formula_in_16_bits():
    sides = forward_only(lambda x: 1.2 * np.exp(x.astype(float)), lambda x: np.exp(x.astype(float)))
    found = judged(*sides, dtypes.cast(np.array([40.0, 50]), "bfloat16"), Facts(elementwise=True))
    assert findings(found) == [("out", "forward-formula", "undecided")]
