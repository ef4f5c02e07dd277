import pickle

import numpy as np
import paddle
import pytest
from paddle import nn
from paddle.nn.functional import softplus

import opdiff

F = "paddle.nn.functional."


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2D(2, 3, 3, padding="SAME"), nn.BatchNorm(3), nn.Dropout())
        self.activation, self.head = softplus, nn.Linear(3, 4)

    def forward(self, x):
        return self.head(self.activation(self.stem(x)).mean([2, 3]) * 2)


def step(net):
    paddle.seed(0)
    net.clear_gradients(False)
    x, labels = paddle.linspace(-1, 1, 96).reshape([3, 2, 4, 4]).sin(), paddle.to_tensor([1, -100, 3])
    loss = nn.functional.cross_entropy(net(x), labels)
    (loss * 5).backward()
    return [
        x.numpy().tobytes() for x in (loss, net.head.weight.grad, net.stem[0].weight.grad, paddle.rand([2]))
    ]


@pytest.fixture(scope="module")
def calls():
    net = Net()
    with opdiff.record(results=True) as calls:
        step(net)
    return calls


def test_calls_inside_layers_count_and_those_inside_operators_do_not(calls):
    assert [(call.layer, call.api.removeprefix(F)) for call in calls][3:11] == [
        ("stem.0", "conv2d"),
        ("stem.1", "batch_norm"),
        ("stem.2", "dropout"),
        ("", "softplus"),
        ("", "paddle.Tensor.mean"),
        ("", "paddle.Tensor.__mul__"),
        ("head", "linear"),
        ("", "cross_entropy"),
    ]
    assert calls[3].line.endswith(f"test_recording.py:{Net.forward.__code__.co_firstlineno + 1}")
    assert calls[10].case.upstream == (5,) and calls[10].case.tensors[1].values.tolist() == [1, -100, 3]


def test_recording_changes_no_result():
    net = Net()
    plain = step(net)
    with opdiff.record():
        assert step(net) == plain


def test_a_replay_seeds_no_generator(monkeypatch):
    """Seeding reaches those of every device, and only the call's own would be restored."""
    x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
    monkeypatch.setattr(paddle, "seed", lambda _: pytest.fail("the user's generators were seeded"))
    with opdiff.record(results=True) as calls:
        paddle.nn.functional.dropout(x).sum().backward()
    assert calls[0].is_replayed


@pytest.mark.parametrize("subject", ["paddle", "recorded"])
def test_the_operators_that_differ_on_this_data_are_listed(calls, subject):
    findings = calls.check(subject, progress=False)
    found = [(x.layer, x.case.api, x.differences[0].where, x.differences[0].right) for x in findings]
    assert found == [
        ("", f"{F}cross_entropy", "out", "reference"),
        ("stem.1", f"{F}batch_norm", "after:running_var", "both"),  # last, since the loss doesn't feel it
    ]
    assert ("random", f"{F}dropout") in [(x.kind, x.what) for x in findings.not_compared]
    assert "grad:input" in findings[0].checked and findings.plot().axes


def test_two_sides_of_one_framework_agree(calls):
    calls.check("paddle", "paddle", progress=False, bitwise=True).assert_match()


def test_everything_is_undone_after_an_exception():
    def state():
        return (
            paddle.add,
            softplus,
            paddle.Tensor.__add__,
            nn.Layer.__call__,
            net.activation,
            paddle._C_ops.relu,
        )

    net = Net()
    before = state()
    with pytest.raises(ValueError, match="InvalidArgument"), opdiff.record() as calls:
        step(net)
        built_inside = Net()
        step(built_inside)
        count = len(calls)
        paddle.ones([2]) @ paddle.ones([3])
    assert state() == before and len(calls) == count + 3
    assert pickle.loads(pickle.dumps(built_inside.activation)) is softplus


def test_equal_calls_are_kept_once_and_inputs_as_they_were():
    x = paddle.to_tensor([1.0, 2.0])
    with opdiff.record() as calls:
        for value in (5.0, 5.0, 7.0):
            x[0] = value
            x.sqrt()
    assert [call.case.tensors[0].values.tolist() for call in calls] == [[1, 2], *[[5, 2]] * 3, [7, 2]]
    calls.check(progress=False).assert_match()


def test_a_gradient_that_the_model_does_not_ask_for_is_not_compared():
    x, label = paddle.to_tensor([0.2, 0.7], stop_gradient=False), paddle.to_tensor([0.0, 1.0])
    with opdiff.record() as calls:
        nn.functional.binary_cross_entropy(x, label).backward()
    calls.check(progress=False).assert_match()


def test_what_is_beyond_the_limit_or_has_no_operator_is_listed(tmp_path):
    large, lstm = paddle.ones([1000]), nn.LSTM(1, 1)
    with opdiff.record(memory=1000) as calls:
        large.exp()
        lstm(paddle.ones([1, 1, 1]))
    assert {(x.kind, x.what) for x in calls.not_recorded} == {
        ("too-large", "paddle.Tensor.exp"),
        ("not-recorded", "paddle._C_ops.rnn"),
    }
    findings = calls.check(progress=False)
    assert "recurrent layer" in repr(findings) and findings.verdict == "no-twin"
    assert "paddle.Tensor.exp(Tensor([1000]" in calls.save(tmp_path / "calls.txt").read_text()


def test_saved_calls_read_back_with_their_values(calls, tmp_path):
    lines = calls.save(tmp_path / "calls.txt").read_text().splitlines()
    assert [opdiff.Case.parse(line).tensors for line in lines] == [call.case.tensors for call in calls]
    assert np.array_equal(opdiff.Case.parse(lines[10]).upstream, [5])


def test_an_optimizers_kernel_and_a_cast_from_bfloat16_are_judged_as_recorded():
    class Widen(nn.Layer):
        def forward(this, x):
            return x.astype("bfloat16").astype("float32") / 3

    net = nn.Sequential(nn.Linear(2, 2), Widen())
    optimizer = paddle.optimizer.Momentum(0.1, parameters=net.parameters())
    with opdiff.record(results=True) as calls:
        net(paddle.ones([1, 2])).sum().backward()
        optimizer.step()
    findings = calls.check("recorded", progress=False)
    assert findings.verdict == "match" and "invalid" not in [x.kind for x in findings.not_compared]
    assert {call.layer for call in calls if call.api.endswith("astype")} == {"1"}


def test_a_call_without_a_kernel_prevents_a_match():
    x = paddle.ones([2]).astype("bfloat16")
    with opdiff.record() as calls:
        paddle.ones([2]).exp()
        x.stop_gradient = False
        paddle.concat([x, x])  # whose gradient has none
    assert calls.check(progress=False).verdict == "no-kernel"


def test_misuse_is_named(calls):
    with pytest.raises(opdiff.OpdiffError, match="already running"), opdiff.record(), opdiff.record():
        pass
    with pytest.raises(opdiff.OpdiffError, match="no operator was called"):
        opdiff.record().check()
    with opdiff.record() as bare:
        paddle.ones([1])
    with pytest.raises(opdiff.OpdiffError, match="results=True"):
        bare.check("recorded")
