"""Results that are tiny, and inputs that are huge, tied or many."""

import numpy as np
import pytest
from planting import check, findings

import opdiff

pytestmark = pytest.mark.usefixtures("without_mechanisms")


@pytest.mark.parametrize(
    ("dtype", "values"), [("float32", [1e20]), ("float32", [3e38, 1]), ("float64", [1e200])]
)
def test_an_overflow_is_not_negligible_for_a_small_result(dtype, values):
    result = opdiff.check(f'torch.asinh(Tensor([{len(values)}],"{dtype}",values={values})) upstream=[1e4]')
    assert findings(result) == [("grad:input", "inf-propagation", "reference")]
    assert result.differences[0].truth[0] == pytest.approx(1e4 / values[0], rel=1e-6, abs=0)


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "expm1"])
def test_a_gradient_may_cancel_against_its_upstream_gradient(name):
    result = opdiff.check(f'torch.{name}(Tensor([4],"float32",values=[-12,1,12,0]))')
    assert (result.verdict, [note.kind for note in result.notes]) == ("match", ["negligible"])


def test_ties_that_are_too_large_for_float64_hide_no_shared_error():
    x = 'Tensor([2,3],"float32",values=[0,1,2,-3e38,-3e38,-3e38])'
    result = opdiff.check(f"paddle.logsumexp({x}, 1) upstream=[1]", audit=True)
    assert findings(result) == [("grad:x", "shared-error", "neither")]
    assert result.differences[0].truth[1].tolist() == pytest.approx([1 / 3] * 3)


def test_a_bound_between_the_large_ties_and_the_smaller_ones_is_no_error():
    sides = (lambda x: x.clamp(min=-1e20).amax() for _ in range(2))
    assert check(*sides, [-3e38, -3e38], audit=True).verdict == "match"


def test_a_rounding_tie_is_no_hidden_constant():
    assert (
        findings(check(lambda x: (x + 1).floor(), lambda x: (x + 0.5).round(), [0]))[0][1]
        == "forward-formula"
    )


@pytest.mark.parametrize(("low", "high", "count"), [(0.1, 0.5, 200), (1, 5, 200), (0, 1, 1000)])
def test_a_long_product_that_leaves_the_range_is_no_broken_kernel(low, high, count):
    x = np.random.default_rng(0).uniform(low, high, count).astype("float32")
    result = check(lambda x: x.prod().log(), lambda x: x.log().sum(), x)
    assert {d.cause for d in result.differences} == {"inf-propagation"}


@pytest.mark.parametrize("values", ["1,-inf,1,2", "1,-1e4,1,2", "1,-1e9,-1e9,2"])
def test_what_leaks_through_a_mask_is_a_note(values):
    line = f'paddle.nn.functional.softmax(Tensor([2,2],"float32",values=[{values}]))'
    result = opdiff.check(line)
    assert (result.verdict, {note.kind for note in result.notes}) == ("match", {"negligible"})
    assert opdiff.check(line, rtol=1e-5).verdict == "differs"


def test_a_floor_under_a_true_value_is_no_leak():
    result = opdiff.check('paddle.nn.functional.softmax(Tensor([3],"float32",values=[0,-120,1]))')
    assert findings(result)[0] == ("out", "hidden-constant", "reference")


def test_a_pole_is_named():
    (found,) = opdiff.check('paddle.digamma(Tensor([2],"float32",values=[-1,2]))').differences
    assert "the gradient grows without limit" in found.evidence[0]


def test_mpmath_is_not_asked_about_a_negative_zero():
    case = opdiff.Case.of("paddle.atan2", np.float32([-0.0]), np.float32([-1]))
    assert opdiff.check(case, audit=True).verdict == "match"


def test_float64_is_no_truth_at_ties_that_are_too_large_for_it():
    result = opdiff.check('torch.logsumexp(Tensor([2],"float32",values=[-3e38]), 0) upstream=[1]')
    assert findings(result) == [("grad:input", "precision-loss", "reference")]
    assert result.differences[0].truth.tolist() == pytest.approx([0.5, 0.5])


def test_large_ties_keep_their_place_above_a_smaller_input():
    x = 'Tensor([3],"float32",values=[1e9,1e9,5e7])'
    assert opdiff.check(f"torch.softmax({x}, 0) upstream=[1,2,3]").verdict == "match"


def test_a_tiny_floor_at_zero_is_a_constant():
    result = check(lambda x: x.clamp(min=1e-25).log(), lambda x: x.log(), [0])
    assert findings(result)[0][:2] == ("out", "hidden-constant")


def test_the_limit_at_infinity_lies_beyond_a_large_bound():
    result = check(lambda x: x.clamp(max=1e30) + x * 0, lambda x: x.clamp(max=1e30), [np.inf])
    assert findings(result)[0] == ("out", "inf-propagation", "reference")


def test_a_kernel_may_be_wrong_in_float64_alone():
    def cosine_in_float64(x):
        return x.cos() if x.element_size() == 8 else x.sin()

    result = check(cosine_in_float64, lambda x: x.sin(), [1, 2], dtype="float64")
    assert findings(result)[0] == ("out", "dtype-kernel", "reference")
