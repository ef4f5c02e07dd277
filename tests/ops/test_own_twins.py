"""Twins that users register, from a notebook or a file, as docs/operators.md describes it."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import opdiff
from opdiff.cli import main
from opdiff.ops.late import torch  # users import torch itself; this keeps it out of the test process

SQUARE = 'paddle.square(Tensor([6],"float32"), )'
MANUAL = Path(__file__).parents[2] / "docs" / "operators.md"


def test_a_twin_replaces_the_tables_and_is_shown():
    @opdiff.twin("paddle.square")
    def cube(x):
        return x * x * x

    result = opdiff.check(SQUARE)
    assert result.verdict == "differs"
    assert "x * x * x" in result.twin


def test_running_the_cell_again_replaces_the_twin():
    for power, verdict in ((3, "differs"), (2, "match")):
        opdiff.twin("paddle.square")(lambda x, power=power: torch.pow(x, power))
        assert opdiff.check(SQUARE).verdict == verdict


def test_recipes_shape_the_inputs():
    @opdiff.twin(
        "paddle.index_add",
        x=opdiff.Between(5, 6),
        index=opdiff.Index(lambda x, axis: x.shape[axis], distinct=True),
        value=opdiff.Within(-1, lambda axis: axis - 1.5),
    )
    def index_add(x, index, axis, value):
        return torch.index_add(x, axis, index, value)

    result = opdiff.check(
        'paddle.index_add(Tensor([2, 4],"float32"), Tensor([4],"int64"), 1, Tensor([2, 4],"float32"), )'
    )
    x, index, value = result.inputs.values()
    assert result.verdict == "match"
    assert x.min() > 5 and x.max() < 6
    assert sorted(index) == [0, 1, 2, 3]
    assert value.min() >= -1 and value.max() <= -0.5


def test_a_definition_says_who_is_right():
    opdiff.twin("paddle.square", definition=lambda x: np.square(x))(lambda x: x * x + 1)
    (difference,) = opdiff.check(SQUARE).differences
    assert (difference.where, difference.right) == ("out", "subject")


def test_no_twin_gives_its_reason():
    @opdiff.twin("paddle.square")
    def square(x):
        raise opdiff.NoTwin("only on Tuesdays")

    result = opdiff.check(SQUARE)
    assert result.verdict == "no-twin"
    assert "only on Tuesdays" in result.summary


def test_a_slip_in_the_twin_is_not_a_difference():
    opdiff.twin("paddle.square")(lambda x: {}["missing"])
    result = opdiff.check(SQUARE)
    assert result.verdict == "error"
    assert "KeyError" in result.summary


def test_an_argument_that_the_twin_lacks_is_not_ignored():
    opdiff.twin("paddle.tril")(lambda x: torch.tril(x))
    result = opdiff.check('paddle.tril(Tensor([3, 3],"float32"), diagonal=1, )')
    assert result.verdict == "no-twin"
    assert "diagonal" in result.summary


def test_mistakes_in_registering_are_named():
    with pytest.raises(opdiff.OpdiffError, match="full name"):
        opdiff.twin(lambda x: x)
    with pytest.raises(opdiff.OpdiffError, match="no parameter z"):
        opdiff.twin("paddle.square", z=opdiff.Between(0, 1))(lambda x: x)


def test_twins_from_a_file(tmp_path, capsys):
    file = tmp_path / "twins.py"
    file.write_text(
        "import opdiff\n"
        "def thrice(x): return x * x * x\n"
        "@opdiff.twin('paddle.square')\n"
        "def square(x): return thrice(x)\n"
    )
    assert main(["check", SQUARE, "--json", "--twins", str(file)]) == 1
    assert json.loads(capsys.readouterr().out)["verdict"] == "differs"


def test_a_file_that_does_not_load_is_named(tmp_path, capsys):
    (file := tmp_path / "twins.py").write_text("import opdiff\nopdiff.twin(\n")
    assert main(["check", SQUARE, "--twins", str(file)]) == 2
    assert f"{file} did not load: SyntaxError" in capsys.readouterr().err


def test_the_manuals_own_operator(tmp_path):
    files = re.findall(r"```python\n# (\w+\.py)\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    for name, code in files:
        (tmp_path / name).write_text(code)
    line = re.search(r"opdiff check --twins twins.py \\\n +'(.*)'", MANUAL.read_text())[1]

    done = subprocess.run(
        [sys.executable, "-m", "opdiff", "check", "--twins", "twins.py", "--json", line],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert json.loads(done.stdout)["checked"] == ["out", "grad:x"]
