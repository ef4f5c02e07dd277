"""Sides beside an accelerator and on one. `stand_in/` plays its part; the faults are worded as CUDA's are."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opdiff
from opdiff.cli import main
from opdiff.errors import SideError
from opdiff.fix.reproduce.dialects import environment, setup
from opdiff.sides import pool
from opdiff.sides.calls import Build
from opdiff.sides.named import resolve

STAND_IN = str(Path(__file__).parents[1].joinpath("stand_in"))
DEVICE = replace(resolve("torch:standin"), env=(("PYTHONPATH", STAND_IN),))
X = np.float32([1, 2, 3])
TANH = 'paddle.tanh(Tensor([8],"float32"), )'
ILLEGAL = "(External) CUDA error(700), an illegal memory access was encountered."


def double(x):
    return x * 2


def raising(message, kind=RuntimeError):
    def function(x):
        raise kind(message)

    return function


def leaving_a_fault(message, is_sticky, then=None):
    """As a kernel does, which is launched and not waited for."""

    def function(x):
        vars(sys.modules["torch"].standin).update(fault=message, is_sticky=is_sticky)
        if then:
            raise RuntimeError(then)
        return x * 2

    return function


def seen_by(side, function):
    """What a function returns in the side's worker."""
    return opdiff.check(opdiff.Case.pair(function, function), side, side).runs[0].array("out").tolist()


@pytest.fixture
def accelerator(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([STAND_IN, str(Path(opdiff.__file__).parents[1])]))
    monkeypatch.chdir(tmp_path)
    pool.close()
    yield
    pool.close()


