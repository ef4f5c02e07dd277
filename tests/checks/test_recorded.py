"""Sides whose results are given, and the script that records them."""

import json
import subprocess

import numpy as np
import pytest

import opdiff
from opdiff import Case, OpdiffError, Recorded, dtypes
from opdiff.cli import main
from opdiff.sides.named import resolve

X = np.linspace(0.5, 2, 60).reshape(3, 20)
G = np.cos(X * 9)


def reciprocal(dtype="float16", **changes):
    x, g = (dtypes.widen(dtypes.cast(a, dtype)) for a in (X, G))
    arrays = {"x": x, "upstream": g, "out": 1 / x, "grad:x": -g / x**2}
    arrays = {name: dtypes.cast(a, dtype) for name, a in arrays.items()} | changes
    line = f'paddle.reciprocal(Tensor([3, 20],"{dtype}"), )'
    return line, Recorded({name: a for name, a in arrays.items() if a is not ...}, name="A100")


def findings(result):
    return [(d.where, d.right) for d in result.differences]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_an_honest_dump_matches_on_either_side_with_no_kernel_here(dtype):
    line, gpu = reciprocal(dtype)
    assert opdiff.check(line).verdict == "no-kernel"
    for sides in [(gpu, "torch"), ("torch", gpu), (gpu, gpu), (gpu, "paddle"), ("paddle", gpu)]:
        result = opdiff.check(line, *sides)
        assert (result.verdict, result.checked) == ("match", ["out", "grad:x"])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_faults_are_blamed_on_the_dump(dtype):
    line, gpu = reciprocal(dtype)
    cut = gpu.results["grad:x"].copy()
    cut[-1, -3:] = 0
    faulty = reciprocal(dtype, **{"grad:x": cut})[1]
    assert findings(opdiff.check(line, faulty)) == [("grad:x", "reference")]
    assert findings(opdiff.check(line, gpu, faulty)) == [("grad:x", "subject")]

    x = dtypes.cast(np.random.default_rng(0).uniform(0, 1, (4, 4096)), dtype)
    narrow = opdiff.check(Case.of("paddle.sum", x, -1), Recorded(np.add.accumulate(x, axis=-1)[:, -1]))
    assert findings(narrow) == [("out", "reference")]
    assert "values" not in narrow.to_dict()["case"]

    x = dtypes.cast([-1, 4, 9], dtype)
    filled = opdiff.check(Case.of("paddle.sqrt", x), Recorded(dtypes.cast([0, 2, 3], dtype)))
    assert findings(filled) == [("out", "reference")]


def test_a_dump_is_held_to_the_truth_when_the_reference_loses_digits_itself():
    def narrow(x):
        return sum(x.unbind())

    x = np.full((1000, 2), 0.1, "float16")
    case = Case.pair(narrow, narrow, x)
    honest = opdiff.check(case, Recorded(x.sum(0, dtype=float).astype("float16")))
    assert honest.verdict == "match" and "torch is inexact in out" in repr(honest)
    assert findings(opdiff.check(case, Recorded(np.zeros(2, "float16")))) == [("out", "reference")]
    shared = opdiff.check(case, Recorded(np.add.accumulate(x)[-1]))
    assert [note.where for note in shared.notes if note.kind != "recorded"] == ["out"]


def test_rounded_float64_is_not_passed_off_as_the_references_own_result():
    x, one = np.array([0.003], "float16"), np.ones(1, "float16")
    case = Case.of("paddle.digamma", x).with_upstream(one / 16)
    wide = opdiff.check(Case.of("paddle.digamma", x.astype(float)).with_upstream(one / 16)).runs[1]
    result = opdiff.check(case, Recorded({where: y.astype("float16") for where, y in wide.values.items()}))
    assert (result.verdict, result.agreement) == ("match", "rounding")
    assert result.reference.name == "torch (float64)"
    assert any("inf" in note.summary for note in result.notes)


def test_a_gradient_without_its_upstream_is_not_judged():
    x = np.array([1, 2, 4], "float32")
    result = opdiff.check(Case.of("paddle.square", x), Recorded({"out": x * x, "grad:x": 2 * x}))
    assert (result.verdict, result.checked) == ("match", ["out"])
    assert [(note.where, note.kind) for note in result.notes] == [("grad:x", "no-upstream")]
    wrong = opdiff.check(Case.of("paddle.square", x), Recorded({"out": x + x, "grad:x": 2 * x}))
    assert findings(wrong) == [("out", "reference")]


def test_a_gradient_that_is_none_is_missing_and_one_left_out_is_unchecked():
    (difference,) = opdiff.check(*reciprocal(**{"grad:x": None})).differences
    assert difference.cause == "missing-gradient"
    result = opdiff.check(*reciprocal(**{"grad:x": ...}))
    assert (result.verdict, result.checked) == ("match", ["out"])
    assert "not checked: grad:x" in repr(result)


