"""msprobe 26.2.0 wrote the folder `msprobe`, for softmin(gelu(linear(x, w))) in bfloat16 on a CPU."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import opdiff

SAMPLE = Path(__file__).with_name("msprobe")


def swept(source, tmp_path):
    return list(opdiff.sweep(source, tmp_path / "out", workers=0, report=False, progress=False))


@pytest.fixture
def rank(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "a dump") / "step0/rank0"


def test_the_gradient_of_a_composite_is_not_compared(tmp_path):
    linear, gelu, softmin = swept(SAMPLE, tmp_path)
    assert [row["verdict"] for row in (linear, gelu, softmin)] == ["match"] * 3
    assert (linear["checked"], gelu["checked"], softmin["checked"]) == (
        ["out"],
        ["out", "grad:input"],
        ["out"],
    )
    assert "not checked: grad:input, grad:weight" in str(linear["notes"])


def test_a_wrong_tensor_is_blamed_on_its_entry_and_a_missing_one_costs_only_its_own(rank, tmp_path):
    file = rank / "dump_tensor_data/Functional.gelu.0.backward.output.0.pt"
    torch.save(torch.load(file) * 1.25, file)
    (rank / "dump_tensor_data/Functional.linear.0.forward.output.0.pt").unlink()
    linear, gelu, softmin = swept(rank.parent, tmp_path)
    assert (linear["verdict"], softmin["verdict"]) == ("no-twin", "match") and "not compared" in linear[
        "summary"
    ]
    assert [(d["where"], d["right"]) for d in gelu["differences"]] == [("grad:input", "reference")]
    assert "Functional.gelu.0" in gelu["case"]


@pytest.mark.parametrize(
    ("text", "cause"), [('{"task": "statistics", "data": {}}', "tensor"), ("{", "cut off")]
)
def test_a_dump_without_tensors_is_refused(rank, tmp_path, text, cause):
    (rank / "dump.json").write_text(text)
    with pytest.raises(opdiff.OpdiffError, match=cause):
        swept(rank, tmp_path)


def test_pasted_text_names_no_dump():
    line = f'torch.abs(Tensor([2],"float32"))  # Functional.gelu.0 in {SAMPLE}/step0/rank0/dump.json, written at 0'
    assert not opdiff.check(line).subject.recorded


def api_test_dump(folder, line, **groups):
    """In the layout of PaddleAPITest's dump_writer.py. Each group has its arrays by their paths."""
    (folder / "tensors").mkdir(parents=True)
    tensors = []
    for stem, arrays in groups.items():
        keys = {path: (stem + path).replace("/", "_") for path in arrays}
        np.savez_compressed(folder / f"tensors/{stem}.npz", **{keys[path]: x for path, x in arrays.items()})
        kinds = {path: "tensor" if isinstance(x, np.ndarray) else "int" for path, x in arrays.items()}
        items = [
            {"path": stem + p, "kind": kinds[p], "key": keys[p], "place": "Place(gpu:0)"} for p in arrays
        ]
        tensors.append(
            {"name": stem, "file": f"tensors/{stem}.npz", "items": [{"path": stem, "kind": "dict"}, *items]}
        )
    environment = {"framework_runtime": {"paddle": {"version": "3.3.1"}}}
    dump = {"schema_version": 1, "api_config": line, "environment": environment, "tensors": tensors}
    (folder / "dump.yaml").write_text(yaml.safe_dump(dump))
    return str(folder)


X, Y, G = np.random.default_rng(0).uniform(1, 2, (3, 4)).astype("float32")
DIVIDE = 'paddle.divide(Tensor([4],"float32"), y=Tensor([4],"float32"), )'


def run_of(framework, by_y):
    return {
        f"{framework}_inputs": {"/args/0": X, "/kwargs/y": Y},
        f"{framework}_forward_output": {"": X / Y},
        f"{framework}_backward": {"/inputs/0": Y, "/inputs/1": X, "/outputs/0": X / Y, "/grad_outputs/0": G},
        f"{framework}_input_grads": {"/0": by_y, "/1": G / Y},
    }


def test_a_dump_of_paddle_api_test_stands_for_its_line(tmp_path):
    right = -G * X / Y**2
    folder = api_test_dump(tmp_path, DIVIDE, **run_of("paddle", -right), **run_of("torch", right))
    for reference in ("torch", "truth", folder):
        result = opdiff.check(folder, reference=reference)
        assert [(d.where, d.right) for d in result.differences] == [("grad:y", "reference")]
        assert (result.subject.device, result.subject.version) == ("gpu:0", "3.3.1")
    assert result.reference.recorded
    assert opdiff.Recorded.load(tmp_path / "dump.yaml").upstream["out"].tolist() == G.tolist()


def test_paddles_bfloat16_is_read_and_its_unsaved_gradient_is_listed(tmp_path):
    bits = (X.view("uint32") >> 16).astype("uint16")
    groups = {"paddle_inputs": {"/args/0": bits, "/args/1": 0}, "paddle_forward_output": {"": bits[::-1]}}
    result = opdiff.check(api_test_dump(tmp_path, 'paddle.flip(Tensor([4],"bfloat16"), 0, )', **groups))
    assert (result.verdict, result.checked) == ("match", ["out"]) and "not checked: grad:x" in str(result)


def test_a_dump_of_a_crash_names_its_line(tmp_path):
    with pytest.raises(opdiff.OpdiffError, match=r"ended early.*paddle\.divide"):
        opdiff.check(api_test_dump(tmp_path, DIVIDE, paddle_inputs={"/args/0": X, "/kwargs/y": Y}))


def test_a_bitwise_failure_in_a_log_is_checked_bitwise(tmp_path):
    line = 'paddle.log(Tensor([64],"float32"), )'  # Paddle's gradient is g * (1 / x), and torch's g / x
    log = f"[paddle_bitwise] backward | tensor 1/1 | not equal | {line}"
    assert [opdiff.check(text).verdict for text in (line, log)] == ["match", "differs"]
    assert opdiff.check(log, rtol=1e-3).verdict == "match"
    (tmp_path / "log.txt").write_text(log)
    (row,) = swept(tmp_path / "log.txt", tmp_path)
    assert row["verdict"] == "differs" and "rounding" in json.dumps(row["differences"])
