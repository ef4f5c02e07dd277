"""Each side's error against the truth: what conditioning may excuse, errors as a population, and TF32."""

import numpy as np
import pytest

import opdiff
from opdiff import dtypes

pytestmark = pytest.mark.usefixtures("without_mechanisms")


def check(api, values):
    return opdiff.check(opdiff.Case.of(f"paddle.{api}", np.float32(values)))


def findings(result):
    return [(d.where, d.cause, d.right) for d in result.differences]


@pytest.mark.parametrize(
    ("api", "values", "true"),
    [
        ("linalg.cov", [10000, 10000.125, 10000.375], 0.0364583),
        ("cumsum", [1e6, 0.03, 0.03, 0.03, -1e6], 0.09),
        ("cumsum", [1e6, 0.3, 0.3, -1e6], 0.6),
    ],
)
def test_conditioning_excuses_no_digits_that_the_other_side_keeps(api, values, true):
    result = check(api, values)
    assert findings(result)[0] == ("out", "precision-loss", "reference")
    assert result.differences[0].truth.compressed()[-1] == pytest.approx(true, rel=1e-5)


@pytest.mark.parametrize(
    ("line", "finding"),
    [
        ('var(Tensor([3],"float32",values=[1e7,10000001,10000001])) upstream=[1]', ("grad:x", "subject")),
        ('cumsum(Tensor([5],"float32")) upstream=[-3e6,0.07,0.07,0.07,3e6]', ("grad:x", "reference")),
    ],
)
def test_a_gradient_may_lose_no_digits_that_the_other_side_keeps(line, finding):
    assert (finding[0], "precision-loss", finding[1]) in findings(opdiff.check(f"paddle.{line}"))


def test_a_running_sum_that_passes_zero_by_chance_matches():
    assert check("cumsum", np.random.default_rng(0).normal(size=(16, 2000))).verdict == "match"


def test_a_result_that_neither_side_can_compute_is_no_match():
    result = check("linalg.pinv", [[1, 2], [2, 4]])
    assert result.verdict == "ill-conditioned" and "too ill-conditioned to compare" in result.summary


def dump(api, inputs, out):
    return opdiff.check(opdiff.Case.of(f"paddle.{api}", *inputs), opdiff.Recorded({"out": out}, name="gpu"))


def drawn(dtype, *shapes):
    rng = np.random.default_rng(0)
    return [dtypes.cast(rng.normal(size=shape), dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize(
    ("api", "shapes", "formula"),
    [
        ("matmul", [(48, 64), (64, 48)], np.matmul),
        ("nn.functional.silu", [(2000,)], lambda x: x / (1 + np.exp(-x))),
    ],
)
def test_a_bias_of_one_percent_is_no_rounding(dtype, api, shapes, formula):
    inputs = drawn(dtype, *shapes)
    true = formula(*map(dtypes.widen, inputs))
    assert dump(api, inputs, dtypes.cast(true, dtype)).verdict == "match"
    (found,) = dump(api, inputs, dtypes.cast(1.01 * true, dtype)).differences
    assert found.right == "reference" and "gpu are 1% too large" in found.summary


def test_a_formula_that_is_one_percent_off_shows_in_bfloat16():
    (x,) = drawn("bfloat16", (256, 64))
    sides = (lambda x, n=n: x.double().var(-1, correction=n).to(x.dtype) for n in (0, 1))
    result = opdiff.check(opdiff.Case.pair(*sides, x), "torch", "torch")
    assert findings(result)[0][:2] == ("out", "forward-formula")


def test_a_variance_of_64_terms_shows_its_divisor_in_bfloat16():
    (x,) = drawn("bfloat16", (256, 64))
    out = dtypes.cast(dtypes.widen(x).var(-1), "bfloat16")
    (found,) = opdiff.check(opdiff.Case.of("paddle.var", x, -1), opdiff.Recorded({"out": out})).differences
    assert found.right == "reference" and "1.6% too small" in found.summary


@pytest.mark.parametrize(("splits", "expected"), [(8, []), (512, [("out", "precision-loss", "reference")])])
def test_a_few_partial_sums_may_be_rounded_but_not_every_term(splits, expected):
    inputs = drawn("bfloat16", (32, 512), (512, 32))
    x, y = map(dtypes.widen, inputs)
    parts = np.array([a @ b for a, b in zip(np.split(x, splits, 1), np.split(y, splits), strict=True)])
    assert findings(dump("matmul", inputs, np.add.accumulate(dtypes.cast(parts, "bfloat16"))[-1])) == expected


def test_atomic_additions_may_come_in_any_order():
    (fed,) = drawn("bfloat16", (256, 16, 64))
    case = opdiff.Case.of("paddle.nn.functional.embedding", np.tile(np.arange(16), 256), fed[0])
    results = {"out": np.tile(fed[0], (256, 1)), "grad:weight": np.add.accumulate(fed[::-1])[-1]}
    assert opdiff.check(case, opdiff.Recorded(results, upstream=fed.reshape(-1, 64))).verdict == "match"


@pytest.mark.parametrize(
    ("dropped", "carry", "is_named"), [(13, 0, True), (13, 1 << 12, True), (16, 1 << 15, False)]
)
def test_tf32_is_named_and_bfloat16_is_not_taken_for_it(dropped, carry, is_named):
    inputs = drawn("float32", (16, 64), (64, 16), (16,))
    x, y = (((z.view("int32") + carry) & -(1 << dropped)).view("float32") for z in inputs[:2])
    (found,) = dump("nn.functional.linear", inputs, x @ y + inputs[2]).differences
    assert found.right == "reference" and ("gpu computes in TF32" in found.evidence[0]) == is_named
