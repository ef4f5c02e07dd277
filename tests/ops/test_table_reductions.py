"""Reductions, sorting and linear algebra: the translations, recipes and definitions that are easy to get wrong."""

import warnings

import numpy as np
import pytest

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.ops.binding import bind
from opdiff.ops.drawing import Arguments, draw_inputs
from opdiff.ops.facts import evaluate


def tensor(shape, values=None, dtype="float32"):
    return f'Tensor({shape},"{dtype}"{f",values={values}" if values else ""})'


def drawn(line, seed=0):
    binding = bind(Case.parse(line))
    inputs = draw_inputs(binding, seed)
    return binding.op, Arguments(binding.named, lambda name: dtypes.widen(inputs[name]))


def defined(line):
    op, arguments = drawn(line)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return evaluate(op.facts.definition, arguments)


def twin_record(line):
    return examine(line, Settings.of("torch", "torch"))


CUBE, TIES = tensor([2, 3, 4]), tensor([7], [3, 1, 3, 2, 1, 3, 0])
SPECIAL = tensor([2, 4], "[1,nan,3,3,inf,2,2,-inf]")


@pytest.mark.parametrize(
    "line",
    [
        f"paddle.prod({CUBE}, list[0,-1,], True)",
        f"paddle.count_nonzero({CUBE}, list[-3,2,], True)",
        f"paddle.var({CUBE}, tuple(0,1,), False, True)",
        f"paddle.nanmedian({CUBE}, list[0,2,], True)",
        f"paddle.quantile({CUBE}, list[0.2,0.7,], list[2,0,], True)",
        f'paddle.unique({TIES}, True, True, True, dtype="int32")',
        f"paddle.unique_consecutive({tensor([9, 1])}, True, True, 0)",
        f"paddle.searchsorted({tensor([2, 5])}, {tensor([2, 6])}, right=True)",
        f"paddle.matmul({tensor([3])}, {tensor([2, 4, 3])}, False, True)",
        f"paddle.tensordot({CUBE}, {tensor([3, 2, 4, 5])}, list[list[0,1,2,],list[1,0,],])",
        f"paddle.cross({tensor([3, 2, 3])}, {tensor([3, 2, 3])})",
        f"paddle.linalg.norm({tensor([3, 4])}, 1)",
        f"paddle.linalg.norm({CUBE}, 1, list[2,1,])",
        f"paddle.linalg.triangular_solve({tensor([4, 4])}, {tensor([4, 2])}, False, True)",
        f"paddle.linalg.matrix_rank({tensor([2, 5, 5])}, atol=0.1, rtol={tensor([2])})",
        f'paddle.fft.ihfftn({CUBE}, list[2,5,], norm="ortho")',
    ],
)
def test_an_argument_form_means_the_same_to_paddle_the_twin_and_the_definition(line):
    record = examine(line, Settings.of(audit=True))
    assert record.verdict == "match", record.summary
    assert [note.summary for note in record.notes if note.kind == "shared-error"] == []


@pytest.mark.parametrize(
    "line",
    [
        *(
            f"paddle.{name}({x}, axis=1)"
            for name in ("sum", "nansum", "mean", "prod", "logsumexp", "all", "cumsum", "sort", "linalg.norm")
            for x in (SPECIAL, tensor([2, 0]))
        ),
        f"paddle.cummax({SPECIAL}, 1)",
        f"paddle.argsort({SPECIAL}, 1, True, True)",
        f"paddle.median({SPECIAL}, 0)",
        f"paddle.sum({tensor([])}, -1)",
        f"paddle.fft.hfft2({tensor([3, 4], dtype='complex64')})",
    ],
)
def test_definitions_hold_for_empty_and_non_finite_inputs(line):
    expected = defined(line)
    outputs = twin_record(line).runs[0].outputs.values()
    for output, truth in zip(outputs, expected if isinstance(expected, tuple) else [expected], strict=True):
        assert output.shape == truth.shape
        np.testing.assert_allclose(output, truth, rtol=1e-5, atol=1e-5)


def test_definitions_are_exact_for_integers():
    assert defined(f"paddle.sum({tensor([2], [2**60, 1], 'int64')})") == 2**60 + 1
    assert defined(f"paddle.cumsum({tensor([2], [2**31 - 1], 'int32')})").tolist() == [2**31 - 1, 2**32 - 2]
    assert defined(f"paddle.dot({(x := tensor([1], [2**20], 'int32'))}, {x})") == 2**40


def test_the_median_of_two_tied_elements_gives_each_half_the_gradient():
    record = twin_record(f"paddle.median({tensor([4], [0, 2, 2, 5])}, 0) upstream=[1]")
    assert record.runs[0].array("grad:x").tolist() == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize("seed", range(3))
def test_matrices_are_fit_for_their_operator(seed):
    x = drawn(f"paddle.linalg.inv({tensor([3, 40, 40])})", seed)[1]["x"]
    assert np.linalg.cond(x).max() < 4
    x = drawn(f"paddle.linalg.qr({tensor([6, 20])})", seed)[1]["x"]
    assert np.linalg.cond(x[:, :6]) < 4
    x = drawn(f"paddle.linalg.cholesky({tensor([9, 9], dtype='complex64')})", seed)[1]["x"]
    assert (x == x.conj().T).all() and x.imag.any() and np.linalg.eigvalsh(x).min() > 0.4


def test_drawn_values_tell():
    assert 1e-6 < abs(defined(f"paddle.prod({tensor([100000])})")) < 1e6
    assert set(defined(f"paddle.all({tensor([30, 50], dtype='bool')}, 1)")) == {False, True}
    assert np.isnan(drawn(f"paddle.nansum({tensor([8])})")[1]["x"]).sum() == 1


def test_tensors_in_a_list_of_axes_repeat_none():
    axis = tensor([1], dtype="int64")
    arguments = drawn(f"paddle.sum({CUBE}, list[{axis},-3,{axis},])")[1]
    assert [int(np.ravel(item)[0]) for item in arguments["axis"]] == [1, -3, 2]
