"""Scripts and tests for changed inputs and unset memory, in static mode, and as an OpTest."""

import ast
import sys

import numpy as np
import pytest
from reproducing import outcomes
from sample_results import floats, result

import opdiff

ONE = floats(1)
CASES = {
    "after": f"paddle.nn.functional.batch_norm({floats(0, 2, 1, 5, shape=[4, 1])}, {ONE}, {ONE}, {ONE}, {ONE}, training=True)",
    "after pair": opdiff.Case.pair(lambda x: x.scale_(2.0) * 0, lambda x: x * 0, np.ones(2, np.float32)),
    "unset": f"paddle.scatter({floats(1, shape=[3, 2])}, {floats(1, dtype='int64')}, {floats(7, shape=[2, 2])})",
}
STATIC = "import paddle\npaddle.enable_static()\n"


@pytest.fixture(scope="module")
def found():
    return {name: opdiff.check(case) for name, case in CASES.items()}


@pytest.fixture(scope="module")
def ran(found, tmp_path_factory):
    files = {name: checked.to_script() for name, checked in found.items()}
    files |= {f"test {name}": checked.to_test("subject") for name, checked in found.items()}
    return outcomes(sys.executable, tmp_path_factory.mktemp("forms"), files)


@pytest.mark.parametrize(("name", "where"), [("after", "after:running_var"), ("after pair", "after:x")])
def test_a_script_and_a_test_show_a_changed_input(name, where, found, ran):
    shown = [ran[name][side][where] for side in ("run_paddle", "run_torch")]
    assert np.array_equal(shown, found[name].values(where)) and not np.array_equal(*shown)
    assert ran[f"test {name}"] == "fails"


def test_unset_memory_can_not_pass_for_zeros(ran):
    assert "1.3323083e+07" in ran["unset"]["printed"]
    assert ran["test unset"] == "fails"


def test_a_test_survives_static_mode_and_leaves_it_on(tmp_path):
    stays = "\n    def test_static(self):\n        self.doCleanups()\n        assert not paddle.in_dynamic_mode()\n"
    text = STATIC + result("logit").to_test().replace("\n\n\nif __name__", f"\n{stays}\n\nif __name__")
    assert outcomes(sys.executable, tmp_path, {"test": text}) == {"test": "passes"}


def test_an_op_test_has_the_older_names_and_the_right_values():
    text = opdiff.check(f"paddle.max({floats(4, 1, 2, 3, shape=[2, 2])}, axis=1)").to_test(op_test=True)
    assert 'self.op_type = "reduce_max"' in text and 'self.inputs = {"X": X}' in text
    assert ast.literal_eval(text.partition("self.attrs = ")[2].splitlines()[0])["dim"] == [1]
    assert 'EXPECTED_OUT = np.array([4, 3], "float32")' in text and "user_defined_grads" in text
    assert [node.name for node in ast.parse(text).body if isinstance(node, ast.ClassDef)] == [
        "TestMax",
        "TestMaxOp",
    ]


@pytest.mark.parametrize(
    ("call", "parts"),
    [
        (f"Tensor.__rsub__({ONE}, 3.0)", ['op_type = "scale"', '"scale": -1.0', "out = x.__rsub__(3.0)"]),
        (f"concat([{ONE}, {ONE}])", ['{"X": [("x_0", X_0), ("x_1", X_1)]}', "[x_0, x_1] = x_list"]),
        (f"topk({floats(1, 2)}, 1)", ['python_out_sig = ["Out", "Indices"]']),
        (
            f'nn.functional.embedding(Tensor([1],"int64"), {floats(1, shape=[2, 1])})',
            ["python_api(x, weight)"],
        ),
    ],
)
def test_an_op_test_calls_the_api_as_the_line_does(call, parts):
    text = opdiff.check(f"paddle.{call}").to_test(op_test=True)
    assert [part for part in parts if part not in text] == []


def test_an_op_test_leaves_a_gradient_with_nan_to_the_plain_test():
    text = result("logit").to_test(op_test=True)
    assert 'self.attrs = {"eps": 0.0}' in text and "check_grad(" not in text and "def test_grad_x" in text


def test_an_op_test_is_refused_for_a_composite():
    with pytest.raises(opdiff.OpdiffError, match="runs bce_loss, multiply"):
        result("label").to_test("subject", op_test=True)
