"""Each cause, planted in a function that the table doesn't know, so that only the experiments can find it."""

import numpy as np
import pytest
from planting import check, findings, sine, with_gradient

import opdiff
from opdiff import dtypes
from opdiff.ops.late import F

pytestmark = pytest.mark.usefixtures("without_mechanisms")

NAN, INF = np.nan, np.inf


PLANTED = {
    "overflow": (lambda x: (x * x).sqrt(), lambda x: x.abs(), [3e25, 2], "out", "inf-propagation", "reference"),
    "infinite input": (lambda x: x - x.max(), lambda x: (x - x.max()).nan_to_num(0, INF, -INF), [INF, 1], "out", "inf-propagation", "reference"),
    "dropped NaN": (lambda x: x.nan_to_num(0).exp(), lambda x: x.exp(), [1, NAN], "out", "nan-propagation", "reference"),
    "filled NaN": (with_gradient(lambda x: x.sqrt(), lambda g, x: g.nan_to_num(0)), lambda x: x.sqrt(), [-1, 4], "grad:x", "nan-fill", "reference"),
    "cancellation": (lambda x: (1 + x).log(), lambda x: x.log1p(), [1e-6, 3e-7], "out", "precision-loss", "reference"),
    "clamp": (lambda x: x.clamp(max=50).cumsum(0), lambda x: x.cumsum(0), [1, 90], "out", "hidden-constant", "undecided"),
    "floor": (lambda x: x / x.norm().clamp(min=1e-6), lambda x: x / x.norm(), [3e-9, 4e-9], "out", "hidden-constant", "undecided"),
    "added epsilon": (lambda x: x / (x.norm() + 1e-3), lambda x: x / x.norm(), [3, 4], "out", "hidden-constant", "undecided"),
    "zeroed corner": (lambda x: x.tril(), lambda x: x * 1, [[1, 2], [3, 4]], "out", "masked-output", "undecided"),
    "0/0": (lambda x: (x * x).sum().sqrt() ** 2, lambda x: (x * x).sum(), [0, 0], "grad:x", "singular-gradient", "reference"),
    "valid kink": (lambda x: x.clamp(min=0), lambda x: x.maximum(x * 0), [0, 1], "grad:x", "subgradient", "both"),
    "valid tie": (lambda x: x.max(0).values, lambda x: x.amax(), [4, 1, 4], "grad:x", "subgradient", "both"),
    "invalid tie": (with_gradient(lambda x: x.amax(), lambda g, x: g.sum() * (x == x.max())), lambda x: x.amax(), [4, 1, 4], "grad:x", "subgradient", "reference"),
    "invalid tie of magnitudes": (with_gradient(lambda x: x.abs().amax(), lambda g, x: g.abs().sum() * g.sign()), lambda x: x.abs().amax(), [3, -3], "grad:x", "subgradient", "reference"),
    "valid tie of magnitudes": (lambda x: x.abs().max(0).values, lambda x: x.abs().amax(), [3, -3], "grad:x", "subgradient", "both"),
    "negated": (with_gradient(sine, lambda g, x: -g), sine, [1, 2], "grad:x", "gradient-formula", "reference"),
    "zeroed": (with_gradient(sine, lambda g, x: 0 * g), sine, [1, 2], "grad:x", "gradient-formula", "reference"),
    "slightly off": (with_gradient(sine, lambda g, x: g * 1.0001), sine, [1, 3], "grad:x", "gradient-formula", "reference"),
    "detached": (lambda x: x.detach().sin(), sine, [1, 2], "grad:x", "missing-gradient", "reference"),
    "other function": (lambda x: F.gelu(x, approximate="tanh"), lambda x: F.gelu(x), [-2, 1], "out", "forward-formula", "undecided"),
    "jump": (lambda x: (x + 0.5).floor(), lambda x: x.round(), [0.5, 2.5], "out", "forward-formula", "undecided"),
    "shape": (lambda x: x.sum(0, keepdim=True), lambda x: x.sum(0), [1, 2], "out", "shape", "undecided"),
    "dtype": (lambda x: x.double(), lambda x: x * 1, [1, 2], "out", "dtype", "undecided"),
    "raises": (lambda x: x.reshape(5), lambda x: x * 1, [1, 2], "out", "raises", "undecided"),
}  # fmt: skip


