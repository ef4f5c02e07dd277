import copy
import io

import numpy as np
import paddle
import pytest
import torch
from torch import nn
from torch import softmax as imported_early

import opdiff


def step(net):
    torch.manual_seed(0)
    net.zero_grad()
    y = net(torch.randn(2, 3, 4))
    (y * y.detach().sin()).sum().backward()
    return [x.detach().numpy().tobytes() for x in (y, net.linear1.weight.grad, torch.rand(2))]


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)


def test_a_transformer_layer_is_recorded_under_public_names_and_keeps_its_results(net):
    plain = step(net)
    with opdiff.record() as calls:
        assert step(net) == plain
    places = {(call.layer, call.api.removeprefix("torch.nn.functional.")) for call in calls}
    assert {("self_attn", "scaled_dot_product_attention"), ("linear1", "linear")} <= places
    assert all(call.upstream for call in calls if call.layer == "linear1")


def test_attention_keeps_its_fast_path(net):
    x = torch.randn(2, 3, 4)
    with torch.no_grad():
        plain = net.eval()(x)
        with opdiff.record():
            assert torch.equal(net(x), plain)


@pytest.mark.filterwarnings("error")
def test_tensors_can_still_be_resized_saved_and_indexed_by_numpy():
    layer, out, compile = nn.Linear(2, 2), torch.zeros(1), torch.compile
    with opdiff.record() as calls:
        (out + 1).resize_(9)
        out.resize_(9)
        layer(torch.ones(2))[np.array([0])]
        torch.save(copy.deepcopy(layer).weight, io.BytesIO())
        torch.save(layer.weight, io.BytesIO())
        imported_early(torch.ones(2), 0)
    assert calls[-1].api == "torch.softmax" and not calls.not_recorded
    assert torch.compile is compile and not layer.weight._backward_hooks


@pytest.mark.parametrize("F", [paddle, torch], ids=["paddle", "torch"])
def test_each_output_gets_its_own_gradient_and_a_transpose_is_seen(F):
    x = F.ones([2, 3]).requires_grad_()
    with opdiff.record() as calls:
        first, second, _ = x.T.chunk(3)
        (first * 2 + second * 3).sum().backward()
    assert calls[0].api.endswith(".Tensor.T") and calls[1].case.tensors[0].strides == (1, 3)
    result = opdiff.check(calls[1].case)
    assert result.values("grad:x")[0].tolist() == [[2, 2], [3, 3], [0, 0]]


def test_a_wrong_gradient_is_found_and_one_that_changes_nothing_comes_last():
    x, power = torch.ones(2, requires_grad=True), torch.tensor([-1], dtype=torch.int32)
    with opdiff.record() as calls:
        torch.ldexp(x * 2, power)
        torch.ops.aten.ldexp.Tensor(x, power).sum().backward()
    findings = calls.check(progress=False)
    assert [x.case.api for x in findings] == ["torch.ops.aten.ldexp.Tensor", "torch.ldexp"]
    assert findings[0].effect == 1 and findings[1].effect == 0


def test_a_call_that_is_refused_or_not_recorded_is_no_match():
    with opdiff.record() as calls, pytest.raises(RuntimeError):
        torch.ones(2).exp() @ torch.ones(3)
    assert calls.check(progress=False).verdict == "rejected"
    with opdiff.record() as calls:
        torch.vmap(torch.sin)(torch.ones(2).exp())
    assert calls.check(progress=False).verdict == "no-twin"


def test_a_second_derivative_is_checked_if_the_code_takes_one():
    x = torch.ones(2, requires_grad=True)
    with opdiff.record() as calls:
        torch.autograd.grad(x.tanh().sum(), x, create_graph=True)
        x.exp().sum().backward()
    assert [call.order for call in calls] == [2, 2, 1, 1]


def test_a_backward_that_raises_is_a_finding():
    x = torch.ones(3, requires_grad=True)
    with opdiff.record() as calls, pytest.raises(RuntimeError, match="invalid gradient"):
        torch.scatter(torch.zeros(4), 0, torch.tensor([3, 1]), x).sum().backward()
    (finding,) = calls.check(progress=False)
    assert (finding.case.api, finding.differences[0].cause) == ("torch.scatter", "raises")


def negated(graph, inputs):
    """A compiler that gets every function wrong."""
    return lambda *args: [-y for y in graph(*args)]


def test_a_compiled_function_is_compared_with_its_eager_self():
    torch.manual_seed(0)
    layer, x = nn.Linear(2, 2), torch.ones(2)
    with opdiff.record() as calls:
        torch.compile(layer, backend="eager")(x).sum().backward()
        torch.compile(lambda x: torch.ones_like(x), backend=negated)(x)
    assert [call.api for call in calls] == ["torch.compile", "torch.Tensor.sum", "torch.compile"]
    assert list(calls[0].case.kwargs) == ["weight", "bias"]
    (finding,) = (findings := calls.check(progress=False))
    assert "negated" in finding.code and finding.differences[0].right == "reference"
    assert not findings.not_compared


def test_calls_from_one_line_that_show_one_fault_are_one_finding():
    def doubled_gradient(x, y):
        return 2 * x * y - (x * y).detach()

    x, y = paddle.ones([2]).requires_grad_(), paddle.ones([2]).requires_grad_()
    with opdiff.record() as calls:
        sum(paddle.multiply(x, other) for other in (y, y.detach())).sum().backward()
    findings = calls.check(opdiff.patched("paddle", {"paddle.multiply": doubled_gradient}), progress=False)
    assert [x.case.api for x in findings] == ["paddle.multiply"]