def test_a_dump_of_other_inputs_than_the_seeds_must_hold_them():
    with pytest.raises(opdiff.OpdiffError, match="lacks the values of x"):
        opdiff.check(*reciprocal(x=...))
    line = 'paddle.abs(Tensor([8],"float32"), )'
    out = np.abs(opdiff.check(line).inputs["x"])
    out[0] = -1
    assert "No values were given for x," in repr(opdiff.check(line, Recorded(out)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"out": ...}, "lacks out"),
        ({"grad:y": X}, "extra array, grad:y.*Did you mean grad:x"),
        ({"input": X}, "extra array, input"),
        ({"out[1]": X.astype("float16")}, r"extra array, out\[1\]"),
        ({"out": X.T.astype("float16"), "upstream": ...}, r"out of A100 has the shape \[20, 3\]"),
        ({"out": X.T.astype("float16")}, r"out of A100 has the shape \[20, 3\]"),
        ({"grad:x": X[0]}, r"grad:x of A100 has the shape \[20\]"),
        ({"upstream": G[0]}, r"and its upstream \[20\]"),
        ({"x": X}, "x of A100 is float64, with values that the call's float16 can't hold"),
        ({"x": X.astype("uint16")}, 'uint16.*write "bfloat16"'),
        ({"out": X.astype("uint16")}, 'uint16.*write "bfloat16"'),
    ],
)
def test_an_array_that_does_not_fit_is_named(changes, message):
    with pytest.raises(OpdiffError, match=message):
        opdiff.check(*reciprocal(**changes))


def test_inputs_must_be_whole_and_agree_with_the_call():
    with pytest.raises(OpdiffError, match="lacks the input y"):
        opdiff.check('paddle.add(Tensor([1],"int64"), Tensor([1],"int64"))', Recorded({"x": [1], "out": [2]}))
    with pytest.raises(OpdiffError, match="other values"):
        opdiff.check(Case.of("paddle.abs", np.array([2])), Recorded({"x": [1], "out": [1]}))


def test_each_output_has_its_own_upstream():
    x, g = np.arange(4.0), [np.array([1.0, 2]), np.array([3.0, 4])]
    dump = Recorded({"out": [x[:2], x[2:]], "grad:x": np.arange(1.0, 5)}, upstream=g)
    opdiff.check(Case.of("paddle.split", x, 2), dump).assert_match()


def test_a_result_is_shared_like_any_other_but_not_searched(tmp_path):
    line, gpu = reciprocal(**{"grad:x": np.zeros((3, 20), "float16")})
    result = opdiff.check(line, gpu)
    loaded = opdiff.load(result.save(tmp_path / "a.opdiff"))
    assert loaded.to_dict() == result.to_dict() and result.to_dict()["subject"]["recorded"]
    assert (loaded.upstream["out"] == G.astype("float16")).all()
    assert "A100" in result.to_markdown("zh") and "paddle.reciprocal" in result.to_test()
    for search in (result.shrink, lambda: opdiff.probe(line, gpu), lambda: opdiff.history(line, [gpu])):
        with pytest.raises(OpdiffError, match="can't run others"):
            search()


def test_no_kernel_names_the_other_routes():
    text = repr(opdiff.check(reciprocal()[0]))
    assert "opdiff dump" in text and "--subject torch" in text


def recorded_by(side, line, folder):
    script, dump = folder / "record.py", folder / "dump.npz"
    assert main(["dump", line, "--script", str(script), "--framework", resolve(side).framework]) == 0
    subprocess.run([resolve(side).python, "-I", script], cwd=folder, check=True, capture_output=True)
    return dump


def test_the_script_round_trip_finds_a_fault_of_the_old_release(tmp_path, capsys):
    line = 'paddle.Tensor.logit(Tensor([3],"float32",values=[-0.5,0.3,1.5]), )'
    dump = recorded_by("paddle@3.0.0", line, tmp_path)
    capsys.readouterr()
    assert main(["check", str(dump), "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert found["subject"]["version"] == "3.0.0"
    assert [(d["where"], d["count"]) for d in found["differences"]] == [("grad:x", 2)]
    assert opdiff.check(line, dump, "paddle@3.0.0").agreement == "bit-identical"
    with pytest.raises(OpdiffError, match="recorded for another call"):
        opdiff.check(line.replace("logit", "exp"), dump)


def test_the_script_of_a_twin_keeps_bfloat16_and_every_output(tmp_path):
    dump = recorded_by("torch", 'paddle.topk(Tensor([4, 50],"bfloat16"), 3, )', tmp_path)
    result = opdiff.check(Recorded.load(dump))
    assert (result.agreement, result.checked) == ("bit-identical", ["out[0]", "out[1]", "grad:x"])
    assert result.values("grad:x")[0].dtype.name == "bfloat16"


def test_an_output_is_read_as_the_dtype_that_the_call_gives():
    x = np.float16([1.5, -2, 3])
    total = opdiff.Case.of("paddle.sum", x)
    opdiff.check(total, opdiff.Recorded({"out": 2.5})).assert_match()
    assert opdiff.check(total, opdiff.Recorded({"out": 2.5000001})).differences[0].cause == "dtype"
    for dtype in ("float32", "int16"):
        line = f'paddle.cast(Tensor([2],"bfloat16",values=[3,-2]), "{dtype}")'
        opdiff.check(line, opdiff.Recorded({"out": np.array([3, -2], dtype)})).assert_match()


def test_a_copy_from_a_long_tensor_is_not_taken_for_a_long_sum():
    x = np.random.default_rng(0).uniform(1, 2, (3, 10000)).astype("float16")
    dump = opdiff.Recorded({"out": x[:, :1] * np.float16(1.015)})
    result = opdiff.check(opdiff.Case.of("paddle.index_sample", x, np.zeros((3, 1), "int64")), dump)
    assert [(d.cause, d.right) for d in result.differences] == [("unexplained", "reference")]
