"""Each step is written once, and runs in both frameworks."""

import json

import numpy as np
import paddle
import pytest
import torch

import opdiff

X = np.random.default_rng(0).standard_normal((3, 3)).astype("float32")
ABOVE = np.triu(np.ones((3, 3), bool), 1)
INF = float("inf")


def tensor(F, values):
    return (torch.tensor if F is torch else paddle.to_tensor)(values)


def attend(F, h, hidden=ABOVE):
    return F.nn.functional.softmax(h.masked_fill(tensor(F, hidden), -INF), -1)


def through_a_view(F, h):
    h = h.clone()
    h[0].log_()
    return h.detach() * h


def record(F, step, backward=True, **options):
    F.manual_seed(0) if F is torch else F.seed(0)
    layer, x = F.nn.Sequential(F.nn.Linear(3, 3), F.nn.Tanh()), tensor(F, X)
    with opdiff.record(**options) as calls:
        loss = step(F, layer(x)).mean()
        if backward:
            loss.backward()
    return calls


each_framework = pytest.mark.parametrize("F", [paddle, torch], ids=["paddle", "torch"])
BIRTHS = {
    "an overflow": (lambda F, h: (h * 300).exp() * 0, "exp", "forward", "overflow"),
    "one of float64 too": (lambda F, h: (h.abs() + 1e4).exp(), "exp", "forward", "overflow"),
    "a pole": (lambda F, h: (h - h).square().sum(-1).sqrt(), "sqrt", "backward", "undefined"),
    "behind a mask": (lambda F, h: (attend(F, h) - 2).log(), "log", "forward", "undefined"),
    "before a mask": (lambda F, h: attend(F, (h.abs() + 99).exp()), "exp", "forward", "overflow"),
    "a row that is all masked": (lambda F, h: attend(F, h, ABOVE | True), "softmax", "forward", "undefined"),
    "a branch not taken": (lambda F, h: F.where(h > 9, (h - 2).sqrt(), h), "sqrt", "backward", "undefined"),
    "one user of several": (lambda F, h: h.sin() + (h * 0).sqrt() + h.cos(), "sqrt", "backward", "undefined"),
    "an intermediate": (lambda F, h: F.linalg.norm(h * 1e25), "norm", "forward", "intermediate"),
    "the data": (lambda F, h: h + tensor(F, X * np.nan), "add", "forward", "given"),
    "a view": (lambda F, h: through_a_view(F, h - 2), "log", "forward", "undefined"),
}


@each_framework
@pytest.mark.parametrize("name", BIRTHS)
def test_the_birth_is_found(F, name):
    step, *expected = BIRTHS[name]
    born = record(F, step).first_nonfinite()
    assert [born.api.rpartition(".")[2].strip("_"), born.phase, born.cause] == expected


@each_framework
@pytest.mark.parametrize("step", [lambda F, h: h, attend, lambda F, h: 1 / (h.detach() + 99).exp() + h])
def test_a_healthy_step_has_none(F, step):
    assert record(F, step).first_nonfinite() is None


@each_framework
def test_check_leads_with_it_though_the_sides_agree(F):
    calls = record(F, BIRTHS["a pole"][0])
    findings, born = calls.check(progress=False), calls.first_nonfinite()
    assert findings.verdict != "match" and findings[0].case.api == born.api
    assert repr(findings).startswith("non-finite") and born.reason in repr(findings)
    assert born.inputs["x"] == 0 and (born.path[0].api, born.path[-1].layer) == (born.api, "0")
    assert (
        json.loads(json.dumps(findings.to_dict(), allow_nan=False))["findings"][0]["notes"][0]["kind"]
        == "undefined"
    )
    assert "没有定义" in findings.to_markdown("zh") and "backward of sqrt" in calls.plot().get_suptitle()


def test_it_is_found_without_backward_and_beyond_the_memory():
    step = BIRTHS["an overflow"][0]
    assert record(torch, step, backward=False).first_nonfinite().api == "torch.Tensor.exp"
    assert record(torch, step, memory=8).first_nonfinite().api == "torch.Tensor.exp"


def test_in_training_the_step_that_spoils_the_weights_is_blamed():
    weight = torch.nn.Parameter(torch.tensor([2.0]))
    optimizer = torch.optim.SGD([weight], 1)
    with opdiff.record() as calls:
        for _ in range(4):
            optimizer.zero_grad()
            ((weight**2).sqrt()).sum().backward()
            optimizer.step()
    born = calls.first_nonfinite()
    assert (born.api, born.phase, born.inputs["x"]) == ("torch.Tensor.sqrt", "backward", 0)