@pytest.mark.parametrize("name", PLANTED)
def test_planted_cause(name):
    faulty, honest, values, *expected = PLANTED[name]
    assert findings(check(faulty, honest, values))[0] == tuple(expected)


def test_the_right_side_does_not_depend_on_the_order():
    faulty, honest, values, *_ = PLANTED["negated"]
    assert findings(check(honest, faulty, values)) == [("grad:x", "gradient-formula", "subject")]


def test_both_can_be_wrong():
    twice, thrice = (with_gradient(sine, lambda g, x, n=n: g * n) for n in (2, 3))
    assert findings(check(twice, thrice, [1, 2])) == [("grad:x", "gradient-formula", "neither")]


def test_a_constant_held_in_float32():
    result = check(lambda x: x * float(np.float32(0.1)), lambda x: x * 0.1, [1, 2], dtype="float64")
    assert findings(result)[0][:2] == ("out", "precision-loss")


def test_one_result_can_differ_for_two_reasons():
    result = check(lambda x: (x * x).sqrt().nan_to_num(0, INF), lambda x: x.abs(), [NAN, 3e25, 1])
    assert [(d.cause, d.count) for d in result.differences if d.where == "out"] == [
        ("nan-propagation", 1),
        ("inf-propagation", 1),
    ]


def test_a_gradient_that_only_inherits_a_difference_says_so():
    out, gradient = check(lambda x: x.sum() / 2, lambda x: x.sum() / 3, [1, 2, 4]).differences
    assert (out.follows, gradient.follows, gradient.cause) == (None, "out", "forward-formula")


def test_no_gradient_a_zero_gradient_and_a_raising_backward_are_three_things():
    def raising(x):
        out = x.exp()
        return out.add_(0)  # overwrites what backward needs

    assert "gives zeros" in check(lambda x: x.detach().floor(), lambda x: x.floor(), [1.5]).summary
    assert findings(check(raising, lambda x: x.exp(), [1])) == [("grad:x", "raises", "reference")]


def test_a_refused_gradient_costs_only_that_gradient():
    def composed(x, y, weight):
        return (weight * F.binary_cross_entropy(x, y, reduction="none")).mean()

    result = check(lambda x, y, weight: F.binary_cross_entropy(x, y, weight), composed, [0.2], [0.7], [2])
    assert result.checked == ["out", "grad:x", "grad:y", "grad:weight"]
    assert [(d.where, d.cause, d.refused) for d in result.differences] == [
        ("grad:weight", "missing-gradient", True)
    ]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_other_orders_of_summation_are_rounding(dtype):
    x = np.random.default_rng(0).normal(size=(50, 400)).astype(dtype)
    result = check(lambda x: x.flip(1).softmax(1).flip(1) @ x.T, lambda x: x.softmax(1) @ x.T, x)
    assert (result.verdict, result.agreement) == ("match", "rounding")


def test_noise_around_a_true_zero_is_rounding():
    x = np.random.default_rng(0).normal(size=(20, 7)).astype("float32")
    assert check(lambda x: x.softmax(1).sum(1), lambda x: x.sum(1) * 0 + 1, x).verdict == "match"


def test_one_wrong_element_of_a_large_tensor_is_found_and_placed():
    x = np.full((1100, 1000), 0.5, np.float32)
    x[1000, 7] = 1e-20
    (difference,) = opdiff.check(opdiff.Case.of("paddle.reciprocal", x).with_upstream([1e-5])).differences
    assert np.argwhere(difference.mask).tolist() == [[1000, 7]]
    assert "1 of 1,100,000" in difference.summary and "[1000, 7]" in difference.evidence[1]


def test_a_fixed_standard_replaces_the_judge():
    x = np.random.default_rng(0).uniform(1, 2, 64).astype("float32")
    thirds = (lambda x: x / 3, lambda x: x * (1 / 3) * 7 / 7, x)
    assert check(*thirds).verdict == "match"
    assert findings(check(*thirds, bitwise=True))[0] == ("out", "rounding", "both")
    off = (lambda x: x * 1.001, lambda x: x * 1, x)
    assert check(*off, rtol=1e-2).agreement == "tolerance"
    assert findings(check(*off, rtol=1e-4))[0] == ("out", "forward-formula", "undecided")


