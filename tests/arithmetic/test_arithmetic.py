"""Pairs of functions with known arithmetic, so that the answers hold on every processor."""

from fractions import Fraction

import numpy as np
import pytest

import opdiff
from opdiff.arithmetic.formulas import fma

X, Y, Z = np.random.default_rng(0).uniform(0.2, 3, (3, 200)).astype("float32")


def pair(first, second, *args):
    return opdiff.check(opdiff.Case.pair(first, second, *args), "torch", "torch", bitwise=True)


def formulas(found):
    return [side["formula"] for side in found.to_dict().values()]


@pytest.mark.parametrize(
    ("first", "second", "expected", "sentence"),
    [
        (lambda x, y: x / y, lambda x, y: x * (1 / y), ["x / y", "x * (1 / y)"], "reciprocal"),
        (lambda x, y: x + y + 0.1, lambda x, y: x + (y + 0.1), ["(x + y) + 0.1", "x + (y + 0.1)"], "order"),
    ],
)
def test_it_reads_off_each_sides_formula(first, second, expected, sentence):
    found = pair(first, second, X, Y).arithmetic("out")
    assert formulas(found) == expected
    assert sentence in " ".join(found.differences)


def test_a_backward_that_no_source_shows_is_found_by_enumeration():
    def custom(x):
        import torch

        class Custom(torch.autograd.Function):
            forward = staticmethod(lambda ctx, t: ctx.save_for_backward(t) or t.clone())
            backward = staticmethod(lambda ctx, dy: dy / (ctx.saved_tensors[0].square() + 1))

        return Custom.apply(x)

    formula = pair(custom, lambda x: x + 0, X).arithmetic("grad:x").subject.formula
    assert eval(formula, {"x": Y, "g": Z}).tobytes() == (Z / (Y * Y + 1)).tobytes()


def test_a_widened_intermediate_is_a_cast():
    def wide(x, y):
        return (x.float() / y.float() + x.float()).half()

    found = pair(wide, lambda x, y: x / y + x, X.astype("float16"), Y.astype("float16")).arithmetic("out")
    assert found.reference.formula == "x / y + x"
    assert found.subject.formula.startswith("float16(")
    assert "Only subject keeps intermediates in float32." in found.differences


def test_a_bitwise_finding_shows_it_in_both_languages():
    result = opdiff.check('paddle.log(Tensor([64],"float32"))', bitwise=True)
    assert formulas(result.arithmetic("grad:x")) == ["g * (1 / x)", "g / x"]
    for text in (repr(result), result._repr_html_(), result.to_markdown()):
        assert "paddle multiplies by a reciprocal" in text
    assert "paddle 用乘以倒数代替了除法" in result.to_markdown("zh")
    assert "reciprocal" not in repr(opdiff.check(result.case))


def test_a_tail_with_another_formula_gives_none_for_the_whole():
    def with_tail(x, y):
        import torch

        return torch.cat([(x / y)[:32], (x * (1 / y))[32:]])

    found = pair(with_tail, lambda x, y: x / y, X[:35], Y[:35]).arithmetic("out")
    assert formulas(found) == [None, "x / y"]
    assert "The other 3, from flat index 32, are x * (1 / y)" in found.subject.summary


def test_the_order_of_a_sum_is_measured():
    def odd(x):
        return ((x[0] + x[4]) + x[1]) + (x[2] + x[3])

    found = pair(odd, lambda x: x.double().sum().float(), X[:5]).arithmetic("out")
    assert found.subject.formula == "((x[0] + x[4]) + x[1]) + (x[2] + x[3])"
    assert "in float64" in found.reference.summary


def test_a_long_sum_is_described():
    def lanes(x):
        return sum(x[0::2]) + sum(x[1::2])

    found = pair(lanes, lambda x: sum(x), X[:40]).arithmetic("out")
    assert formulas(found) == [None, None]
    assert found.subject.summary.endswith("t[0:39:2] + t[1:40:2].")
    assert found.reference.summary.endswith("t[0:40].")


@pytest.mark.parametrize(("size", "expected"), [(200, "-(g / x) / x"), (8, None)])
def test_a_dump_gets_a_formula_if_it_has_enough_values(size, expected, tmp_path):
    x, g = X[:size], Y[:size]
    dump = opdiff.Recorded({"out": 1 / x, "grad:x": -g / x / x}, inputs={"x": x}, upstream=g)
    result = opdiff.check(f'paddle.reciprocal(Tensor([{size}],"float32"))', dump, bitwise=True)
    assert result.arithmetic("grad:x").subject.formula == expected
    assert opdiff.load(result.save(tmp_path / "result")).arithmetic("grad:x").subject.formula == expected


def test_a_side_that_disagrees_with_itself_is_told_with_its_cure():
    def racy(x):
        import torch

        is_ordered = torch.are_deterministic_algorithms_enabled()
        return sum(x if is_ordered else x[np.random.default_rng().permutation(len(x))])

    def always(x):
        return sum(x[np.random.default_rng().permutation(len(x))])

    found = pair(racy, always, X).arithmetic("out")
    assert formulas(found) == [None, None]
    assert found.subject.summary.endswith("With use_deterministic_algorithms=True they do not.")
    assert "even with" in found.reference.summary


def test_what_is_neither_elementwise_nor_a_sum_has_no_formula():
    result = opdiff.check('paddle.nn.functional.softmax(Tensor([8, 6],"float32"))')
    assert formulas(result.arithmetic("out")) == [None, None]


@pytest.mark.quick
def test_fma_rounds_once_in_float64():
    a, b, c = np.random.default_rng(0).normal(size=(3, 200))
    exact = [float(Fraction(p) * Fraction(q) + Fraction(r)) for p, q, r in zip(a, b, c, strict=True)]
    assert fma(a, b, c).tolist() == exact != (a * b + c).tolist()


def test_the_gradient_of_a_running_sum_runs_from_the_end():
    found = opdiff.check('paddle.cumsum(Tensor([3],"float32"), 0)').arithmetic("grad:x")
    assert found.subject.formula == "[(g[2] + g[1]) + g[0], g[2] + g[1], g[2]]"


def test_a_branch_is_not_imitated_by_terms_that_cancel():
    found = opdiff.check('paddle.clip(Tensor([80],"float32"), -1, 1)').arithmetic("grad:x")
    assert all(formula is None or "where" in formula for formula in formulas(found))
