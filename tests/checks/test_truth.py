import subprocess
import sys

import numpy as np
import pytest

import opdiff
from opdiff import Case

pytestmark = pytest.mark.usefixtures("without_mechanisms")


def tensor(shape, dtype="float32", more=""):
    return f'Tensor({shape},"{dtype}"{more and ","}{more})'


def findings(result):
    return [(d.where, d.cause, d.right) for d in result.differences]


LDEXP = f"torch.ldexp({tensor([1], more='values=[1]')}, {tensor([1], 'int32', 'values=[-1]')}) upstream=[1]"


def test_a_fault_of_torch_is_written_up_with_a_script_that_shows_it():
    result = opdiff.check(LDEXP, "torch")
    assert findings(result) == [("grad:input", "gradient-formula", "reference")]
    text = result.to_markdown()
    assert "torch is wrong" in text and "paddle" not in text.lower()
    assert (
        text.index("Expected") < text.index("grad:input: [0.5]") < text.index("Got") < text.index("Versions")
    )
    script = text.split("```python")[1].split("```")[0]
    assert "grad:input float32 (1,) [0.]" in subprocess.check_output(
        [sys.executable, "-c", script], text=True
    )


def test_strided_inputs_are_judged_by_contiguous_copies():
    x = tensor([1, 1, 3, 4], "float64", "is_contiguous=False,strides=[12,12,1,3],stop_gradient=True")
    result = opdiff.check(f"torch._scaled_dot_product_flash_attention_for_cpu({x}, {x}, {x})")
    assert (
        result.differences[0].cause in ("unset-memory", "layout")
        and result.differences[0].right == "reference"
    )


@pytest.mark.parametrize(
    ("line", "checked"),
    [
        (f"torch.exp2({tensor([4], 'float64')})", "out grad:input"),
        (f"torch.gather({tensor([3, 3])}, 1, {tensor([3, 2], 'int64')})", "out grad:input"),
        (f"torch.Tensor.__add__({tensor([3], 'int64')}, 2)", "out"),
        (f'torch.einsum("ij,jk", {tensor([5, 6])}, {tensor([6, 2])})', "out grad:tensors[0] grad:tensors[1]"),
        (f"torch.linalg.cholesky({tensor([3, 3])})", "out grad:input"),
        (f"torch.tanh({tensor([3], more='values=[0.1,1,7]')})", "out grad:input"),
        (
            f"torch.native_layer_norm({tensor([2, 3])}, [3], None, None, 0.5)",
            "out[0] out[1] out[2] grad:input",
        ),
        (f"torch.nn.functional.embedding({tensor([4], 'int64')}, {tensor([2, 3])}, 0)", "out grad:weight"),
        (f"torch.round({tensor([2], more='values=[0.5,2.5]')})", "out grad:input"),
        (f"torch.floor({tensor([300], 'float64', 'values=[0.5,20,-300.7,77.2]')})", "out grad:input"),
        (
            f"torch.logaddexp({tensor([1], 'complex64', 'values=[1+9j]')}, {tensor([1], 'complex64')})",
            "out grad:input grad:other",
        ),
        (f"torch.rot90({tensor([2, 3], 'int64')})", "out"),
        (f"torch.median({tensor([4])})", "out grad:input"),  # Paddle's is the mean of the middle two
    ],
)
def test_a_right_call_of_torch_matches(line, checked):
    result = opdiff.check(line)
    assert (result.verdict, result.checked) == ("match", checked.split())


@pytest.mark.parametrize(
    "call",
    [
        f"special.bessel_j0({tensor([3], 'float64')})",
        f"eq({tensor([1], more='values=[0.1]')}, 0.1)",
        f"nan_to_num({tensor([2], more='values=[inf,1]')})",
        f"nn.functional.rms_norm({tensor([4], more='values=[1e-3,2e-4]')}, [4])",
    ],
)
def test_without_a_truth_there_is_neither_a_match_nor_blame(call):
    result = opdiff.check(f"torch.{call}")
    assert result.verdict == "no-twin" and "No true values" in result.summary


def test_one_wrong_element_of_a_large_gradient_is_found():
    def leaky(x):
        return x.cumsum(0) + 0.01 * (x[37] - x[37].detach())

    result = opdiff.check(Case.pair(leaky, leaky, np.linspace(1, 2, 100)), "torch")
    assert [(d.where, d.right, d.count) for d in result.differences] == [("grad:x", "reference", 1)]


def test_a_wrong_second_derivative_is_found():
    def cube(x):
        return x.detach() ** 3 + 3 * x.detach() ** 2 * (x - x.detach())

    case = Case.pair(cube, cube, np.float32([1, 2]))
    assert opdiff.check(case, "torch", "truth").verdict == "match"
    result = opdiff.check(case, "torch", "truth", order=2)
    assert [(d.where, d.right) for d in result.differences] == [("grad2:x", "reference")]


def test_paddle_can_be_judged_alone():
    result = opdiff.check(f"paddle.tanh({tensor([4])})", reference="truth", order=2)
    assert (result.verdict, result.checked) == ("match", ["out", "grad:x", "grad2:x", "grad2:upstream"])


def test_inputs_and_maps_take_torchs_names():
    result = opdiff.check(f"torch.exp2({tensor([1])})", inputs={"input": np.float32([3])})
    assert result.values("out")[0].tolist() == [8]
    found = opdiff.accuracy_map("torch.exp2", samples=32, progress=False)
    assert list(found.to_frame()) == [("out", "torch"), ("grad:input", "torch")] and "mpmath" in str(found)
    assert found.to_frame()["out", "torch"].median() < 1