def test_a_shared_error_is_found_only_when_audited():
    def naive(x):
        return (x * x).sum().sqrt()

    assert check(naive, lambda x: naive(x), [3e25, 4e25]).notes == []
    audited = check(naive, lambda x: naive(x), [3e25, 4e25], audit=True)
    assert findings(audited)[0] == ("out", "shared-error", "neither")
    assert (audited.notes[0].where, audited.notes[0].kind) == ("out", "shared-error")


def test_a_tiny_true_value_is_not_mistaken_for_noise_around_zero():
    def product(x):
        return x[0] * x[1] * x[2]

    audited = check(product, lambda x: product(x), [1e-30, 1e-20, 1e30], audit=True)
    assert (audited.notes[0].where, audited.notes[0].kind) == ("out", "shared-error")


def test_a_difference_that_vanishes_when_scaled_is_no_added_constant():
    result = check(lambda x: x.clamp(min=-64) + 1e4, lambda x: x + 1e4, [-64.5], dtype="float64")
    assert result.verdict == "differs" and "adds a constant" not in str(result)


def test_a_floor_is_not_called_cancellation_because_its_results_are_tiny():
    result = check(
        lambda x: x / x.norm().clamp(min=1e-6),
        lambda x: x / x.norm().clamp(min=1e-8),
        [3e-36],
        dtype="float64",
    )
    assert findings(result)[0][:2] == ("out", "hidden-constant")


def clamped_softmax(x):
    return x.clamp(min=-64).softmax(0)


def test_an_infinite_input_is_not_blamed_for_its_neighbours():
    result = check(clamped_softmax, lambda x: x.softmax(0), [0, -70, -INF])
    assert [(d.cause, d.mask.tolist()) for d in result.differences if d.where == "out"] == [
        ("inf-propagation", [False, False, True]),
        ("hidden-constant", [False, True, False]),
    ]


