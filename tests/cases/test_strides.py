"""A case keeps the layout of the arrays that it is made from."""

import numpy as np
import pytest

import opdiff
from opdiff import Case

X = np.arange(6, dtype="float32").reshape(3, 2)


@pytest.mark.parametrize(
    ("array", "strides"),
    [
        (X, None),
        (X.T, (1, 2)),
        (X[::2], (4, 1)),
        (np.broadcast_to(X[0], (3, 2)), (0, 1)),
        (X[::-1], None),
        (X[:0].T, None),
    ],
)
def test_a_line_keeps_the_strides_of_an_input_and_of_the_upstream(array, strides):
    case = Case.of("paddle.tanh", array)
    assert case.tensors[0].strides == strides
    if array.size:
        case = case.with_upstream(array)
        assert case.upstream_strides == strides
    assert Case.parse(f"See `{case}`.") == case


def test_each_frameworks_tensors_keep_their_strides():
    def strides(x):
        import opdiff

        return opdiff.Case.of("paddle.tanh", x).tensors[0].strides

    result = opdiff.check(Case.pair(strides, strides, X.T), "torch", "paddle")
    assert [run.array("out").tolist() for run in result.runs] == [[1, 2], [1, 2]]


def test_a_pair_may_overwrite_a_transposed_input():
    assert opdiff.check(Case.pair(lambda x: x.tanh_(), lambda x: x.tanh_(), X.T)).verdict == "match"


def reads_its_upstream_as_contiguous(x):
    import torch

    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, g):
            return 2 * g.as_strided(g.shape, (g.shape[1], 1))

    return Double.apply(x)


def test_a_fault_that_needs_a_strided_upstream_survives_saving_and_its_test(tmp_path):
    case = Case.pair(reads_its_upstream_as_contiguous, lambda x: 2 * x, X.T.copy())
    assert opdiff.check(case.with_upstream(X.T.copy()), "torch").verdict == "match"

    result = opdiff.check(case.with_upstream(X.T), "torch")
    assert [(d.where, d.cause, d.right) for d in result.differences] == [("grad:x", "layout", "reference")]
    loaded = opdiff.load(result.save(tmp_path / "result"))
    assert loaded.case.upstream_strides == (1, 2)
    assert ".as_strided([2, 3], [1, 2])" in loaded.to_script()
    assert ".as_strided([2, 3], [1, 2])" in loaded.to_test()


def test_paddles_backward_gets_the_upstream_with_its_strides():
    line = 'paddle.Tensor.view(Tensor([6],"float32"), list[2,3,], )'
    assert opdiff.check(line, "paddle@3.0.0", upstream=X.T.copy()).verdict == "match"
    result = opdiff.check(line, "paddle@3.0.0", upstream=X.T)
    assert [(d.where, d.cause, d.right) for d in result.differences] == [("grad:x", "raises", "reference")]
    assert "register_hook" in result.to_test()
