"""True values, errors that both sides share, and the sign of zero."""

import numpy as np
import pytest
import torch
from planting import with_gradient

import opdiff

pytestmark = pytest.mark.usefixtures("without_mechanisms")


def check(subject, reference, values, dtype="float32", **options):
    case = opdiff.Case.pair(subject, reference, np.array(values, dtype))
    return opdiff.check(case, "torch", "torch", **options)


def findings(result):
    return [(d.where, d.cause, d.right) for d in result.differences]


def test_the_derivative_of_a_doubtful_output_is_no_true_value():
    result = check(lambda x: x * x.detach() + x, lambda x: x * x, [1.5, 2.5])
    assert findings(result)[1] == ("grad:x", "gradient-formula", "reference")
    assert result.differences[1].truth is None and "true value" not in str(result)


def test_a_gradient_that_is_true_to_a_wrong_output_is_not_right():
    patch = opdiff.patched("paddle", {"paddle.square": lambda x: x * x.detach()})
    wrong = opdiff.patched("paddle", {"paddle.square": lambda x: x * x + x})
    result = opdiff.check(
        'paddle.square(Tensor([2],"float64",values=[1.5,2.5]), ) upstream=[1]', patch, wrong
    )
    assert findings(result) == [
        ("out", "forward-formula", "subject"),
        ("grad:x", "gradient-formula", "neither"),
    ]
    assert result.differences[1].truth.tolist() == pytest.approx([3, 5])


def test_a_triangular_factor_shares_no_gradient_with_its_mirror_image():
    def leaking(x):
        return x.tril() + (x - x.detach()).triu(1)

    result = check(leaking, lambda x: x.tril(), [[2, 0], [1, 3]], "float64")
    assert findings(result) == [("grad:x", "gradient-formula", "reference")]
    assert result.differences[0].truth[0, 1] == 0
    factor = 'paddle.linalg.cholesky_inverse(Tensor([2, 2],"float64",values=[2,0,1,3]), )'
    assert opdiff.check(factor, "torch", "torch", audit=True).verdict == "match"
    full = opdiff.check(factor.replace("2,0,1", "2,5,1"))  # only Paddle reads the 5
    assert [(d.right, d.truth) for d in full.differences] == [("undecided", None)] * 2


def test_the_test_for_a_shared_error_expects_the_truth():
    line = 'paddle.ldexp(Tensor([1],"float32",values=[3]), Tensor([1],"int32",values=[-1]), ) upstream=[1]'
    result = opdiff.check(line, "torch", "torch", audit=True, bitwise=True)
    assert findings(result) == [("grad:x", "shared-error", "neither")]
    assert 'expected = np.array([0.5], "float32")' in result.to_test()
    assert str(result).count("the same error") == 1


def test_conditioning_excuses_a_shared_error_only_if_nearby_inputs_give_it():
    def total(x):
        return torch.logsumexp(x, -1)

    masked = check(total, lambda x: total(x), [[0, 1, 2], [-1e9, -1e9, -1e9]], audit=True)
    assert findings(masked) == [("grad:x", "shared-error", "neither")]
    assert masked.differences[0].mask.tolist() == [[False] * 3, [True] * 3]

    def cancelling(x):
        return x[0] + x[1] + x[2]

    assert (
        check(cancelling, lambda x: cancelling(x), [[1e8, 1e8], [1, 2], [-1e8, -1e8]], audit=True).verdict
        == "match"
    )


def test_the_sign_of_zero_is_not_called_rounding():
    sides = (lambda x: x + 0.0, lambda x: x * 1, [-0.0, 1])
    assert check(*sides).agreement == "signed-zero"
    assert findings(check(*sides, bitwise=True)) == [("out", "signed-zero", "undecided")]


def test_a_zero_has_the_sign_of_its_limit():
    patch = opdiff.patched("paddle", {"paddle.sin": lambda x: (x - x) + x.cos() * x.tan()})
    result = opdiff.check('paddle.sin(Tensor([1],"float32",values=[-0.0]), )', patch, bitwise=True)
    assert findings(result)[0] == ("out", "signed-zero", "reference")


