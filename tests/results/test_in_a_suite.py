"""Assertions, a user's own modules, and references that have no backward."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdiff
from opdiff import Case
from opdiff.sides.worker.numeric import Loss

ROOT = Path(__file__).parents[2]
X = np.linspace(-2, 2, 9, dtype="float32")
MYOPS = """
import paddle
from slope import FACTOR

class Cube(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, g):
        import slope
        return slope.FACTOR * g * ctx.saved_tensor()[0] ** 2

class Wrong(Cube):
    @staticmethod
    def backward(ctx, g):
        return (FACTOR - 1) * g * ctx.saved_tensor()[0] ** 2
"""


def test_the_documented_test_runs_under_pytest_from_another_folder(tmp_path):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)[1]
    assert len(example.splitlines()) <= 10
    (suite := tmp_path / "suite").mkdir()
    files = {"myops": MYOPS, "slope": "FACTOR = 3", "test_right": example}
    files |= {
        "test_wrong": example.replace("Cube", "Wrong"),
        "conftest": f"import sys; sys.path[:0] = [{str(ROOT)!r}, {str(suite)!r}]",
        "test_local": example.replace("lambda x: x**3", "partial(power, n=3)")
        + "from functools import partial\ndef power(x, n): return x**n",
    }
    for name, text in files.items():
        (suite / f"{name}.py").write_text(text)
    env = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    command = [sys.executable, "-m", "pytest", "-q", "--import-mode=importlib", "suite"]
    output = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
    assert "1 failed, 2 passed" in output and "FAILED suite/test_wrong.py" in output
    assert "differs · grad:x · gradient-formula · numpy is right" in output


def test_a_line_can_name_an_operator_that_only_the_caller_can_import(tmp_path, monkeypatch):
    (tmp_path / "callers_ops.py").write_text("def double(x): return x + x")
    monkeypatch.syspath_prepend(tmp_path)
    opdiff.twin("callers_ops.double")(lambda x: 2 * x)
    opdiff.check('callers_ops.double(Tensor([3],"float32"))', "paddle@3.0.0").assert_match()


def test_only_a_match_passes_and_a_result_is_no_truth_value():
    result = opdiff.check(Case.pair(lambda x: x, lambda x: -x, X))
    with pytest.raises(AssertionError) as caught:
        result.assert_match()
    assert str(caught.value) == repr(result)
    with pytest.raises(AssertionError, match="invalid"):
        opdiff.check("paddle.abs(").assert_match()
    with pytest.warns(UserWarning, match="assert_match"):
        assert result


def with_gradient_times(factor, function):
    return lambda x: factor * function(x) + ((1 - factor) * function(x)).detach()


@pytest.mark.parametrize(
    ("reference", "dtype"), [("numpy", "float64"), ("forward", "float32"), ("torch", "complex128")]
)
def test_a_right_gradient_matches_and_a_wrong_one_differs(reference, dtype):
    x = (X + 0.5j * X**2 if "complex" in dtype else X).astype(dtype)
    for factor, expected in [(1, []), (1 + 2**-9, [("grad:x", "reference")])]:
        op = with_gradient_times(factor, lambda x: (x * x).sum() * x)
        result = opdiff.check(Case.pair(op, lambda x: np.sum(x * x) * x, x), "paddle", reference)
        assert [(d.where, d.right) for d in result.differences] == expected
        assert result.checked == ["out", "grad:x"]


def test_numpy_is_recognised_however_it_gets_its_arrays():
    def helper(x, n):
        return np.tanh(x) ** n

    for function in (np.tanh, lambda x: np.tanh(x.detach().numpy()), lambda x: helper(x, 1)):
        result = opdiff.check(Case.pair(lambda x: x.tanh(), function, X))
        assert (result.verdict, result.names[1]) == ("match", "numpy")
    assert opdiff.check(Case.pair(lambda x: x * np.pi, lambda x: x * np.pi, X)).names[1] == "torch"


def test_a_function_does_not_match_merely_by_being_itself():
    op = with_gradient_times(2, lambda x: x.sin())
    assert opdiff.check(Case.pair(op, op, X), "paddle", "paddle").verdict == "differs"


def test_a_gradient_that_is_really_missing_is_said_to_be():
    result = opdiff.check(Case.pair(lambda x: x.detach().sin(), np.sin, X), reference="numpy")
    assert [(d.cause, d.right) for d in result.differences] == [("missing-gradient", "reference")]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_forward_that_computes_in_float32_is_enough(factor):
    op = with_gradient_times(factor, lambda x: x.astype("float32").exp().astype(x.dtype) * x)
    assert opdiff.check(Case.pair(op, op, X), reference="forward").verdict == ("match", "differs")[factor - 1]


def test_a_kink_is_left_open_and_counted():
    result = opdiff.check(Case.of("paddle.nn.functional.relu", X), reference="forward")
    assert result.verdict == "match" and "At 1 of the elements" in repr(result)


def test_only_an_elementwise_function_may_be_large():
    x = np.linspace(1, 2, 50_000)
    opdiff.check(Case.of("paddle.log", x), reference="forward").assert_match()
    with pytest.raises(opdiff.OpdiffError, match="x has more than the 10,000 elements"):
        opdiff.check(Case.of("paddle.cumsum", x), reference="forward")


@pytest.mark.parametrize(
    ("function", "slope"),
    [
        (np.sin, np.cos),
        (np.log, np.reciprocal),
        (lambda x: x + 1, np.ones_like),
        (lambda x: np.exp(-x) - 1, lambda x: -np.exp(-x)),
        (lambda x: np.abs(x - 1e-5), lambda x: np.sign(x - 1e-5)),
    ],
)
def test_the_bound_holds_and_is_tight_at_every_magnitude(function, slope):
    x = np.geomspace(1.1e-12, 1e4, 500)
    found, bound, _ = Loss(lambda x: [function(x)], x, [np.ones_like(x)]).gradient(np.arange(x.size))
    assert (np.abs(found - slope(x)) <= bound + 1e-14).all()
    assert np.quantile(bound / np.maximum(np.abs(slope(x)), 1), 0.99) < 1e-5


def test_nothing_is_claimed_where_there_is_no_slope():
    for api in ("paddle.log", "paddle.sqrt", "paddle.argmax"):
        opdiff.check(Case.of(api, X), reference="forward").assert_match()
    nan = Case.pair(lambda x: x.sqrt().sum(), lambda x: np.sqrt(x).sum(), X)
    assert opdiff.check(nan, reference="numpy").verdict == "no-kernel"
