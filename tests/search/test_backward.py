"""A search makes only those calls of a gradient kernel that a real backward could make."""

import pytest
from short_probe import short_probe

import opdiff
from opdiff.shrink.validity import could_occur


def call(name, *tensors, settings=""):
    written = [x if isinstance(x, str) else f'Tensor({x},"float32")' for x in tensors]
    return opdiff.Case.parse(f"paddle._C_ops.{name}_grad({', '.join(written)}, {settings})")


def mode(x, indices, axis=1):
    return call("mode", x, f'Tensor({indices},"int64")', indices, settings=f"{axis}, False")


def median(x, positions):
    return call("median", x, x[:1], f'Tensor({positions},"int64")', x[:1], settings='[1], False, "avg"')


FFT = '[0, 1], "backward", False, 6'
TANH, ADD = call("tanh", [2, 4], [2, 4]), call("add", [2, 4], [2, 4], [2, 4], settings="-1")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("start", "case", "is_real"),
    [
        (TANH, call("tanh", [3], [3]), True),
        (TANH, call("tanh", [2, 4], [4]), False),
        (TANH, call("tanh", [2], 'Tensor([2],"float64")'), False),
        (TANH, call("tanh", *['Tensor([2],"int32")'] * 2), False),
        (TANH, call("tanh", 'Tensor([2],"float32",values=[1,nan])', [2]), True),
        (TANH, call("tanh", 'Tensor([2],"float32",values=[0,2])', [2]), False),
        (call("inverse", [3, 3], [3, 3]), call("inverse", [2, 3], [2, 3]), False),
        (mode([3, 4], [3]), mode([5, 2], [5]), True),
        (mode([3, 4], [3]), mode([3, 4], [1]), False),
        (mode([3, 4], [3]), mode([3, 4], [3], axis=0), False),
        (median([3, 4], [3, 2]), median([0, 4], [0, 2]), True),
        (median([3, 4], [3, 2]), median([3, 4], [3, 0]), False),
        (call("fft_c2r", [3, 6], settings=FFT), call("fft_c2r", [2, 6], settings=FFT), True),
        (call("fft_c2r", [3, 6], settings=FFT), call("fft_c2r", [3, 8], settings=FFT), False),
        (ADD, call("add", [4], [2, 4], [2, 4], settings="-1"), True),
    ],
)
def test_which_variations_could_occur(start, case, is_real):
    assert could_occur(case, start, has_twin=True) == is_real


@pytest.mark.quick
def test_without_a_twin_to_refuse_them_shapes_stay_in_step():
    assert not could_occur(call("add", [2, 4], [2, 4], [4], settings="-1"), ADD, has_twin=False)


def test_a_probe_blames_no_impossible_call():
    probe = short_probe("paddle._C_ops.tanh_grad")
    for result in probe:
        out, gradient = result.case.tensors
        assert result.verdict != "crash" and (out.shape, out.dtype) == (gradient.shape, gradient.dtype)
        assert not (result.inputs["out"].dtype.kind == "f" and (abs(result.inputs["out"]) > 1).any())
    assert "0-d tensors" in str(probe) and "broadcasting" not in str(probe)
