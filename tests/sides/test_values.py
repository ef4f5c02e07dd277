"""What crosses to a worker comes back bit for bit, and only operators are called there."""

from dataclasses import replace

import numpy as np
import pytest

import opdiff
from opdiff import dtypes
from opdiff.checks.examine import examine
from opdiff.checks.settings import Settings
from opdiff.results.result import Result
from opdiff.sides import pool
from opdiff.sides.named import resolve

X = np.float32([[1, 2, 3], [4, 5, 6]])


def both(function, *args, **options):
    return opdiff.check(opdiff.Case.pair(function, function, *args), **options)


@pytest.mark.parametrize("dtype", sorted(dtypes.NAMES))
def test_every_dtype_crosses_unchanged(dtype):
    x = np.array([0, 1, 2.5, 96]).astype(dtypes.numpy_dtype(dtype))
    for run in both(lambda x: x, x).runs:
        assert (run.array("out").dtype, run.array("out").tobytes()) == (x.dtype, x.tobytes())


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (300, 300)])
def test_shapes_cross_unchanged(shape):
    x = np.random.default_rng(0).random(shape).astype("float32") if shape else np.array(1.5, "float32")
    for run in both(lambda x: x * 2, x).runs:
        np.testing.assert_array_equal(run.array("out"), np.asarray(x * 2), strict=True)


def test_nested_outputs_and_gradients_are_named():
    result = both(lambda parts, scale: (parts[0] * scale, [parts[1] + 1, {"n": 3}]), [X, X], X)
    assert result.verdict == "match"
    places = ["out[0]", "out[1][0]", "out[1][1][n]", "grad:parts[0]", "grad:parts[1]", "grad:scale"]
    assert result.checked == places


def test_an_in_place_operator_gives_its_receiver_and_the_gradient_before_it():
    result = opdiff.check(
        'paddle.Tensor.__setitem__(Tensor([3],"float32",values=[1,2,3]), 1, 9.0, ) upstream=[5]'
    )
    for run in result.runs:
        assert (run.array("out").tolist(), run.array("grad:x").tolist()) == ([1, 9, 3], [5, 0, 5])
    assert result.inputs["x"].tolist() == [1, 2, 3]


def test_no_gradient_a_zero_one_and_a_backward_that_raises_are_three_things():
    def raising(x):
        if (y := x * 2).requires_grad:
            y.register_hook(lambda g: 1 / 0)
        return y

    def gradient(function):
        return opdiff.check(opdiff.Case.pair(lambda x: x * 2, function, X)).runs[1].values["grad:x"]

    assert gradient(lambda x: x.detach() * 2).kind == "none"
    assert gradient(lambda x: x.detach() * 2 + x * 0).tolist() == [[0, 0, 0]] * 2
    assert gradient(raising).kind == "raises"


def test_a_sparse_gradient_is_compared_whole():
    line = 'paddle.nn.functional.embedding(Tensor([3],"int64",values=[1,1,4]), Tensor([6,2],"float32"), sparse=True)'
    gradient = opdiff.check(f"{line} upstream=[1]").runs[0].array("grad:weight")
    assert gradient[:, 0].tolist() == [0, 2, 0, 0, 1, 0]


def test_a_pair_reaches_another_environment():
    result = both(lambda x: x * x, X, subject="paddle@3.0.0")
    assert (result.verdict, result.subject.version) == ("match", "3.0.0")


@pytest.mark.parametrize(
    ("side", "line"),
    [
        ("paddle", 'paddle.audio.functional.power_to_db(Tensor([3],"float32",values=[1,2,3]), )'),
        ("paddle", 'paddle._C_ops.sin(Tensor([3],"float32"), )'),
        ("torch", 'torch.special.entr(Tensor([3],"float32",values=[1,2,3]), )'),
        ("torch", 'torch.unique(Tensor([3],"int64"), )'),
        ("torch", 'torch.Tensor.float(Tensor([3],"float64"), )'),
        ("torch", 'torch.nn.functional.softmin(Tensor([3],"float32"), 0, )'),
        ("torch", 'torch.linalg.vander(Tensor([3],"float32"), )'),
    ],
)
def test_an_operator_needs_no_twin_within_one_framework(side, line):
    assert opdiff.check(line, side, side).verdict == "match"


@pytest.mark.parametrize(
    "api",
    [
        "paddle.MmapStorage",
        "paddle.nn.quant.Stub",
        "paddle.nn.functional.sdp_kernel",
        "paddle.monkey_patch_generated_methods_for_tensor",
        "paddle.get_device",
        "paddle.Tensor.backward",
        "paddle._C_ops.barrier",
        "torch.Generator",
        "torch.fork",
        "torch.init_num_threads",
        "torch.Tensor.backward",
        "torch.Tensor.cuda",
        "torch.nn.functional.handle_torch_function",
    ],
)
def test_nothing_else_is_called(api):
    side = api.partition(".")[0]
    result = opdiff.check(f"{api}()", side, side)
    assert result.verdict in ("invalid", "no-twin")
    assert (
        result.verdict == "invalid"
        or "not known to be an operator" in result.summary
        or "has no" in result.summary
    )


def test_a_build_tells_its_parameter_names():
    paddle = resolve("paddle")
    assert pool.parameters(paddle, "paddle.audio.functional.hz_to_mel") == ("freq", "htk")
    assert pool.parameters(paddle, "paddle.Tensor.clone") == ("x",)
    assert pool.parameters(paddle, "paddle.no_such_thing") == ()


@pytest.mark.parametrize("dtype", ["float32", "bool", "bfloat16"])
def test_a_large_view_comes_back_with_its_own_layout(dtype):
    result = opdiff.check(f'paddle.transpose(Tensor([1030, 1024],"{dtype}"), list[1,0,], )')
    assert np.array_equal(result.values("out")[0], result.inputs["x"].T)


@pytest.mark.parametrize("last", [1, 2])
def test_a_huge_result_that_is_constant_or_nearly_so_arrives_whole(last, tmp_path):
    def nearly(x):
        out = x.detach().repeat(5_000_000)
        out[-1] = last
        return out

    case = opdiff.Case.pair(nearly, lambda x: 2 * x.detach().repeat(5_000_000), np.ones(1, "float32"))
    settings = replace(Settings.of("torch", "torch", diagnose=False), confirm=False)
    result = opdiff.load(Result._of(examine(case, settings)).save(tmp_path / "huge"))
    subject, reference = result.values("out")
    assert (subject.sum(dtype=float), reference.sum(dtype=float)) == (4_999_999 + last, 10_000_000)
    assert result.verdict == "differs"
