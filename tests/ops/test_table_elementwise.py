"""The translations, recipes and facts of the elementwise and sparse families."""

import numpy as np
import pytest

import opdiff
from opdiff.ops.binding import bind
from opdiff.ops.drawing import draw_inputs


def drawn(line):
    return draw_inputs(bind(opdiff.Case.parse(line)), seed=0)


def findings(line, **options):
    return [(d.where, d.cause, d.right) for d in opdiff.check(line, **options).differences]


@pytest.mark.parametrize(
    "line",
    [
        'paddle.bitwise_right_shift(Tensor([6],"int8",values=[-128,-3,77]), Tensor([6],"int8",values=[0,7]), False)',
        'paddle.Tensor.__rrshift__(Tensor([8],"int16"), -300)',
        'paddle.Tensor.__rsub__(Tensor([4],"bool"), 2)',
        'paddle.Tensor.__sub__(Tensor([4],"float32"), True)',
        'paddle.Tensor.__rpow__(Tensor([4],"float32"), 3)',
        'paddle.Tensor.__mul__(Tensor([8],"float16"), complex(0.3,1.7))',
        'paddle.scale(Tensor([4],"int32"), 3.0, 2.0, False)',
        'paddle.clip(Tensor([8],"int64"), -2.5, 3)',
        'paddle.logit(Tensor([3],"float32",values=[-1,0.5,2]), 0.25)',
        'paddle.round(Tensor([4],"complex64"))',
        'paddle.isclose(Tensor([8],"float32"), Tensor([8],"float32"), Tensor([1],"float64"))',
        'paddle.frexp(Tensor([8],"float64"))',
        'paddle.where(Tensor([3, 4],"int32"))',
        'paddle.nn.functional.prelu(Tensor([2, 3, 4, 5],"float32"), Tensor([5],"float32"), "NHWC")',
        'paddle.nn.functional.maxout(Tensor([1, 2, 2, 6],"float32"), 3, -1)',
        'paddle.nn.functional.selu(Tensor([8],"float32"), 1.5, 0.5)',
        'paddle.sparse.sqrt(Tensor([3],"float32",values=[0,4,9]))',
        'paddle.sparse.nn.functional.softmax(Tensor([2, 3],"float32",values=[1,0,2,0,0,0]))',
        'paddle.sparse.nn.functional.max_pool3d(Tensor([1, 1, 1, 4, 1],"float32",values=[-1,0,0,0]), [1,1,2])',
    ],
)
def test_translations_agree(line):
    assert opdiff.check(line).verdict == "match"


def test_only_halves_may_round_either_way():
    line = 'paddle.round(Tensor([3],"float32",values=[0.5,2.5,2.4]))'
    assert findings(line, subject="paddle@3.0.0") == [("out", "forward-formula", "both")]
    (halves,) = bind(opdiff.Case.parse(line)).op.facts.conventions
    assert halves.where(np.array([-2.5, 2.4, 3.0]), 0).tolist() == [True, False, False]


def test_refusing_to_mix_integers_is_a_convention():
    line = 'paddle.multiply(Tensor([2],"int32"), Tensor([2],"int64"))'
    assert findings(line) == [("out", "raises", "both")]


def test_logit_with_a_zero_eps_is_a_convention():
    found = findings('paddle.logit(Tensor([3],"float32",values=[-1,0.5,2]), 0.0)')
    assert [right for where, _, right in found if where == "out"] == ["both"]


def test_integer_formulas_are_exact():
    line = 'paddle.Tensor.__pow__(Tensor([1],"int64",values=[7]), Tensor([1],"int64",values=[22]))'
    assert [right for _, _, right in findings(line, subject="paddle@3.0.0")] == ["reference"]


@pytest.mark.parametrize("y", ['Tensor([4, 8],"float32")', "0.75"])
def test_compared_operands_are_sometimes_equal(y):
    inputs = drawn(f'paddle.less_equal(Tensor([4, 8],"float32"), {y})')
    assert 0 < (inputs["x"] == inputs.get("y", 0.75)).mean() < 1


def test_isclose_sees_both_answers():
    x, y = drawn('paddle.isclose(Tensor([32],"float32"), Tensor([32],"float32"))').values()
    assert 0 < np.isclose(x, y).mean() < 1


def test_clip_bounds_are_in_order():
    assert drawn('paddle.clip(Tensor([4],"float32"), 5, Tensor([],"float32"))')["max"] > 5


def test_sparse_inputs_hold_zeros():
    x = drawn('paddle.sparse.asin(Tensor([4, 6],"float32"))')["x"]
    assert 0 < (x == 0).mean() < 0.5
    assert np.abs(x).max() < 1
