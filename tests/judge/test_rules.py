"""A rule for the differing elements is stated only if it survives new inputs."""

import numpy as np
import pytest
from planting import check, sine, with_gradient

import opdiff

pytestmark = pytest.mark.usefixtures("without_mechanisms")


def rules(result):
    assert result.verdict == "differs"
    return {d.rule for d in result.differences}


@pytest.mark.parametrize("values", [[0.5, 0.7, 1], [-2.5, 1.5, 4.5, 1]])
def test_a_rule_about_halves_is_tried_on_other_halves(values):
    line = f'paddle.round(Tensor([{len(values)}],"float32",values={values}))'
    assert rules(opdiff.check(line, "paddle@3.0.0")) == {"|x| mod 2 = 0.5"}


@pytest.mark.parametrize(
    ("points", "rule"), [([0.5], "x = 0.5"), ([0.5, -0.5], "|x| = 0.5"), ([-1, 2], None)], ids=str
)
def test_points_are_no_range_and_no_rule_about_halves(points, rule):
    def wrong_at_the_points(x, name=None):
        return x.sin() / x.cos() + sum((x == point).astype(x.dtype) for point in points)

    side = opdiff.patched("paddle", {"paddle.tan": wrong_at_the_points})
    line = f'paddle.tan(Tensor([{len(points) + 1}],"float32",values={[*points, 1]}))'
    assert rules(opdiff.check(line, side)) == {rule}


@pytest.mark.parametrize(
    "call",
    [
        'nn.functional.cross_entropy(Tensor([2,2],"float64",values=[1,2,3,1]), Tensor([2],"int64",values=[0,-100]))',
        'nn.functional.kl_div(Tensor([2],"float64",values=[-1,-2]), Tensor([2],"float64",values=[-1,0.5],stop_gradient=True), "none")',
        'ldexp(Tensor([2],"float64",values=[1,3]), Tensor([2],"int32",values=[2,-2]))',
        'logcumsumexp(Tensor([3],"float32",values=[1,inf,inf],stop_gradient=True), 0)',
    ],
    ids=["label = 0", "input = label", "y = -2", "from index 2"],
)
def test_a_coincidence_is_no_rule(call):
    assert rules(opdiff.check(f"paddle.{call}")) == {None}


def test_a_position_is_a_rule_too():
    def later_batches(g, x):
        return g * g.new_tensor([1, 2, 2])[:, None, None]

    x = np.random.default_rng(0).uniform(0.5, 1, (3, 2, 2))
    (difference,) = check(with_gradient(sine, later_batches), sine, x).differences
    assert "every batch after the first" in difference.rule
