"""Pairing layers, converting weights, and the optimizers that update them."""

import numpy as np
import paddle
import pytest
import torch
from ports import blamed, check, normal, ours, pnn, theirs, tnn

import opdiff

X = normal(6, 4)


def test_other_names_pair_by_the_order_of_execution():
    a = ours(
        lambda self, x: self.z(self.norm(self.y(x))),
        z=pnn.Linear(4, 4),
        y=pnn.Linear(4, 4),
        norm=pnn.LayerNorm(4, 1e-3),
    )
    b = tnn.Sequential(tnn.Linear(4, 4), tnn.LayerNorm(4), tnn.Linear(4, 4))
    assert blamed(check(a, b, X)) == ["norm"]


def test_one_more_item_does_not_shift_the_pairs():
    a = pnn.Sequential(pnn.Identity(), pnn.Linear(4, 4), pnn.Linear(4, 4))
    findings = check(a, tnn.Sequential(tnn.Linear(4, 4), tnn.Linear(4, 4)), X)
    assert findings.verdict == "match" and "own code: 0." in repr(findings)


def test_pairs_can_be_given_by_hand():
    a = ours(lambda self, x: self.p(x) * self.q(x).exp(), p=pnn.Linear(4, 4), q=pnn.Linear(4, 4))
    b = theirs(
        lambda self, x: self.gate(x).exp() * self.value(x), gate=tnn.Linear(4, 4), value=tnn.Linear(4, 4)
    )
    assert blamed(check(a, b, X)) == [""]
    assert check(a, b, X, pairs={"p": "value", "q": "gate"}).verdict == "match"


def test_weights_that_can_not_be_paired_are_neither_a_match_nor_a_mistake():
    a = ours(lambda self, x: paddle.concat([self.p(x), self.q(x)], 1), p=pnn.Linear(4, 1), q=pnn.Linear(4, 1))
    b = theirs(lambda self, x: self.both(x), both=tnn.Linear(4, 2))
    findings = check(a, b, X)
    assert (findings.verdict, len(findings)) == ("no-twin", 0)
    assert {"p.weight", "both.bias"} <= {omission.what for omission in findings.not_compared}
    for i, layer in enumerate((a.p, a.q)):
        layer.set_state_dict(
            {"weight": b.both.weight.detach().numpy()[[i]].T, "bias": b.both.bias.detach().numpy()[[i]]}
        )
    assert check(a, b, X, weights="keep").verdict == "match"


def test_a_porters_own_attention_gets_torchs_packed_projections():
    def attend(self, x):
        scores = self.q_proj(x) @ self.k_proj(x).T / 2
        return self.out_proj(pnn.functional.softmax(scores) @ self.v_proj(x))

    attention = ours(attend, **{f"{name}_proj": pnn.Linear(4, 4) for name in ("q", "k", "v", "out")})
    a = ours(lambda self, x: self.attention(x), attention=attention)
    b = theirs(lambda self, x: self.attention(x, x, x)[0], attention=tnn.MultiheadAttention(4, 1))
    findings = check(a, b, X)
    assert findings.verdict == "match" and findings.not_compared == []


def test_a_users_conversion_is_checked():
    a, b = (nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)) for nn in (pnn, tnn))
    a.set_state_dict({name: x.numpy().T.copy() for name, x in b.state_dict().items()})
    assert check(a, b, X, weights="keep").verdict == "match"
    a[0].weight.set_value(b[0].weight.detach().numpy())
    findings = check(a, b, X, weights="keep")
    assert blamed(findings) == ["0"] and "transpose" in findings[0].summary
    assert check(a, b, X, weights="copy").verdict == "match"


def test_weights_that_only_one_model_ties():
    a, b = (nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)) for nn in (pnn, tnn))
    b[1].weight = b[0].weight
    assert "one tensor in torch only" in repr(check(a, b, X))
    a[1].weight = a[0].weight
    assert check(a, b, X).verdict == "match"


def stepped(name, options, other, others):
    a, b = (nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)) for nn in (pnn, tnn))
    if "apply_decay_param_fun" in options:
        options = {"apply_decay_param_fun": lambda name: ".b_" not in name}
    ours = getattr(paddle.optimizer, name)(0.01, parameters=a.parameters(), **options)
    optimizers = ours, getattr(torch.optim, other)(b.parameters(), 0.01, **others)
    return check(a, b, X, loss=lambda y: (y * y).mean(), optimizers=optimizers, steps=3)


