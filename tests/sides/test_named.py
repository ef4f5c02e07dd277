"""Named sides, with their flags and modes, and sides that can't be used."""

import os
import sys

import numpy as np
import psutil
import pytest

import opdiff
from opdiff.cli import main
from opdiff.errors import SideError
from opdiff.sides import pool
from opdiff.sides.named import resolve

X = np.float32([[1, 2], [3, 4]])
MATMUL = 'paddle.matmul(Tensor([4,8],"float32"), Tensor([8,2],"float32"), )'
SIDES = """
static:
  side: paddle
  mode: to_static
  flags: {FLAGS_call_stack_level: 0}
  env: {OPDIFF_TEST_NUMBER: 7}
compiled: {side: torch, mode: "compile:aot_eager"}
mixed: {side: torch, mode: "autocast:bfloat16", flags: {backends.mkldnn.enabled: false}}
paddle-mixed: {side: paddle@3.0.0, mode: "autocast:float16"}
flagged: {side: paddle@3.0.0, flags: {FLAGS_no_such_flag: 1}}
"""


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    for folder in ("configs", "notebooks"):
        (tmp_path / folder).mkdir()
    (tmp_path / "configs/sides.yaml").write_text(SIDES)
    monkeypatch.chdir(tmp_path / "notebooks")
    return tmp_path


def seen_by(side, function):
    """What a function of no tensor returns in the side's worker."""
    case = opdiff.Case.pair(lambda x: x * 0 + function(), lambda x: x * 0, X)
    return opdiff.check(case, side, resolve(side).framework, bitwise=True).runs[0].array("out")[0, 0]


def test_to_static_is_static_and_has_its_flags_and_environment():
    def facts():
        paddle = sys.modules["paddle"]
        level = paddle.get_flags("FLAGS_call_stack_level")["FLAGS_call_stack_level"]
        return 100 * paddle.in_dynamic_mode() + 10 * level + int(os.environ["OPDIFF_TEST_NUMBER"])

    assert seen_by("static", facts) == 7
    result = opdiff.check(MATMUL, "static", "paddle")
    assert (result.verdict, result.checked) == ("match", ["out", "grad:x", "grad:y"])
    assert result.to_dict()["subject"].items() >= {"mode": "to_static", "name": "static"}.items()
    assert result.subject.flags["FLAGS_call_stack_level"] == 0
    in_place = 'paddle.Tensor.add_(Tensor([2],"float32"), Tensor([2],"float32"), )'
    assert opdiff.check(in_place, "static", "paddle").verdict == "match"


def test_compile_compiles_or_says_that_it_cannot():
    def printing(x):
        os.write(1, b"outside any graph")
        return x

    assert seen_by("compiled", lambda: int(sys.modules["torch"].compiler.is_compiling())) == 1
    assert opdiff.check(MATMUL, "compiled", "torch").verdict == "match"
    assert opdiff.check(MATMUL.replace("[8,2]", "[7,2]"), "compiled", "torch").verdict == "rejected"
    result = opdiff.check(opdiff.Case.pair(printing, printing, X), "compiled", "torch")
    assert result.verdict == "no-kernel" and "one graph" in result.summary


def test_autocast_casts_and_torch_takes_flags():
    result = opdiff.check(MATMUL, "mixed", "torch")
    assert [run.array("out").dtype.name for run in result.runs] == ["bfloat16", "float32"]
    assert seen_by("mixed", lambda: 5 + sys.modules["torch"].backends.mkldnn.enabled) == 5


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("paddle-mixed", "ignores autocast"),
        ("flagged", "no flag FLAGS_no_such_flag"),
        ("paddle:gpu:99", "no device gpu:99, only cpu"),
        ("torch:cuda:99", "no device cuda:99, only cpu"),
    ],
)
def test_a_side_never_runs_as_something_else(side, message):
    with pytest.raises(SideError, match=message):
        opdiff.check(MATMUL, side)


@pytest.mark.parametrize(
    ("text", "side", "message"),
    [
        (SIDES, "statik", "did you mean static"),
        ("", "paddle@0.0.1", "opdiff env add paddle@0.0.1"),
        ("", "paddle@./nowhere", "no Python interpreter"),
        ("mine: {side: paddle, flag: {}}", "mine", "did you mean flags"),
        ("mine: {side: paddle, mode: compile}", "mine", "no paddle mode 'compile'"),
        ("mine: {mode: eager}", "mine", "needs `side:"),
        ("mine: {side: torch, env: [A=1]}", "mine", "key: value"),
        ("mine: {side: torch, tf32: 1}", "mine", "true or false"),
        ("paddle: paddle@3.0.0", "mine", "already means a side"),
    ],
)
def test_mistakes_are_named(root, text, side, message):
    (root / "configs/sides.yaml").write_text(text)
    with pytest.raises(SideError, match=message):
        resolve(side)


def test_a_relative_build_is_found_from_the_projects_root(root):
    (root / "build/bin").mkdir(parents=True)
    (root / "build/bin/python").symlink_to(sys.executable)
    (root / "configs/sides.yaml").write_text("mine: paddle@./build:gpu:1")
    for side in map(resolve, ("mine", "paddle@build/bin/python:gpu:1", "paddle@../build:gpu:1")):
        assert (os.path.normpath(side.python), side.device) == (str(root / "build/bin/python"), "gpu:1")


def test_doctor_describes_sides_and_their_problems(capsys):
    assert main(["doctor", "paddle@3.0.0", "static", "torch@0.0.1"]) == 2
    text = capsys.readouterr().out
    for fact in ("paddle 3.0.0, commit", "FLAGS_call_stack_level=0", "run: opdiff env add torch@0.0.1"):
        assert fact in text


def test_a_static_side_is_forked_from_a_process_without_threads():
    pool.builds(side := resolve("static"))
    assert psutil.Process(os.getpgid(pool._processes[side].pid)).num_threads() == 1
