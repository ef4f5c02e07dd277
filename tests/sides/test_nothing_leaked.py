"""A side's secrets stay out of all that is shared, and a user's files are never overwritten."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import opdiff
from opdiff.cli import main
from opdiff.sides.named import resolve
from opdiff.sides.side import HIDDEN, public

LINE = 'paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]'
SIDES = """
mine:
  side: paddle
  flags: {FLAGS_call_stack_level: 2, FLAGS_cudnn_dir: /opt/s3cret/lib}
  env: {HF_TOKEN: hf_s3cret, ACCOUNT: 90817263, GLOG_minloglevel: 2, GLOG_log_prefix: 0}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for folder in ("configs", "notebooks"):
        (tmp_path / folder).mkdir()
    (tmp_path / "configs/sides.yaml").write_text(SIDES)
    monkeypatch.chdir(tmp_path)


def test_only_the_frameworks_switches_keep_their_values():
    kept = {"FLAGS_use_cinn": True, "OMP_NUM_THREADS": "4", "backends.cuda.matmul.fp32_precision": "tf32"}
    hidden = {"PIN": "1234", "FLAGS_cuda_dir": "lib", "TORCH_HOME": "/data", "TORCH_API_KEY": "1234"}
    assert public(kept | hidden) == kept | dict.fromkeys(hidden, HIDDEN)


def test_nothing_that_is_shared_holds_a_secret(capsys):
    result = opdiff.check(LINE, "mine")
    result.save("saved.opdiff")
    Path("calls.txt").write_text(LINE)
    sweep = opdiff.sweep("calls.txt", out="out", subject="mine", workers=0, report=False, diagnose=False)
    main(["doctor", "mine"])
    naming = [result.to_markdown(), result.to_script(), str(result.to_dict())]
    naming += [zipfile.ZipFile("saved.opdiff").read("result.json").decode(), capsys.readouterr().out]
    naming.append("".join(path.read_text() for path in Path("out").iterdir()))
    for text in naming:
        assert "HF_TOKEN" in text.replace("\\", "") and "FLAGS_cudnn_dir" in text.replace("\\", "")
    for text in [
        *naming,
        result._repr_html_(),
        result.to_test(),
        result.to_pull_request(),
        sweep.to_markdown(),
    ]:
        assert "s3cret" not in text and "90817263" not in text
    assert 'paddle.set_flags({"FLAGS_call_stack_level": 2})' in result.to_script()
    assert HIDDEN not in result.to_script()

    Path("configs/sides.yaml").write_text(SIDES.replace("/opt/", "/usr/"))
    with pytest.raises(opdiff.OpdiffError, match="hidden values"):
        opdiff.sweep("calls.txt", out="out", subject="mine", workers=0, report=False, diagnose=False)


def test_a_message_does_not_quote_a_secret():
    def refuses(x):
        raise OSError(f"the server refused {os.environ['HF_TOKEN']}")

    result = opdiff.check(opdiff.Case.pair(refuses, lambda x: x, np.ones(1)), "mine")
    assert f"the server refused {HIDDEN}" in result.summary and "s3cret" not in result.to_markdown()


def test_the_kernels_are_seen_whatever_glog_is_told():
    kernels = opdiff.check(LINE, "mine").source().to_dict()["subject"]
    assert [kernel["name"] for kernel in kernels] == ["reciprocal", "reciprocal_grad"]


def test_a_sides_name_does_not_name_the_user(monkeypatch):
    monkeypatch.setenv("HOME", sys.prefix)
    assert resolve(f"torch@{sys.prefix}/bin/python").name == "torch@~/bin/python"


def test_dump_replaces_only_its_own_unedited_script(capsys):
    script = Path("record.py")
    assert main(["dump", LINE]) == main(["dump", LINE.replace("reciprocal", "tanh")]) == 0
    assert "paddle.tanh" in script.read_text()
    for text in ("print('mine')\n", script.read_text().replace("0.5", "0.25")):
        script.write_text(text)
        assert main(["dump", LINE]) == 2
        assert script.read_text() == text and "--script" in capsys.readouterr().err


def test_the_script_keeps_every_earlier_dump():
    driver = """
import pathlib, resource, runpy
record, limits = runpy.run_path("record.py")["_main"], resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
try:
    record()
except SystemExit as error:
    print(error, pathlib.Path("dump.npz").read_text())
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
record()
"""
    main(["dump", LINE])
    Path("dump.npz").write_text("earlier")
    Path("dump.1.npz").write_text("earliest")
    ran = subprocess.run([sys.executable, "-Bc", driver], capture_output=True, text=True, check=True)
    failed, renamed, _ = ran.stdout.splitlines()
    assert (
        failed.startswith("Can't write dump.npz") and failed.endswith("earlier") and "dump.2.npz" in renamed
    )
    assert [Path(f"dump.{i}.npz").read_text() for i in (1, 2)] == ["earliest", "earlier"]
    assert np.load("dump.npz")["out"][1] == 2 and not [name for name in os.listdir() if "part" in name]


def test_a_dangling_link_in_a_checkout_is_passed_over():
    for link in ("paddle/phi/kernels/cpu/gone.cc", "test/legacy_test/test_gone.py"):
        Path(link).parent.mkdir(parents=True)
        Path(link).symlink_to("nowhere")
    result = opdiff.check(LINE)
    assert result.source(".").to_dict() == result.source().to_dict()


def test_a_patch_that_waits_has_not_crashed():
    def slow(x, name=None):
        subprocess.run(["sleep", "0.7"], check=True)
        return x.clone()

    side = opdiff.patched("paddle", {"paddle.abs": slow})
    assert opdiff.check('paddle.abs(Tensor([1],"int32",values=[1]), )', side).verdict == "match"


def test_a_sweep_does_not_resume_on_a_rebuild(tmp_path):
    def sweep():
        return opdiff.sweep("calls.txt", out="out", reference="own", workers=0, report=False, diagnose=False)

    Path("build/torch").mkdir(parents=True)
    Path("build/torch/__init__.py").write_text(
        f"import sys\nsys.path.remove({str(tmp_path / 'build')!r})\ndel sys.modules['torch']\n"
        "import torch\ntorch.__version__ = '2.14.0a0+git1234567'"
    )
    Path("configs/sides.yaml").write_text(f"own: {{side: torch, env: {{PYTHONPATH: {tmp_path}/build}}}}")
    Path("calls.txt").write_text(LINE)
    assert sweep().counts == sweep().counts == {"differs": 1}
    os.utime("build/torch/__init__.py", (0, 0))
    with pytest.raises(opdiff.OpdiffError, match=r"the last change of own was .* is now 1970"):
        sweep()
