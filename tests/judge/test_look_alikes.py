"""Differences that look like another cause than their own."""

import math

import pytest
from planting import check, findings

import opdiff

pytestmark = pytest.mark.usefixtures("without_mechanisms")


def causes(line):
    return {(d.where, d.cause) for d in opdiff.check(line).differences}


@pytest.mark.parametrize("x", [-12, -30, -60])
def test_a_larger_difference_in_float64_is_not_explained_in_the_place_of_this_one(x):
    line = f'paddle.nn.functional.selu(Tensor([2],"float32",values=[{x},2]))'
    assert causes(line) == {("grad:x", "precision-loss")}


@pytest.mark.parametrize("x", [-1, -2, -23])
def test_a_pole_is_no_threshold_and_no_overflow(x):
    assert causes(f'paddle.digamma(Tensor([2],"float32",values=[{x},2]))') == {("grad:x", "unexplained")}


def test_an_overflow_is_found_beside_ordinary_elements():
    line = 'paddle.hypot(Tensor([2],"float32",values=[2,3e30]), Tensor([2],"float32",values=[5,1]))'
    assert causes(line) == {(where, "inf-propagation") for where in ("out", "grad:x", "grad:y")}


def test_the_noise_at_a_singularity_is_no_formula():
    result = check(
        lambda x: 1 / (math.pi * x).tan(), lambda x: 1 / (math.pi * (x - 1)).tan(), [3], dtype="float64"
    )
    assert result.verdict == "ill-conditioned"


@pytest.mark.parametrize("operator", ["cond", "inv"])
def test_no_side_is_right_about_a_singular_matrix_for_sharing_the_noise_of_numpy(operator):
    values = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
    result = opdiff.check(
        f'paddle.linalg.{operator}(Tensor([3,3],"float64",values={values},stop_gradient=True))'
    )
    found = {(d.cause, d.right) for d in result.differences if d.cause != "raises"}
    if not found and result.verdict != "ill-conditioned":
        pytest.skip("this processor gives both sides the same noise, or an exact zero")
    assert found <= {("unexplained", "undecided"), ("precision-loss", "undecided")}


def test_a_variance_that_cancels_to_nothing_has_lost_its_digits():
    def from_moments(x):
        return (x - x.mean()) / (((x * x).mean() - x.mean() ** 2).clamp(min=0) + 1e-7).sqrt()

    def centred(x):
        return (x - x.mean()) / (x.var(correction=0) + 1e-7).sqrt()

    result = check(from_moments, centred, [4096, 4096.25, 4096.75, 4097])
    assert findings(result)[0] == ("out", "precision-loss", "reference")


def test_a_nan_from_cancellation_is_no_overflow():
    def expanded(x):
        return 1 / (x[0] * x[0] - 2 * x[0] * x[1] + x[1] * x[1])

    result = check(expanded, lambda x: 1 / (x[0] - x[1]) ** 2, [8, 8 + 2**-12])
    assert findings(result)[0] == ("out", "precision-loss", "reference")


def test_a_scalar_that_float64_cannot_hold_is_not_said_to_be_cast_to_float32():
    (difference,) = opdiff.check(f'paddle.full_like(Tensor([2],"int64"), {2**53 + 1})').differences
    assert "scalar arguments to float64" in difference.evidence[0]
