"""An installed opdiff works in an empty folder, with nothing from the checkout."""

import json
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LINE = 'paddle.reciprocal(Tensor([2],"float32",values=[1e-20,0.5]), ) upstream=[1e-05,1]'


def pip(command, *arguments):
    """Without dependencies or an index: this environment has them already."""
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", "pip", command, *options, *map(str, arguments)], check=True)


def from_wheel(folder):
    pip("wheel", "--wheel-dir", folder, ROOT)
    return next(folder.glob("opdiff-*.whl"))


def from_git(_):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_the_commands_work_outside_the_checkout(source, tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    pip("install", "--target", site, source(tmp_path))
    work.mkdir()

    def run(*command):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(command, cwd=work, env=env, capture_output=True, text=True)

    opdiff = str(site / "bin/opdiff")
    assert run(sys.executable, "-c", "import opdiff; print(opdiff.__file__)").stdout.startswith(str(site))

    if source is from_git:  # pip builds the same wheel from it
        assert run(opdiff, "--version").returncode == 0
        return

    checked = run(opdiff, "check", "--json", LINE)
    assert checked.returncode == 1, checked.stderr
    assert json.loads(checked.stdout)["differences"][0]["cause"] == "inf-propagation"

    assert run(opdiff, "new", LINE).returncode == 0
    reported = run(opdiff, "report")
    assert reported.returncode == 0, reported.stderr
    assert "inf-propagation" in (work / "reports/index.html").read_text()

    (work / "calls.txt").write_text(LINE)
    swept = run(opdiff, "sweep", "calls.txt", "--out", "swept")
    assert swept.returncode == 1, swept.stderr
    assert "inf-propagation" in (work / "swept/report.html").read_text()


def test_the_frameworks_are_only_extras():
    required = [line for line in metadata.requires("opdiff") if "extra ==" not in line]
    assert required and not [line for line in required if line.startswith(("paddle", "torch"))]