def test_a_step_that_a_large_output_swallows_convicts_nobody():
    result = check(clamped_softmax, lambda x: x.softmax(0), [0, -70, -INF])
    assert {d.right for d in result.differences} <= {"reference", "undecided"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiny_elements_do_not_hide_among_large_ones(dtype):
    result = check(clamped_softmax, lambda x: x.softmax(0), [0, -1, -70], dtype=dtype)
    assert findings(result)[0][:2] == ("out", "hidden-constant")


def test_an_epsilon_is_found_although_float64_never_quite_loses_it():
    result = check(
        lambda x: x / (x * x + 1e-10).sum().sqrt(), lambda x: x / x.norm(), [3e-7, 4e-7], dtype="float64"
    )
    assert findings(result)[0][:2] == ("out", "hidden-constant")


@pytest.mark.parametrize("low", [-200, -1e20])
def test_a_clamp_is_found_where_the_true_value_underflows(low):
    result = check(lambda x: clamped_softmax(x).sqrt()[1:] ** 2, lambda x: x.softmax(0)[1:], [0, low])
    assert findings(result)[0][:2] == ("out", "hidden-constant")


def test_lost_digits_do_not_make_the_side_with_the_true_formula_wrong_too():
    def rough(g, x):
        return (g + 1e5) - 1e5

    result = check(with_gradient(sine, lambda g, x: 3 * g), with_gradient(sine, rough), [1.0])
    assert findings(result) == [("grad:x", "gradient-formula", "reference")]


def test_dividing_by_an_input_that_is_zero_is_no_epsilon():
    def undone(gradient, x):
        return gradient * (((1 + x) - 1) / x).nan_to_num(0)

    result = check(with_gradient(sine, undone), sine, [0, 1], dtype="float64")
    assert findings(result) == [("grad:x", "gradient-formula", "reference")]


def test_a_gradient_that_cancellation_has_emptied_is_no_clamp():
    result = check(lambda x: (x * 1e3 + 1) - x * 1e3, lambda x: x * 1e-30 + 1, [1e20], dtype="float64")
    assert result.verdict == "differs" and "hidden-constant" not in [d.cause for d in result.differences]


def test_a_misread_layout_is_not_blamed_on_precision():
    line = 'paddle.narrow(Tensor([2, 2],"float32",is_contiguous=False,strides=[1,2]), 1, 1, 1)'
    if (result := opdiff.check(line)).verdict != "differs":
        pytest.skip("this release reads the strides correctly, or has no narrow")
    assert findings(result) == [("grad:input", "layout", "reference")]


def test_a_fault_that_moves_with_the_inputs_is_not_cured_by_moving_them():
    def faulty(x):
        return x + 0.01 * x.detach() * (x.detach() == x.detach().median())

    result = check(faulty, lambda x: x * 1, [1e-4, 2e-4, 3e-4, 0.05, 0.06, 0.7, 2])
    assert findings(result) == [("out", "forward-formula", "undecided")]


def test_a_call_that_returns_nothing_is_no_match():
    assert check(lambda x: None, lambda y: None, [1]).verdict == "no-twin"


def test_an_input_that_only_one_side_overwrites():
    result = check(lambda x: x.detach().mul_(2) / 2, lambda x: x.detach() * 1, [1, 2])
    assert findings(result) == [("after:x", "forward-formula", "undecided")]


def test_a_gradient_that_is_true_to_its_own_forward_is_not_convicted():
    line = 'paddle.nn.functional.conv1d(Tensor([1,1,30000],"float32"), Tensor([1,1,3],"float32"), padding="SAME", dilation=2)'
    differences = opdiff.check(line).differences
    assert [(d.where, d.follows) for d in differences] == [
        ("out", None),
        ("grad:x", "out"),
        ("grad:weight", "out"),
    ]


@pytest.mark.parametrize(("operator", "shape"), [("eigh", [2, 3, 3]), ("svd", [3, 2])])
def test_a_script_is_fed_the_upstream_gradient_that_the_verdict_used(operator, shape):
    result = opdiff.check(f'paddle.linalg.{operator}(Tensor({shape},"complex128"))')
    if result.verdict != "differs":
        pytest.skip("this release has the right gradient, or no complex kernel")
    assert all(gradient is not None for gradient in result.values("grad:x"))
    assert "assertRaises" not in result.to_test() and result.to_script().count("UPSTREAM") >= 8


@pytest.mark.parametrize("call", ["linalg.pinv({})", "quantile({}, 0.5)", "fft.rfft({})"])
def test_a_dtype_that_torch_has_no_kernel_for_is_no_refusal(call):
    line = "paddle." + call.format('Tensor([4,4],"bfloat16")')
    assert opdiff.check(line, "torch", "torch").verdict in ("no-kernel", "match")


def test_a_dump_of_an_operator_that_only_gpus_have_is_held_to_its_twin():
    line = 'paddle.incubate.nn.functional.fused_bias_act(Tensor([4,64],"float16"))'
    out = opdiff.check(line, "torch", "torch").values("out")[1].copy()
    out[-1] = 0
    result = opdiff.check(line, opdiff.Recorded({"out": out}))
    assert findings(result) == [("out", "unexplained", "reference")] and "twin only" in str(result)


def test_noise_in_the_other_part_of_a_complex_error_is_no_change_of_sign():
    result = check(with_gradient(sine, lambda g, x: 1.01 * g), sine, [1 + 2j, 0.5 - 1j], dtype="complex128")
    assert findings(result) == [("grad:x", "gradient-formula", "reference")]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_elements_in_the_wrong_places_are_no_narrow_accumulator(dtype):
    def shifted(x):
        return x.softmax(-1).roll(int(x.element_size() == 2), -1).detach()

    x = dtypes.cast(np.random.default_rng(0).uniform(-0.5, 0.5, (4, 4096)), dtype)
    assert findings(check(shifted, lambda x: x.softmax(-1).detach(), x)) == [
        ("out", "dtype-kernel", "reference")
    ]


def test_a_reference_that_is_a_little_off_everywhere_excuses_no_zeroed_tail():
    x = dtypes.cast(np.random.default_rng(0).uniform(-2, 2, (8, 4096)), "bfloat16")
    out = np.log(np.exp(x.astype(float)).sum(1))
    gradient = np.exp(x.astype(float) - out[:, None])
    gradient[-1, -600:] = 0
    dump = opdiff.Recorded({"out": dtypes.cast(out, "bfloat16"), "grad:x": dtypes.cast(gradient, "bfloat16")})
    result = opdiff.check(opdiff.Case.of("paddle.logsumexp", x, -1).with_upstream([1]), dump)
    assert [(d.where, d.right) for d in result.differences] == [("grad:x", "reference")]


def test_a_true_gradient_that_depends_on_how_a_side_shares_it_says_so():
    line = 'paddle.linalg.pinv(Tensor([2, 3, 3],"float64"), hermitian=True, )'
    [found] = opdiff.check(line).differences
    assert found.right == "reference"
    assert "shared between the two triangles as paddle does it" in found.evidence[-1]
