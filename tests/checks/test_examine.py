"""Decisions on the way from a case to its record."""

from dataclasses import replace

import numpy as np
import pytest

import opdiff
from opdiff import Case, Recorded
from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings

X = np.linspace(1, 2, 6, dtype="float32")


def damage_the_worker():
    def leave_a_mark(x):
        import builtins

        builtins.damaged = True
        return x

    opdiff.check(Case.pair(leave_a_mark, lambda x: x, X)).assert_match()


def wrong_if_damaged(x):
    import builtins

    return x + 1 if hasattr(builtins, "damaged") else x + 0


def test_a_difference_that_an_earlier_call_caused_is_not_reported():
    case = Case.pair(wrong_if_damaged, lambda x: x, X)
    damage_the_worker()
    assert examine(case, replace(Settings.of(diagnose=False), confirm=False)).verdict == "differs"
    result = opdiff.check(case)
    assert (result.verdict, [note.kind for note in result.notes]) == ("match", ["unstable"])


def test_an_output_that_the_loss_did_not_use_gets_a_zero_upstream_gradient():
    g = np.cos(X[:3])
    results = {"out": [X[:3], X[3:]], "upstream[0]": g, "grad:x": np.concatenate([g, 0 * g])}
    result = opdiff.check(Case.of("paddle.split", X, 2), Recorded(results))
    assert (result.verdict, result.checked) == ("match", ["out[0]", "out[1]", "grad:x"])
    assert not result.upstream["out[1]"].any()


def through_numpy(x):
    import torch

    return torch.from_numpy(np.tanh(x.detach().numpy()))


@pytest.mark.parametrize(
    ("second", "reference", "verdict"),
    [
        (through_numpy, "numpy", "match"),
        (lambda x: np.tanh(x.astype(float)), "numpy", "match"),
        (lambda x: x.detach().tanh() + 0 * np.pi, "torch", "differs"),
        (lambda x: x.no_such_method(np.pi), "torch", "differs"),
    ],
)
def test_numpy_is_the_reference_only_if_the_function_needs_it(second, reference, verdict):
    result = opdiff.check(Case.pair(lambda x: x.tanh(), second, X))
    assert (result.names[1], result.verdict) == (reference, verdict)


def test_a_second_backward_that_raises_breaks_no_rule_of_the_first():
    def square_with_one_backward(x):
        import torch

        class NoBackward(torch.autograd.Function):
            forward = staticmethod(lambda _, x: x.clone())

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(context, g):
                return NoBackward.apply(2 * g * context.saved_tensors[0])

        return Square.apply(x)

    (found,) = opdiff.check(Case.pair(lambda x: x * x, square_with_one_backward, X), order=2).differences
    assert (found.where.kind, found.cause, found.right) == ("grad2", "raises", "subject")
    assert len(found.evidence) == 1 and found.evidence[0].lower().startswith("finite differences")


def test_each_tensor_and_number_in_a_nested_result_is_named():
    def nested(x):
        return {"a": [x + 1, None, []], "b": (x * 2, [1, 2]), 3: 4}

    checked = opdiff.check(Case.pair(nested, nested, X)).checked
    assert checked == ["out[a][0]", "out[b][0]", "out[b][1]", "out[3]", "grad:x"]


@pytest.mark.quick
def test_results_are_equal_only_to_themselves():
    first, second = (opdiff.check("paddle.abs(") for _ in range(2))
    assert first != second and len({first, second, first}) == 2


def test_two_dumps_must_have_the_same_upstream_gradient():
    first, second = (Recorded({"out": -X, "grad:x": -g}, upstream=g) for g in (X, 2 * X))
    with pytest.raises(opdiff.OpdiffError, match="different upstream:out"):
        opdiff.check(Case.of("paddle.neg", X), first, second)


@pytest.mark.parametrize(("size", "summary"), [(4, "only after the twin converts"), (0, "are empty")])
def test_converted_results_are_called_equal_only_if_they_have_values(size, summary):
    result = opdiff.check(f'paddle.argmax(Tensor([{size}, 3],"float32"), axis=1, dtype="int32")')
    assert result.agreement == "converted" and summary in result.summary


@pytest.mark.parametrize("line", ["paddle.nothing(1)", 'torch.abs(Tensor([2],"float32"))'])
def test_the_reason_for_no_twin_is_in_chinese_too(line):
    text = opdiff.check(line, "torch", "paddle").to_markdown("zh")
    assert "算子" in text and "no entry" not in text and "must be" not in text


@pytest.mark.quick
def test_a_torch_line_that_is_too_large_still_has_torch_as_its_subject():
    record = examine('torch.erf(Tensor([1000000, 1000000],"float32"), )', Settings.of("paddle", "torch"))
    assert (record.verdict, record.subject.framework) == ("too-large", "torch")
