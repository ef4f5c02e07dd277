"""Tensors as people nest and save them: none is dropped, renamed or misread."""

import os

import ml_dtypes
import numpy as np
import paddle
import pytest
import safetensors.numpy
import torch

import opdiff
from opdiff import OpdiffError, Recorded, compare

ONE = np.ones(2, "float32")
ABS = 'paddle.abs(Tensor([2],"float32"), )'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_paddles_bfloat16_is_read_inside_lists_and_files():
    a, b = (paddle.to_tensor(ONE * k).astype("bfloat16") for k in (1, 2))
    assert compare([a, a], [b, b], rtol=1e-2).mismatches == 4
    for name, x in (("a", a), ("b", b)):
        paddle.save({"w": x}, f"{name}.pdparams")
        paddle.save(x, f"{name}.pdtensor", use_binary_format=True)
    assert compare("a.pdparams", "b.pdparams", rtol=1e-2)["w"].max_absolute == 1
    assert compare("a.pdtensor", "b.pdtensor", rtol=1e-2).max_absolute == 1
    with pytest.raises(OpdiffError, match="may be integers or Paddle's bfloat16"):
        compare(a.numpy(), b.numpy(), rtol=1e-2)


def test_arrays_with_equal_names_are_all_compared():
    a, b = ([("relu", ONE), ("relu", ONE * k), ("relu", ONE)] for k in (1, 2))
    assert (list(compare(a, b)), compare(a, b).differing) == (["relu", "relu#2", "relu#3"], ["relu#2"])
    a = {"a": {"b": ONE}, "a.b": ONE * 2}
    assert compare(a, dict(reversed(a.items()))).differing == []
    assert len(compare(a, a | {"a": {"b": -ONE}}).differing) == 1
    assert len(compare({1: ONE, "1": ONE}, {1: -ONE, "1": ONE}).differing) == 1


@pytest.mark.parametrize(
    "x",
    [
        torch.ones(2, requires_grad=True),
        torch.ones(2).bfloat16(),
        torch.ones(2).to_sparse(),
        paddle.ones([2]).to_sparse_coo(1),
    ],
)
def test_any_tensor_can_be_nested(x):
    assert compare([[x], [x]], [[ONE], [-ONE]]).mismatches == 2
    assert compare({"w": x}.values(), [-ONE]).mismatches == 2
    assert compare({"h": [x, x], "t": ({"w": x},)}, {"h": [x, -ONE], "t": [{"w": -ONE}]}).differing == [
        "h[1]" if x.dtype == torch.bfloat16 else "h",
        "t[0].w",
    ]


def test_a_list_with_one_misshapen_array_names_it():
    assert compare([ONE, ONE], [ONE, ONE[:1]]).differing == ["[1]"]


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_torch_file_has_the_names_and_values_that_were_saved(protocol):
    content = {"0.weight": torch.ones(2, 3).T.bfloat16(), "model": {"w[0]": ONE, 1: [torch.ones(2)] * 2}}
    content |= {"loss": np.float64(0.5), "sparse": torch.eye(2).to_sparse(), "epoch": 3}
    torch.save(content | {"name": "run"}, "a.pt", pickle_protocol=protocol)
    found = compare("a.pt", content)
    assert list(found) == ["0.weight", "model.w[0]", "model.1", "loss", "sparse", "epoch"]
    assert found.differing == [] and found["0.weight"].a.dtype == ml_dtypes.bfloat16


@pytest.mark.parametrize("options", [{"pickle_protocol": 4}, {"_use_new_zipfile_serialization": False}])
def test_a_torch_file_with_other_objects_is_never_run(options):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (os.path.abspath("made"),)

    torch.save({"x": ONE, "out": MakesAFolder()}, "a.pt", **options)
    with pytest.raises(OpdiffError, match="is not run"):
        Recorded.load("a.pt")
    assert not os.path.exists("made")


def test_text_scalars_and_unsigned_integers_are_read():
    np.savez("text.npz", x=ONE, out=ONE, note="A100")
    assert opdiff.check(ABS, Recorded.load("text.npz")).verdict == "match"
    paddle.save({"w": ONE, "loss": np.float32(2)}, "a.pdparams")
    safetensors.numpy.save_file({"w": ONE, "loss": np.array(2, "uint32")}, "a.safetensors")
    found = compare("a.pdparams", "a.safetensors")
    assert (list(found), found.differing) == (["w", "loss"], [])


def test_a_missing_gradient_survives_in_a_torch_file():
    torch.save({"out": torch.ones(2), "grad:x": None}, "a.pt")
    assert Recorded.load("a.pt").results["grad:x"] is None


@pytest.mark.parametrize("lost", [4, 2000])
def test_a_cut_file_is_not_blamed_on_the_kernel(lost):
    paddle.save(paddle.zeros([1000]), "y.pdtensor", use_binary_format=True)
    torch.save(torch.zeros(1000), "y.pt")
    for name in ("y.pdtensor", "y.pt"):
        os.truncate(name, os.path.getsize(name) - lost)
        with pytest.raises(OpdiffError, match=f"{name}: it is cut off"):
            Recorded({"out": name})


def test_two_arrays_for_one_result_are_refused():
    np.save("out.npy", ONE)
    safetensors.numpy.save_file({"out": -ONE}, "out.safetensors")
    with pytest.raises(OpdiffError, match=r"both out\.npy and out\.safetensors"):
        Recorded.load(".")
    with pytest.raises(OpdiffError, match="grad_x twice"):
        Recorded({"out": ONE, "grad:x": ONE, "grad_x": -ONE})


def test_a_list_of_one_output_and_one_number_for_upstream_are_read():
    result = opdiff.check(ABS, Recorded({"x": ONE, "out": [ONE], "upstream": 2.0, "grad:x": 2 * ONE}))
    assert (result.verdict, result.checked) == ("match", ["out", "grad:x"])
    split = opdiff.Case.of("paddle.split", ONE, 1)
    assert opdiff.check(split, Recorded({"out": [ONE]})).checked == ["out[0]"]