@pytest.mark.parametrize(
    ("subject", "reference", "x", "cause"),
    [
        (lambda x: 1 / (x + 0.0), lambda x: 1 / x, -0.0, "signed-zero"),
        (lambda x: torch.atan2(x + 0.0, x - 1), lambda x: torch.atan2(x, x - 1), -0.0, "signed-zero"),
        (lambda x: 1 / (x.ceil() + 0.0), lambda x: 1 / x.ceil(), -0.25, "signed-zero"),
        (lambda x: 1 / (1 - x), lambda x: -1 / (x - 1), 1.0, "signed-zero"),
        (lambda x: 1 / (1 - x), lambda x: 1 / -(1 - x), 1.0, "forward-formula"),
    ],
)
def test_the_sign_of_zero_is_named_where_it_changes_a_later_result(subject, reference, x, cause):
    assert check(subject, reference, [x]).differences[0].cause == cause


def test_no_gradient_is_right_where_the_derivative_is_zero():
    result = check(lambda x: x.detach().floor(), lambda x: x.floor(), [1.5])
    assert findings(result) == [("grad:x", "missing-gradient", "both")]
    by_chance = check(lambda x: x.detach().cos(), lambda x: x.cos(), [0.0])
    assert findings(by_chance) == [("grad:x", "missing-gradient", "reference")]


def test_a_formula_that_is_wrong_for_all_negative_inputs_is_not_blamed_on_zero():
    result = check(lambda x: torch.ones_like(x) + x, lambda x: torch.ones_like(x).copysign(x) + x, [-0.0])
    assert result.differences[0].cause == "forward-formula"


def test_no_number_stands_in_for_a_nan_that_might_be_the_largest():
    def skipping(x):
        return x.nan_to_num(0).argmax().float()

    result = check(skipping, lambda x: x.argmax().float(), [1e9, np.nan])
    assert findings(result) == [("out", "nan-propagation", "undecided")]


@pytest.mark.parametrize(
    ("call", "where", "first"),
    [
        ('logcumsumexp(Tensor([3],"float32",values=[-1e9]), ) upstream=[1]', "grad:x", 11 / 6),
        ('nn.functional.silu(Tensor([1],"float32",values=[-inf]), )', "out", 0),
    ],
)
def test_equal_inputs_and_infinite_ones_hide_no_shared_error(call, where, first):
    result = opdiff.check(f"paddle.{call}", audit=True)
    assert findings(result)[0] == (where, "shared-error", "neither")
    assert result.differences[0].truth[0] == pytest.approx(first, rel=1e-5)


def test_one_float64_forward_is_enough_for_the_true_gradient():
    negated = with_gradient(lambda x: x.float().sin(), lambda g, x: -g)
    assert [d.right for d in check(negated, lambda x: x.sin(), [1, 2]).differences] == ["reference"]


def test_a_recorded_side_that_drops_a_nan_input():
    case = opdiff.Case.of("paddle.exp", np.float32([1, np.nan]))
    result = opdiff.check(case, opdiff.Recorded({"out": np.float32([np.e, 0])}))
    assert findings(result) == [("out", "nan-propagation", "reference")]


def test_a_finite_difference_at_the_edge_of_the_domain_is_one_sided():
    def defined_from_0(x):
        return x.sqrt().detach() * 0 + 3 * x + x * x

    result = check(lambda x: defined_from_0(x).detach(), defined_from_0, [0], upstream=[1])
    assert findings(result) == [("grad:x", "missing-gradient", "reference")]
    assert result.differences[0].truth.tolist() == pytest.approx([3])


def test_a_gradient_may_be_split_between_the_triangles_in_any_way():
    def symmetric(x):
        return x.tril() + x.tril(-1).T

    shared = with_gradient(lambda x: symmetric(x).exp(), lambda g, x: (g + g.T) / 2)
    result = check(shared, lambda x: symmetric(x).exp(), [[1, 0.5], [0.5, 2]], "float64")
    assert findings(result) == [("grad:x", "gradient-formula", "both")]
    assert "the same symmetric part" in result.differences[0].evidence[0]
