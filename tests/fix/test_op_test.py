"""A test in the form of Paddle's OpTest."""

import ast

import pytest
from sample_results import OLD, floats, result

import opdiff

ONE = floats(1)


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
    assert "OpTest" not in text and "def test_grad_x" in text


def test_an_op_test_is_written_only_if_its_tolerance_catches_the_fault():
    assert "(OpTest)" in result("tie").to_test("subject", op_test=True)
    line = f"paddle.matmul({floats(16777217, dtype='int64')}, {floats(1, dtype='int64')})"
    text = opdiff.check(line, OLD).to_test(op_test=True)
    assert "OpTest" not in text and "16777217" in text


def test_an_op_test_lists_gradients_in_the_order_that_it_gets_them():
    matrix = floats(2, shape=[1, 1])
    text = opdiff.check(f"paddle.nn.functional.prelu({matrix}, {ONE})").to_test(op_test=True)
    assert '["Alpha", "X"]' in text


def test_an_op_test_is_refused_for_a_composite():
    with pytest.raises(opdiff.OpdiffError, match="runs bce_loss, multiply"):
        result("label").to_test("subject", op_test=True)
