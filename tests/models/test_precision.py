"""In any dtype and under autocast, a correct layer isn't blamed, and what didn't run isn't called a match."""

import paddle
import pytest
import torch
from ports import PF, TF, blamed, check, normal, ours, pnn, theirs, tnn

import opdiff

X = normal(6, 8)


def models(here="float32", there="float32", approximate=False):
    a = pnn.Sequential(pnn.Linear(8, 8), ours(lambda self, x: PF.gelu(x, approximate)), pnn.LayerNorm(8))
    b = tnn.Sequential(tnn.Linear(8, 8), theirs(lambda self, x: TF.gelu(x)), tnn.LayerNorm(8))
    return a.to(dtype=here), b.to(getattr(torch, there))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_mistake_below_16_bit_rounding_is_found_in_float32(dtype):
    a, b = models(dtype, dtype, approximate=True)
    optimizers = paddle.optimizer.SGD(0.1, a.parameters()), torch.optim.SGD(b.parameters(), 0.1)
    findings = check(a, b, X, optimizers=optimizers)
    assert blamed(findings) == ["1"] and "That was in float32" in repr(findings)
    assert str(a[0].weight.dtype) == f"paddle.{dtype}" and b[0].weight.dtype == getattr(torch, dtype)


def test_a_dtype_without_kernels_is_no_match():
    findings = check(*models("bfloat16", "bfloat16"), X)
    assert (findings.verdict, [x.what for x in findings.not_compared]) == ("no-kernel", ["bfloat16"])
    findings.assert_match(ignore_frameworks=True)
    with pytest.raises(AssertionError, match="can't run in it"):
        findings.assert_match()


@pytest.mark.parametrize(("upcasts", "expected"), [(True, []), (False, [""])])
def test_a_missing_upcast_is_found_in_16_bits(upcasts, expected):
    def forward(self, x):
        wide = (x.astype("float32") * 1e5).astype("float32" if upcasts else x.dtype)
        return (wide.astype("float32") / 1e5).astype(x.dtype)

    b = theirs(lambda self, x: (x.float() * 1e5 / 1e5).to(x.dtype))
    findings = check(ours(forward), b, X.astype("float16"))
    assert blamed(findings) == expected and "then compared in float16" in repr(findings)


@pytest.mark.parametrize("there", ["bfloat16", "float64"])
def test_other_dtypes_are_one_finding(there):
    findings = check(*models("float32", there), X)
    assert [x.summary for x in findings] == [
        f"The dtype of the weights is float32 in Paddle and {there} in torch."
    ]


def test_a_users_conversion_to_a_wider_dtype_is_no_other_weight():
    a, b = pnn.Linear(8, 4, bias_attr=False), tnn.Linear(8, 4, bias=False)
    a.weight.set_value(b.weight.detach().numpy().T.copy())
    assert [x.differences[0].cause for x in check(a, b.bfloat16(), X, weights="keep")] == ["dtype"]


def test_float64_models_and_their_default_dtype():
    a, b = models("float64", "float64")
    a.append(ours(lambda self, x: x.astype("float32").exp().sin().astype(x.dtype)))
    b.append(theirs(lambda self, x: x.float().exp().sin().to(x.dtype)))
    torch.set_default_dtype(torch.float64)
    try:
        check(a, b, X).assert_match()
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.filterwarnings("ignore:amp_guard")
@pytest.mark.parametrize("approximate", [False, True])
def test_autocast_is_turned_off_and_listed(approximate):
    a, b = models(approximate=approximate)
    inside = [
        ours(paddle.amp.auto_cast()(lambda self, x: self.net(x)), net=a),
        theirs(torch.autocast("cpu")(lambda self, x: self.net(x)), net=b),
    ]
    with paddle.amp.auto_cast(), torch.autocast("cpu"):
        around = check(a, b, X)
        assert b(torch.tensor(X)).dtype == torch.bfloat16
    for findings in (around, check(*inside, X)):
        assert [x.layer[-1] for x in findings] == ["1"] * approximate and findings.verdict != "match"
        assert [x.what for x in findings.not_compared] == ["autocast (paddle float16, torch bfloat16)"]


def test_an_optimizer_that_needs_a_closure_is_named():
    a, b = models()
    optimizers = paddle.optimizer.SGD(0.1, a.parameters()), torch.optim.LBFGS(b.parameters())
    with pytest.raises(opdiff.OpdiffError, match="LBFGS can't step from given gradients"):
        check(a, b, X, optimizers=optimizers)


def test_a_layer_that_is_off_by_a_few_hundred_eps_is_blamed():
    a = pnn.Sequential(pnn.Linear(8, 8), ours(lambda self, x: x * 1.00003))
    b = tnn.Sequential(tnn.Linear(8, 8), theirs(lambda self, x: x * 1.0))
    assert blamed(check(a, b, X)) == ["1"]


def test_models_that_both_return_nan_do_not_match_and_the_operator_is_named():
    def forward(self, x):
        return (self.fc(x) * 200).exp() * 0

    findings = check(ours(forward, fc=pnn.Linear(8, 8)), theirs(forward, fc=tnn.Linear(8, 8)), X)
    assert findings.verdict == "non-finite" and [x.case.api for x in findings] == ["paddle.Tensor.exp"]