@pytest.mark.parametrize(
    "both",
    [
        ("SGD", {"weight_decay": 0.1}, "SGD", {"weight_decay": 0.1}),
        ("Momentum", {"use_nesterov": True}, "SGD", {"momentum": 0.9, "nesterov": True}),
        ("Adam", {"weight_decay": 0.1}, "Adam", {"weight_decay": 0.1}),
        ("AdamW", {}, "AdamW", {}),
        ("Adagrad", {}, "Adagrad", {"eps": 1e-6}),
    ],
    ids=lambda both: both[0],
)
def test_optimizers_that_agree(both):
    stepped(*both).assert_match()


@pytest.mark.parametrize(
    ("both", "says"),
    [
        (("AdamW", {"weight_decay": 0.0}, "AdamW", {}), "weight_decay is 0.0 in Paddle and 0.01 in torch"),
        (("AdamW", {"apply_decay_param_fun": None}, "AdamW", {}), "That holds for 0.bias, 2.bias"),
        (("Adam", {"weight_decay": 0.01}, "AdamW", {}), "decoupled_weight_decay is False in Paddle"),
        (("Adam", {"epsilon": 1e-7}, "Adam", {}), "epsilon is 1e-07 in Paddle and 1e-08 in torch"),
        (("SGD", {}, "SGD", {"momentum": 0.9}), "momentum is 0 in Paddle"),
        (("SGD", {"grad_clip": pnn.ClipGradByGlobalNorm(1e-3)}, "SGD", {}), "clips before it steps"),
        (("SGD", {}, "Adam", {}), "SGD and Adam take different steps"),
    ],
)
def test_an_optimizers_setting_is_named(both, says):
    findings = stepped(*both)
    assert blamed(findings) == ["optimizer"] and says in repr(findings)


def test_rmsprops_epsilon_is_the_frameworks_difference():
    (found,) = stepped("RMSProp", {"rho": 0.99}, "RMSprop", {"eps": 1e-6})
    assert (found.layer, found.origin, found.differences[0].right) == ("optimizer", "framework", "both")
    square, inside = 0, 0
    for g in found.inputs["grad"].astype(float):
        square = 0.99 * square + 0.01 * g * g
        inside -= 0.01 * g / np.sqrt(square + 1e-6)
    np.testing.assert_allclose(found.values("out")[0], inside, rtol=1e-4)


def test_an_optimizer_of_another_model_is_refused():
    a, b = pnn.Linear(4, 2), tnn.Linear(4, 2)
    optimizers = (
        paddle.optimizer.SGD(parameters=pnn.Linear(4, 2).parameters()),
        torch.optim.SGD(b.parameters()),
    )
    with pytest.raises(opdiff.OpdiffError, match="paddle optimizer has no trained parameter"):
        check(a, b, X, optimizers=optimizers)


@pytest.mark.parametrize("forward", [lambda self, x: x @ self.weight, lambda self, x: x @ self.weight.T])
def test_a_square_weight_gets_the_layout_of_a_users_own_linear(forward):
    own = theirs(forward, weight=tnn.Parameter(torch.randn(4, 4)))
    check(pnn.Sequential(pnn.Linear(4, 4, bias_attr=False)), tnn.Sequential(own), normal(3, 4)).assert_match()


def test_a_square_parameter_that_the_code_takes_transposed_is_named():
    a = ours(lambda self, x: x @ self.w, w=paddle.create_parameter([4, 4], "float32"))
    b = theirs(lambda self, x: x @ self.w.T, w=tnn.Parameter(torch.randn(4, 4)))
    assert [x.summary for x in check(a, b, normal(3, 4))] == [
        "Its code takes w as the transpose of the original's."
    ]
    a.w.set_value(b.w.detach().numpy().T.copy())
    check(a, b, normal(3, 4), weights="keep").assert_match()


@pytest.mark.parametrize("width", [3, 4])
def test_a_linear_layer_stands_for_a_pointwise_convolution(width):
    a = ours(lambda self, x: self.p(x.transpose([0, 2, 1])).transpose([0, 2, 1]), p=pnn.Linear(4, width))
    check(a, theirs(lambda self, x: self.p(x), p=tnn.Conv1d(4, width, 1)), normal(2, 4, 5)).assert_match()


@pytest.mark.parametrize("momentum", [0.9, 0.5])
def test_neither_a_warm_up_nor_a_single_step_hides_a_setting(momentum):
    a, b = pnn.Linear(4, 2), tnn.Linear(4, 2)
    warm_up = paddle.optimizer.lr.LinearWarmup(0.1, 5, 0, 0.1)
    both = (
        paddle.optimizer.Momentum(warm_up, momentum, a.parameters()),
        torch.optim.SGD(b.parameters(), 0, 0.9),
    )
    findings = check(a, b, normal(3, 4), optimizers=both)
    assert [x.summary for x in findings] == ["momentum is 0.5 in Paddle and 0.9 in torch."] * (
        momentum != 0.9
    )
