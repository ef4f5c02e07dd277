"""Files that each library wrote itself, and files that must not be trusted."""

import pickle

import numpy as np
import pytest
import safetensors.numpy

import opdiff
from opdiff import OpdiffError, Recorded, dtypes
from opdiff.cli import main

LINE = 'paddle.square(Tensor([2, 3],"bfloat16"), )'
X = dtypes.cast([[1, 2, 3], [0.5, -4, 1.5]], "bfloat16")
ARRAYS = {"x": X, "out": X * X, "upstream": X[::-1].copy(), "grad:x": (X + X) * X[::-1]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    arrays = {name: x.astype("float32") for name, x in ARRAYS.items()}

    def paddle_writes(x):
        import paddle

        tensors = {name: paddle.to_tensor(x).astype("bfloat16") for name, x in arrays.items()}
        paddle.save(tensors, f"{folder}/all.pdtensor")
        paddle.save(tensors, f"{folder}/old.pdparams", protocol=2)
        paddle.save(tensors["x"], f"{folder}/x.pdtensor")
        paddle.save(tensors["x"].value().get_tensor(), f"{folder}/dense.pdtensor")
        paddle.save(tensors["x"], f"{folder}/binary.pdtensor", use_binary_format=True)
        paddle.save([tensors["x"]] * 2, f"{folder}/list.pdtensor")
        return x

    def torch_writes(x):
        import torch

        tensors = {name: torch.tensor(x).bfloat16() for name, x in arrays.items()}
        torch.save(tensors | {"run": "nightly", "dtype": torch.bfloat16}, f"{folder}/all.pt")
        torch.save(tensors, f"{folder}/old.bin", _use_new_zipfile_serialization=False)
        torch.save(torch.nn.Parameter(tensors["x"].T.contiguous().T), f"{folder}/x.pt")
        torch.save([tensors["x"]] * 2, f"{folder}/list.pt")
        torch.save(torch.nn.ReLU(), f"{folder}/module.pt")
        return x

    opdiff.check(opdiff.Case.pair(paddle_writes, torch_writes, np.ones(1, int))).assert_match()
    safetensors.numpy.save_file(ARRAYS, folder / "all.safetensors")
    np.savez(folder / "all.npz", **ARRAYS)
    np.savez_compressed(folder / "float32.npz", **arrays)
    (folder / "arrays").mkdir()
    for name, x in ARRAYS.items():
        np.save(folder / "arrays" / name.replace(":", "_"), np.asfortranarray(x.view("uint16")))
    return folder


@pytest.mark.parametrize(
    "name", "all.pdtensor old.pdparams all.pt old.bin all.safetensors all.npz float32.npz arrays".split()
)
def test_one_file_holds_a_whole_run(folder, name):
    result = opdiff.check(LINE, Recorded.load(folder / name))
    assert (result.agreement, result.checked) == ("bit-identical", ["out", "grad:x"])
    assert result.inputs["x"].tobytes() == X.tobytes()
    assert result.upstream["out"].tobytes() == ARRAYS["upstream"].tobytes()


@pytest.mark.parametrize("name", "x.pdtensor dense.pdtensor binary.pdtensor x.pt arrays/x.npy".split())
def test_a_lone_tensor_is_the_only_input(folder, name):
    assert opdiff.check(LINE, "torch", inputs=folder / name).inputs["x"].tobytes() == X.tobytes()


@pytest.mark.parametrize("name", ["list.pdtensor", "list.pt"])
def test_a_list_is_several_outputs(folder, name):
    assert list(Recorded.load(folder / name).results) == ["out[0]", "out[1]"]


def test_the_command_line_takes_a_file_for_each_array(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    given = [
        "check",
        LINE,
        "--inputs",
        "x.pt",
        "--upstream",
        "arrays/upstream.npy",
        "--recorded",
        "arrays/out.npy",
    ]
    assert main([*given, "--recorded", "grad:x=arrays/grad_x.npy"]) == 0
    assert main([*given, "--recorded", "grad:x=x.pdtensor"]) == 1
    assert main(["check", LINE, "--subject", "all.pt", "--reference", "all.safetensors"]) == 0
    assert main([*given, "--recorded", "x.pt"]) == 2
    assert "out is given twice" in capsys.readouterr().err


def test_loading_runs_no_code(folder, tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    for name in ("a.pdtensor", "a.pt"):
        (tmp_path / name).write_bytes(pickle.dumps({"out": Touches()}, 2))
    np.save(tmp_path / "a.npy", np.array([Touches()]))
    np.savez(tmp_path / "a.npz", out=np.array([Touches()]))
    for path in [*tmp_path.iterdir(), folder / "module.pt"]:
        with pytest.raises(OpdiffError, match=rf"{path.name}.*(not run|allow_pickle)"):
            Recorded.load(path)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("name", "all.pdtensor all.pt all.safetensors all.npz arrays/x.npy".split())
@pytest.mark.parametrize("kept", [0, 0.9])
def test_a_file_that_was_cut_off_is_named(folder, tmp_path, name, kept):
    whole, path = (folder / name).read_bytes(), tmp_path / (folder / name).name
    path.write_bytes(whole[: int(len(whole) * kept)])
    with pytest.raises(OpdiffError, match=f"can't read arrays from .*{path.name}"):
        Recorded.load(path)
