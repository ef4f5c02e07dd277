"""`opdiff env`, with real venvs and a real pip whose settings point it at a folder of empty wheels."""

import os
import signal
import subprocess
import sys
import time
import zipfile

import pytest

from opdiff.cli import main
from opdiff.errors import SideError
from opdiff.sides.environments import Environment
from opdiff.sides.named import resolve

ADD = [sys.executable, "-m", "opdiff", "env", "add", "paddle@0.1"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("paddlepaddle", "numpy", "setuptools"):
        with zipfile.ZipFile(tmp_path / f"{name}-0.1-py3-none-any.whl", "w") as wheel:
            info = f"{name}-0.1.dist-info"
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.1\n")
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/RECORD", "")
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    for name, value in (settings | {"OPDIFF_HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)
    return tmp_path / "home/envs"


def test_an_environment_from_a_killed_start_to_its_removal(home, capsys):
    with subprocess.Popen(ADD, start_new_session=True) as killed:
        while not (home / "paddle@0.1/bin/python").exists() and killed.poll() is None:
            time.sleep(0.01)
        os.killpg(killed.pid, signal.SIGKILL)
    with pytest.raises(SideError, match="is not installed"):
        resolve("paddle@0.1")

    twice = [subprocess.Popen(ADD, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert sorted(process.communicate()[0] for process in twice) == [
        "paddle@0.1 is ready: paddlepaddle 0.1\n",
        "paddle@0.1 is there already: paddlepaddle 0.1\n",
    ]
    assert resolve("paddle@0.1").python == str(home / "paddle@0.1/bin/python")
    assert main(["env", "add", "paddle@0.1", "--package", "paddlepaddle-gpu"]) == 2
    assert "made from paddlepaddle==0.1, not paddlepaddle-gpu" in capsys.readouterr().err
    assert (
        main(["env", "add", "paddle@0.1", "--extra-index-url", "https://me:secret@index.invalid/cu129/"]) == 2
    )
    message = capsys.readouterr().err
    assert "differs" in message and "opdiff env remove paddle@0.1" in message
    assert "index.invalid/cu129" in message and "secret" not in message

    assert main(["env", "list"]) == 0
    assert "paddlepaddle 0.1" in capsys.readouterr().out
    assert main(["env", "remove", "paddle@0.1"]) == 0
    assert main(["env", "remove", "paddle@0.1"]) == 2
    assert not (home / "paddle@0.1").exists()


def test_the_same_request_changes_nothing_until_the_wheel_is_rebuilt(tmp_path, capsys):
    wheel = tmp_path / "paddlepaddle-0.1-py3-none-any.whl"
    add = ["env", "add", "paddle@fix", "--package", str(wheel), "--extra-index-url", tmp_path.as_uri()]
    assert main(add) == main(add) == 0
    assert "is there already" in capsys.readouterr().out
    os.utime(wheel, (time.time() + 60,) * 2)
    assert main(add) == 2
    assert "has changed since" in capsys.readouterr().err


def test_a_failed_install_leaves_nothing(home):
    with pytest.raises(SideError, match="could not make a venv"):
        Environment("paddle@0.1").add(python="false")
    assert not (home / "paddle@0.1").exists()


@pytest.mark.quick
@pytest.mark.parametrize(
    "name", ["paddle", "paddle@../..", "paddle@..", "jax@1", "paddle@3.0.0:gpu", "paddle@mine"]
)
def test_wrong_names_touch_nothing(home, name):
    assert main(["env", "add", name]) == main(["env", "remove", name]) == 2
    assert not home.exists()
