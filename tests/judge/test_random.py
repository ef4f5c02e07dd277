"""Random operators: their distributions, and their gradients under a fixed seed."""

import numpy as np
import pytest

import opdiff
from opdiff import dtypes
from opdiff.judge.draws import contrast

F = "paddle.nn.functional"
GUMBEL = f'{F}.gumbel_softmax(Tensor([1, 3],"float64",values=[0,1,2]), temperature=0.5, ) upstream=[1,0,0]'
SIZE = 512, 24
X = np.linspace(-2, 2, SIZE[1])


def findings(result):
    return [(d.where, d.cause, d.right) for d in result.differences]


def test_a_gradient_is_held_to_its_own_forward():
    result = opdiff.check(GUMBEL)
    assert findings(result) == [("grad:x", "gradient-formula", "reference")]
    assert "paddle.seed(0)" in result.to_script()


def test_a_distribution_is_held_to_its_definition():
    result = opdiff.check('paddle.Tensor.geometric_(Tensor([4],"float32"), 0.3, )')
    assert findings(result) == [("out", "forward-formula", "reference")]


def test_a_surrogate_gradient_is_not_blamed_for_missing_the_finite_differences():
    result = opdiff.check(f'{F}.gumbel_softmax(Tensor([2, 3],"float32"), hard=True, )')
    assert findings(result) == [("grad:x", "gradient-formula", "undecided")]


@pytest.mark.parametrize(
    ("line", "checked"),
    [
        (f'{F}.dropout(Tensor([4, 6],"float32"), 0.3, )', ["out", "grad:x"]),
        ("paddle.uniform(list[6,], seed=7, )", ["out"]),
        ("paddle.empty(list[6,], )", ["out"]),
    ],
)
def test_honest_and_unset_values_raise_no_alarm(line, checked):
    result = opdiff.check(line)
    assert (result.verdict, result.checked) == ("random", checked)


def dropout(rng, p=0.3, scale=1 / 0.7, size=SIZE):
    return X * (rng.random(size) > p) * scale


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("other", "differs"),
    [
        ({}, False),
        ({"scale": (1 + 1e-4) / 0.7}, False),
        ({"p": 0.4}, True),
        ({"scale": 1}, True),
        ({"size": (SIZE[0], 1)}, True),
    ],
)
def test_samples_differ_by_rate_scale_and_dependence_but_not_by_rounding(dtype, other, differs):
    rng = np.random.default_rng(0)
    a, b = (dtypes.cast(x, dtype) for x in (dropout(rng), dropout(rng, **other)))
    assert bool(contrast(a, b, ("a", "b"))) == differs


def test_heavy_tails_and_dependent_elements_raise_no_alarm():
    rng = np.random.default_rng(0)
    for _ in range(20):
        a, b = rng.standard_cauchy((2, 128, 1)) * X
        assert not contrast(a, b, ("a", "b"))