def test_the_cpu_sides_work_beside_an_accelerator(accelerator, capsys):
    def facts():
        torch = sys.modules["torch"]
        was_asked_before_the_fork = torch.standin.was_asked_there
        return [
            torch.accelerator.device_count(),
            was_asked_before_the_fork,
            len(os.environ["CUDA_VISIBLE_DEVICES"]),
        ]

    assert seen_by("torch", facts) == [1, False, 0]
    result = opdiff.check(TANH)
    assert (result.verdict, result.checked) == ("match", ["out", "grad:x"])
    assert main(["doctor", "paddle", "torch"]) == 0
    assert "out, grad:x, grad:y" in capsys.readouterr().out

    Path("calls.txt").write_text(f"{TANH}\n{TANH.replace('tanh', 'sin')}\n")
    assert opdiff.sweep("calls.txt", out="swept", workers=1, report=False).counts == {"match": 2}

    cell = {"cell_type": "code", "id": "a", "metadata": {}, "outputs": [], "execution_count": None}
    cell["source"] = f"import opdiff\nopdiff.publish(opdiff.check({TANH!r}))"
    notebook = {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
    Path("tanh.ipynb").write_text(json.dumps(notebook))
    assert main(["report", "tanh.ipynb", "--out", "reports"]) == 0
    [reported] = json.loads(Path("reports/tanh.ipynb").read_text())["metadata"]["opdiff"]["results"]
    assert (reported["verdict"], reported["checked"]) == ("match", ["out", "grad:x"])


def test_a_side_that_fails_a_trivial_call_is_an_error_and_no_finding(tmp_path):
    plugin = "import os, sys\nos.register_at_fork(after_in_child=lambda: sys.modules['torch'].set_grad_enabled(False))"
    (tmp_path / "sitecustomize.py").write_text(plugin)
    broken = replace(resolve("torch"), env=(("PYTHONPATH", str(tmp_path)),))
    result = opdiff.check(TANH, reference=broken)
    assert (result.verdict, result.differences) == ("error", [])
    assert "does not require grad" in result.summary and "opdiff doctor torch" in result.summary
    with pytest.raises(SideError, match="is broken"):
        pool.builds(broken)


@pytest.mark.parametrize(
    ("functions", "verdict"),
    [
        ((raising(ILLEGAL, OSError), double), "crash"),
        ((raising(ILLEGAL, OSError), raising("index out of range")), "crash"),
        ((double, raising("CUDA error: misaligned address")), "crash"),
        ((raising("CUDA error(719), unspecified launch failure"), raising("device-side assert")), "rejected"),
        ((raising("(ResourceExhausted) Out of memory error on GPU 0."), double), "too-large"),
        ((double, raising("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")), "too-large"),
    ],
)
def test_a_drivers_words_decide_the_verdict(functions, verdict):
    assert opdiff.check(opdiff.Case.pair(*functions, X)).verdict == verdict


def test_a_fault_on_a_device_is_blamed_on_its_call_and_not_on_the_next():
    fault = leaving_a_fault(ILLEGAL, is_sticky=True, then="CUBLAS_STATUS_EXECUTION_FAILED")
    result = opdiff.check(opdiff.Case.pair(raising("no such axis"), fault, X), reference=DEVICE)
    assert (result.verdict, result.to_dict()["failure"]["side"]) == ("crash", "reference")
    assert "illegal memory access" in result.summary

    fault = leaving_a_fault("CUDA error(9), invalid configuration argument", is_sticky=False)
    result = opdiff.check(opdiff.Case.pair(raising("no such axis"), fault, X), reference=DEVICE)
    assert result.verdict == "rejected" and "invalid configuration" in result.summary
    assert opdiff.check(TANH, reference=DEVICE).checked == ["out", "grad:x"]


@pytest.mark.parametrize(
    "line",
    [
        'paddle.histogramdd(Tensor([24, 2],"float32"), 3, weights=Tensor([24],"float32"))',
        'paddle.histogram_bin_edges(Tensor([24],"float32"), 3)',
    ],
)
def test_a_twin_that_torch_has_only_on_the_cpu_runs_for_a_device(line):
    assert opdiff.check(line, reference=DEVICE).verdict == "match"


def test_a_worker_and_its_script_have_the_recorded_tf32_state():
    def state():
        backends = sys.modules["torch"].backends
        return [
            backends.cuda.matmul.allow_tf32,
            backends.cudnn.allow_tf32,
            int(os.environ["NVIDIA_TF32_OVERRIDE"]),
        ]

    assert seen_by(DEVICE, state) == [False, False, 0]
    result = opdiff.check(TANH, DEVICE, "paddle")
    assert result.to_dict()["subject"]["tf32"] is False
    for code in (result.to_script(), result.to_test()):
        assert '"NVIDIA_TF32_OVERRIDE": "0"' in code and "torch.backends.cudnn.allow_tf32 = False" in code


def test_a_recorded_side_claims_no_tf32_state():
    result = opdiff.check(opdiff.Case.of("paddle.abs", X), opdiff.Recorded({"out": X}))
    assert result.verdict == "match" and "tf32" not in result.to_dict()["subject"]


@pytest.mark.parametrize("tf32", [False, True])
def test_a_script_sets_paddles_tf32_state(tf32):
    build = Build("paddle:gpu", "paddle", "3.3.1", "gpu", tf32=tf32)
    code = "\n".join(setup(build))
    assert f'"FLAGS_cudnn_allow_tf32": {tf32}' in code and f"set_cublas_switch({tf32})" in code
    assert ("NVIDIA_TF32_OVERRIDE" in environment([build])) is not tf32


def test_a_flag_that_turns_tf32_on_is_recorded_as_such(tmp_path, monkeypatch):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/sides.yaml").write_text(
        "fast: {side: 'paddle:gpu', flags: {FLAGS_cublas_allow_tf32: true}}\n"
        "torn: {side: 'torch:cuda', tf32: false, env: {NVIDIA_TF32_OVERRIDE: 1}}"
    )
    monkeypatch.chdir(tmp_path)
    assert resolve("fast").tf32
    with pytest.raises(SideError, match="NVIDIA_TF32_OVERRIDE turns it on"):
        resolve("torn")
