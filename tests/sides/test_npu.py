"""What torch_npu says and does, played on the stand-in device."""

import json
import os
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import opdiff
from opdiff.cli import main
from opdiff.sides.named import resolve
from opdiff.sides.worker.adapter import device_failure

STAND_IN = str(Path(__file__).parents[1].joinpath("stand_in"))
DEVICE = replace(resolve("torch:standin"), env=(("PYTHONPATH", STAND_IN),))
ON_CPU = "CAUTION: The operator 'aten::tanh' is not currently supported on the NPU backend and will fall back to run on the CPU."
IN_FLOAT32 = "Warning: Device do not support double dtype now, dtype cast replace with float."
TANH = 'paddle.tanh(Tensor([4],"float32"), )'


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("call aclnnErf failed. Tensor self not implemented for DT_BFLOAT16", "no-kernel"),
        ("The operator 'aten::mm' is not currently supported on the NPU backend.", "no-kernel"),
        ("error code is 507015\n[Error]: The aicore execution is abnormal.", "crash"),
        ("NPU out of memory. Tried to allocate 2.00 GiB", "too-large"),
        ("call aclnnAdd failed. The shapes cannot broadcast", None),
    ],
)
def test_its_errors_are_told_apart(message, kind):
    assert device_failure(RuntimeError(message)) == kind


def test_a_result_from_the_cpu_or_from_float32_never_passes_for_the_devices():
    def warning_once(warn):
        def function(x):
            if not hasattr(sys, "has_warned"):
                sys.has_warned = warn()
            return x

        return opdiff.check(opdiff.Case.pair(lambda x: x, function, np.ones(2)), reference=DEVICE)

    on_cpu = warning_once(lambda: os.write(2, ON_CPU.encode()))
    in_float32 = warning_once(lambda: warnings.warn(IN_FLOAT32, stacklevel=1))
    assert on_cpu.verdict == in_float32.verdict == "no-kernel"
    assert "on the CPU" in on_cpu.summary and "double" in in_float32.summary


def test_the_recording_script_sets_and_records_tf32_and_refuses_a_fallback(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["dump", TANH, "--framework", "torch"])
    driver = f"""
import json, os, runpy, sys, torch
def record(*args):
    sys.argv = ["record.py", *args, "--device", "standin"]
    os.environ["NVIDIA_TF32_OVERRIDE"] = "1"
    runpy.run_path("record.py", run_name="__main__")
    return [torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32, os.getenv("NVIDIA_TF32_OVERRIDE")]
print(json.dumps([record("off.npz"), record("on.npz", "--tf32")]))
torch.tanh = lambda x: os.write(2, {ON_CPU!r}.encode()) and x
record("cpu.npz")
"""
    env = os.environ | {"PYTHONPATH": STAND_IN}
    ran = subprocess.run([sys.executable, "-c", driver], env=env, capture_output=True, text=True)
    assert "Wrote nothing" in ran.stderr and not Path("cpu.npz").exists()
    assert json.loads(ran.stdout.splitlines()[-1]) == [[False, False, "0"], [True, True, None]]
    on, off = (opdiff.check(opdiff.Recorded.load(name)) for name in ("on.npz", "off.npz"))
    assert on.to_dict()["subject"]["tf32"] and "TF32 on" in on.to_markdown() and "TF32" not in repr(off)
