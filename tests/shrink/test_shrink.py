"""Shrinking, scaling down, and testing formulas, against the real frameworks."""

import os
from dataclasses import replace

import numpy as np
import pytest

import opdiff
from opdiff import Case, OpdiffError
from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.errors import OutOfTime
from opdiff.shrink import editing
from opdiff.shrink.scale import examine_scaled, scaled_down
from opdiff.shrink.shrink import shrink
from opdiff.sides import pool

pytestmark = pytest.mark.usefixtures("without_mechanisms")

OLD = "paddle@3.0.0"


def causes(result):
    return {(d.where, d.cause) for d in result.differences}


def shapes(result):
    return [x.shape for x in result.case.tensors]


@pytest.mark.parametrize("seed", range(3))
def test_a_huge_logit_ends_as_one_element(seed):
    line = 'paddle.Tensor.logit(x=Tensor([143165577, 3, 2, 5],"float32"), )'
    small = shrink(examine_scaled(line, Settings.of(OLD, seed=seed)))
    assert shapes(small) == [(1,)]
    assert causes(small) == {("grad:x", "nan-fill")}
    assert small.inputs["x"][0] in (-1, 2)


def test_the_line_is_a_whole_reproducer_under_any_seed():
    line = 'paddle.gather(Tensor([5, 7, 3],"float32"), Tensor([6],"int64"), axis=1, name=None, )'
    small = opdiff.check(line, OLD).shrink()
    again = opdiff.check(str(small.case), OLD, seed=99)
    assert small.inputs["x"].size <= 4 and "name" not in str(small.case)
    assert causes(again) == causes(small) == {("grad:x", "gradient-formula")}
    np.testing.assert_array_equal(again.values("grad:x")[1], small.values("grad:x")[1])


def test_an_index_follows_its_argument_down_and_stays_in_range():
    line = 'paddle.nn.functional.embedding(Tensor([4, 30],"int64"), Tensor([500, 16],"float32"), padding_idx=317)'
    small = opdiff.check(line).shrink()
    ids, weight = small.inputs.values()
    assert ("out", "masked-output") in causes(small)
    assert weight.size <= 3 and small.case.kwargs["padding_idx"] in ids and ids.max() < len(weight)


def test_ties_that_lie_apart_are_kept_together():
    small = opdiff.check('paddle.max(Tensor([7],"float32",values=[4.25,1,2,0,3,-1,4.25]), )', OLD).shrink()
    assert small.inputs["x"].tolist() == [1, 1]


def test_an_upstream_that_matters_is_kept():
    line = 'paddle.reciprocal(Tensor([3],"float32",values=[0.5,1.2345e-20,7]), ) upstream=[1,1.5e-05,1]'
    small = opdiff.check(line).shrink()
    assert str(small.case) == 'paddle.reciprocal(Tensor([1],"float32",values=[1e-20]), ) upstream=[1e-05]'


def test_a_crash_shrinks():
    def dies_on_nan(x):
        if bool((x != x).any()):
            os.abort()
        return x

    x = np.arange(60, dtype="float32").reshape(3, 4, 5)
    x[2, 1, 3] = np.nan
    small = opdiff.check(Case.pair(dies_on_nan, lambda x: x, x)).shrink()
    assert small.verdict == "crash" and shapes(small) == [(1,)] and np.isnan(small.inputs["x"]).all()


def test_a_spent_budget_still_gives_the_finding():
    result = opdiff.check('paddle.logit(Tensor([4, 4],"float32"), )', OLD)
    unshrunk = result.shrink(1e-9)
    assert shapes(unshrunk) == [(4, 4)] and causes(unshrunk) == causes(result)
    with pytest.raises(OpdiffError, match="positive number of seconds"):
        result.shrink(0)


def test_a_match_has_nothing_to_shrink():
    result = opdiff.check('paddle.abs(Tensor([4],"float32"), )')
    assert result.shrink().case == result.case


@pytest.mark.parametrize(
    "line",
    [
        'paddle.reshape(Tensor([65536, 70000],"float32"), list[7,65536,10000,], )',
        'paddle.reshape(Tensor([900, 40, 100000],"float32"), list[-1,500,200,], )',
        'paddle.split(Tensor([3000000000],"float32"), list[1000000000,2000000000,], )',
        'paddle.topk(Tensor([4000000000],"int32"), 3000000000, )',
        'paddle.broadcast_to(Tensor([1, 3],"float32"), list[2000000000,3,], )',
        'paddle.outer(Tensor([3000000000],"float32"), Tensor([2000000000],"float32"), )',
        "paddle.zeros(list[5000000000,], )",
    ],
)
def test_a_scaled_call_stays_valid(line):
    record = examine_scaled(line, Settings.of())
    sizes = [x.size for x in (*record.inputs.values(), *record.runs[1].outputs.values())]
    assert record.checked and 200_000 < max(sizes) <= 2_000_000
    assert "2^31" in record.notes[-1].summary


def test_related_axes_are_scaled_alike():
    case = Case.parse('paddle.matmul(Tensor([3, 900000000],"float32"), Tensor([900000000, 2],"float32"), )')
    x, y = next(scaled_down(case, 1000)).tensors
    assert x.shape == (3, 333) and y.shape == (333, 2)


def test_a_small_or_unreadable_call_is_not_scaled():
    record = examine_scaled('paddle.abs(Tensor([4],"float32"), )', Settings.of())
    assert (record.verdict, record.notes) == ("match", [])
    assert examine_scaled("paddle.abs(", Settings.of()).verdict == "invalid"


def test_resizing_keeps_a_layout():
    case = Case.parse('paddle.abs(Tensor([4, 6],"float32",is_contiguous=False,strides=[1,4]), )')
    assert editing.resized(case, {4: 2}).tensors[0].strides == (1, 2)


def test_each_side_matches_its_own_formula():
    result = opdiff.check('paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]')
    table = result.hypotheses(
        {"in turn": lambda g, out: -g * out * out, "squared": lambda g, x: -g * (1 / x) ** 2}
    )
    assert table["paddle"].tolist() == [True, False]
    assert table["torch"].tolist() == [False, True]
    with pytest.raises(OpdiffError, match="asks for z; it can have x, out, g"):
        result.hypotheses({"wrong": lambda z: z})
    with pytest.raises(OpdiffError, match=r"gives the shape \[3\]"):
        result.hypotheses({"wrong": lambda: np.ones(3)})


def test_a_large_call_is_cut_down_before_it_is_run_again(monkeypatch):
    line = 'paddle.nn.functional.conv1d(Tensor([1,1,{}],"float32"), Tensor([1,1,3],"float32"), padding="SAME", dilation=2)'
    result, sizes, run = opdiff.check(line.format(30_000)), [], pool.run

    def counting(calls, timeout):
        sizes.append(max(x.bits.size for x in calls[0][1].inputs.values()))
        return run(calls, timeout)

    monkeypatch.setattr(pool, "run", counting)
    small = result.shrink(budget=600)
    assert small.inputs["x"].size <= 8 and max(sizes) <= 100


def test_a_deadline_stops_a_check_between_its_runs():
    with pytest.raises(OutOfTime):
        examine('paddle.abs(Tensor([4],"float32"), )', replace(Settings.of(), deadline=0))


def test_a_stopped_gradient_that_does_not_matter_goes():
    line = 'paddle.lerp(Tensor([2],"float32",stop_gradient=True), Tensor([2],"float32"), Tensor([2],"float32"), )'
    result = opdiff.check(line)
    assert "grad:x" not in result.checked and Case.parse(result.case.brief()) == result.case
    assert "stop_gradient" not in str(result.shrink().case)
