"""`order=2`, against the real frameworks."""

import json
import os
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from reproducing import outcomes

import opdiff
from opdiff import Case, OpdiffError
from opdiff.cli import main

pytestmark = pytest.mark.usefixtures("without_mechanisms")

ROWS = [
    json.loads(line) for line in (Path(__file__).parents[1] / "second_order.jsonl").read_text().splitlines()
]
X = 'Tensor([3],"float64",values=[0.3,-0.7,1.2])'
LINES = {
    "agrees": f'paddle.divide({X}, Tensor([2, 3],"float64"), )',
    "zero": f"paddle.nn.functional.relu({X}, )",
    "raises": f"paddle.atan2({X}, {X}, )",
    "wrong": 'paddle.square(Tensor([2, 20],"complex128"), )',
    "missing": 'paddle.abs(Tensor([2],"complex128"), )',
    "several outputs": f"paddle.split({X}, list[1,2,], )",
}


@cache
def checked(name):
    return opdiff.check(LINES[name], order=2)


def found(result):
    return [(d.where, d.cause, d.right) for d in result.differences]


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["id"])
def test_known_answers(row):
    result = opdiff.check(row["line"], order=2)
    second = [d for d in result.differences if d.where.kind == "grad2"]
    if result.subject.version not in row["differs_on"]:
        assert not second and "grad2:upstream" in result.checked
        return
    cause = {"raises": "raises", "missing": "missing-gradient", "wrong": "gradient-formula"}[row["kind"]]
    answers = [(cause, row["right"])]
    if row["kind"] == "wrong" and result.differences[0].where == "out":  # no finite difference suits both
        answers.append(("unexplained", "undecided"))
    assert (second[0].cause, second[0].right) in answers and not second[0].follows


def test_the_values_are_those_of_the_definition():
    result = opdiff.check(f"paddle.sin({X}, ) upstream=[2]", order=2)
    x, v = result.inputs["x"], result.directions["x"]
    np.testing.assert_allclose(result.values("grad2:x"), [-2 * np.sin(x) * v] * 2)
    np.testing.assert_allclose(result.values("grad2:upstream"), [np.cos(x) * v] * 2)
    assert result.checked == ["out", "grad:x", "grad2:x", "grad2:upstream"]


def test_a_zero_is_not_missing_and_a_curvature_is():
    assert checked("zero").verdict == "match" and checked("zero").values("grad2:x")[0] is None
    assert found(checked("missing"))[0] == ("grad2:x", "missing-gradient", "reference")


def test_one_exception_is_one_difference():
    assert found(checked("raises")) == [("grad2:x", "raises", "reference")]
    assert "atan2_grad" in checked("raises").summary
    assert "二阶" in checked("raises").to_markdown("zh")


def test_a_second_backward_that_raises_costs_the_next_call_nothing():
    opdiff.check(f'paddle.put_along_axis({X}, Tensor([3],"int64"), {X}, 0, "mul", )', order=2)
    assert opdiff.check(f"paddle.scale({X}, 2.0, )", order=2).notes == []


def test_it_is_no_match_if_neither_side_has_one():
    result = opdiff.check(f"paddle.erf({X}, )", "paddle", "paddle", order=2)
    assert result.verdict == "rejected" and "twice" in result.summary


def test_a_call_without_gradients_says_so():
    result = opdiff.check(f"paddle.argmax({X}, )", order=2)
    assert result.verdict == "match" and "No second derivative" in result.notes[0].summary


def test_an_error_that_both_sides_share_is_noted():
    result = opdiff.check('paddle.tanh(Tensor([1],"float64",values=[22]), )', audit=True, order=2)
    assert ("grad2:x", "shared-error") in [(note.where, note.kind) for note in result.notes]


def dies_twice(x):
    import torch

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, g):
            return os.abort() if torch.is_grad_enabled() else 2 * g * ctx.saved_tensors[0]

    return Square.apply(x)


def test_a_crash_in_the_second_order_is_a_crash():
    result = opdiff.check(Case.pair(dies_twice, lambda x: x * x, np.ones(2)), "torch", "torch", order=2)
    assert result.verdict == "crash" and result.summary.startswith("At order 2")
    assert "create_graph=True" in result.to_script()


def test_it_shrinks_plots_and_names_the_formula():
    small = checked("wrong").shrink()
    assert small.inputs["x"].size == 1 and small.order == 2
    assert found(small) == [("grad2:x", "gradient-formula", "reference")]
    table = small.hypotheses({"conjugated": lambda g, v: 2 * g * v.conj()})
    assert table.loc["conjugated", ["paddle", "torch"]].tolist() == [False, True]
    assert "grad2:x" in checked("wrong").plot().get_suptitle()
    assert "Only torch gives a second derivative by x" in checked("raises").plot().get_suptitle()


def test_scripts_give_the_values_and_tests_fail_until_the_fix(tmp_path):
    files = {name: checked(name).to_script() for name in LINES}
    files |= {f"test {name}": checked(name).to_test() for name in LINES}
    ran = outcomes(sys.executable, tmp_path, files)
    for name in LINES:
        for run, function in zip(checked(name).runs, ("run_paddle", "run_torch"), strict=True):
            for where in (w for w in run.values if w.kind == "grad2" and run.array(w) is not None):
                np.testing.assert_array_equal(ran[name][function][where], run.array(where))
    assert "atan2_grad" in ran["raises"]["printed"] and "atan2_grad" in ran["test raises"]
    assert [ran[f"test {name}"] for name in ("agrees", "zero", "wrong")] == ["passes", "passes", "fails"]


def test_a_saved_result_keeps_its_order(tmp_path):
    loaded = opdiff.load(checked("wrong").save(tmp_path / "square.opdiff"))
    assert loaded.to_dict() == checked("wrong").to_dict() and loaded.to_dict()["order"] == 2
    assert found(loaded.rerun()) == found(loaded) and loaded.to_script() == checked("wrong").to_script()


def test_history_and_probe(capsys):
    line = 'paddle.matmul(Tensor([2, 2, 2, 2],"float64"), Tensor([2, 2],"float64"), )'
    assert main(["history", line, "paddle@3.0.0", "paddle", "--order", "2", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["summary"].startswith("differs on 3.0.0, matches on")
    assert main(["probe", "paddle.erf", "--order", "2", "--json", "--budget", "0.001"]) == 1
    assert json.loads(capsys.readouterr().out)["findings"][0]["where"] == "grad2:x"


def test_a_sweep_records_its_order(tmp_path, capsys):
    (calls := tmp_path / "calls.txt").write_text(f"{LINES['zero']}\n{LINES['raises']}\n")
    options = ["--workers", "0", "--no-report", "--no-diagnosis"]
    assert main(["sweep", str(calls), "--out", str(tmp_path / "two"), "--order", "2", *options]) == 1
    rows = map(json.loads, (tmp_path / "two" / "results.jsonl").read_text().splitlines())
    assert [(row["order"], row["verdict"]) for row in rows] == [(2, "match"), (2, "differs")]
    assert main(["sweep", str(calls), "--out", str(tmp_path / "two"), *options]) == 2
    assert "order was 2" in capsys.readouterr().err
    baseline = ["--baseline", str(tmp_path / "two")]
    assert main(["sweep", str(calls), "--out", str(tmp_path / "one"), *baseline, *options]) == 2
    assert "--order 2" in capsys.readouterr().err


@pytest.mark.parametrize("order", [0, 3, "2", True])
def test_another_order_is_refused(order):
    with pytest.raises(OpdiffError, match="order must be 1, or 2"):
        opdiff.check(LINES["zero"], order=order)
