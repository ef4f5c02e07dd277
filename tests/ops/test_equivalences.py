"""Results that are not unique: every valid answer has the same canonical form, and no invalid one has."""

import numpy as np
import pytest

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.ops.binding import bind
from opdiff.ops.drawing import Arguments, draw_inputs
from opdiff.ops.facts import evaluate

X = 'Tensor([5],"float64",values=[3,7,7,1,3])'


def prepared(line):
    """The input, and a function that tells for each output whether two answers have one canonical form."""
    binding = bind(Case.parse(line))
    inputs = draw_inputs(binding, 0)
    arguments = Arguments(binding.named, lambda name: dtypes.widen(inputs[name]))
    canonical = binding.op.facts.equivalence.canonical

    def alike(*answers):
        a, b = (evaluate(canonical, arguments, outputs=[np.asarray(x) for x in parts]) for parts in answers)
        return [np.allclose(x, y, rtol=1e-9, atol=0) for x, y in zip(a, b, strict=True)]

    return arguments["x"], alike


@pytest.mark.parametrize(
    ("line", "answer", "other", "expected"),
    [
        (f"paddle.topk({X}, 2)", ([7, 7], [1, 2]), ([7, 7], [2, 1]), [True, True]),
        (f"paddle.topk({X}, 2)", ([7, 7], [1, 2]), ([7, 7], [1, 1]), [True, False]),
        (f"paddle.topk({X}, 2)", ([7, 7], [1, 2]), ([7, 7], [1, -3]), [False, False]),
        (f"paddle.topk({X}, 3)", ([7, 7, 3], [1, 2, 0]), ([3, 7, 7], [4, 1, 2]), [False, False]),
        (f"paddle.topk({X}, 3, sorted=False)", ([7, 7, 3], [1, 2, 0]), ([3, 7, 7], [4, 1, 2]), [True, True]),
        (
            f"paddle.topk({X}, 3, sorted=False)",
            ([7, 7, 3], [1, 2, 0]),
            ([3, 7, 7], [1, 2, 0]),
            [False, False],
        ),
        (f"paddle.kthvalue({X}, 2)", (3, 0), (3, 4), [True, True]),
        (f"paddle.kthvalue({X}, 2)", (3, 0), (3, 3), [True, False]),
        (f"paddle.argmax({X})", (1,), (2,), [True]),
        (f"paddle.argmax({X})", (1,), (5,), [False]),
        ('paddle.argmax(Tensor([2],"float64",values=[1,1.0000000000000002]))', (1,), (0,), [False]),
        (f"paddle.argsort({X})", ([3, 0, 4, 1, 2],), ([3, 4, 0, 2, 1],), [True]),
        (f"paddle.argsort({X})", ([3, 0, 4, 1, 2],), ([3, 0, 0, 1, 2],), [False]),
        (f"paddle.argsort({X}, stable=True)", ([3, 0, 4, 1, 2],), ([3, 4, 0, 2, 1],), [False]),
        (
            f"paddle.cummax({X})",
            ([3, 7, 7, 7, 7], [0, 1, 1, 1, 1]),
            ([3, 7, 7, 7, 7], [0, 1, 2, 2, 2]),
            [True, True],
        ),
        (
            f"paddle.cummax({X})",
            ([3, 7, 7, 7, 7], [0, 1, 1, 1, 1]),
            ([3, 7, 7, 7, 7], [0, 2, 2, 2, 2]),
            [True, False],
        ),
        (f"paddle.mode({X})", (3, 4), (7, 1), [True, True]),
        (f"paddle.mode({X})", (3, 4), (7, 4), [False, False]),
        (f"paddle.mode({X})", (3, 4), (1, 3), [False, False]),
    ],
)
def test_indices_of_ties(line, answer, other, expected):
    assert prepared(line)[1](answer, other) == expected


def test_singular_vectors_may_turn_only_in_pairs():
    x, alike = prepared('paddle.linalg.svd(Tensor([2,4,3],"complex128"))')
    u, s, vh = answer = np.linalg.svd(x, full_matrices=False)
    phases = np.exp(1j * np.arange(3))
    assert all(alike(answer, (u * phases, s, vh / phases[:, None])))
    assert not alike(answer, (u, s, vh / phases[:, None]))[2]
    assert not alike(answer, (u * 2, s, vh / 2))[0]


def test_a_repeated_eigenvalue_allows_any_orthonormal_basis():
    _, alike = prepared('paddle.linalg.eigh(Tensor([2,2],"float64",values=[2,0,0,2]))')
    assert all(alike(([2, 2], np.eye(2)), ([2, 2], [[0.6, -0.8], [0.8, 0.6]])))
    assert not alike(([2, 2], np.eye(2)), ([2, 2], [[1, 1], [0, 0]]))[1]


def test_eigenvalues_may_move_only_with_their_vectors():
    x, alike = prepared('paddle.linalg.eig(Tensor([5,5],"float64"))')
    values, vectors = answer = np.linalg.eig(x)
    assert all(alike(answer, (values[::-1], 1j * vectors[:, ::-1])))
    assert not any(alike(answer, (values[::-1], vectors)))


def test_q_and_r_may_change_sign_only_together():
    x, alike = prepared('paddle.linalg.qr(Tensor([4,3],"float64"))')
    q, r = answer = np.linalg.qr(x)
    assert all(alike(answer, (-q, -r)))
    assert not any(alike(answer, (-q, r)))
    assert not alike(answer, (q[:, ::-1], r[::-1]))[1]


def test_either_of_two_equal_pivots_will_do():
    _, alike = prepared('paddle.linalg.lu(Tensor([2,2],"float64",values=[1,2,-1,3]))')
    answer = [[1.0, 2], [-1, 5]], [1, 2]
    assert all(alike(answer, ([[-1.0, 3], [-1, 5]], [2, 2])))
    assert not any(alike(answer, (answer[0], [2, 2])))


@pytest.mark.parametrize(
    "line",
    [
        'paddle.linalg.svd(Tensor([4,17],"float64"))',
        'paddle.linalg.eigh(Tensor([24,24],"float32"))',
        'paddle.topk(Tensor([3,20],"float32"), 5, sorted=False)',
        'paddle.mode(Tensor([6,8],"float32"))',
    ],
)
def test_gradients_agree_whichever_answer_each_side_chose(line):
    record = examine(line, Settings.of())
    assert record.verdict == "match", record.summary
    assert "grad:x" in record.checked
