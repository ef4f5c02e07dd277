"""With `--lang zh`, a command prints no English sentence about a result."""

import re

import nbformat
import pytest
from sweep_samples import MATCH, NO_KERNEL, NO_LABEL_GRADIENT, OLD_LOGIT, OVERFLOW, QUIET, write

import opdiff
from opdiff.cli import main

HERE = "--workers", "0", "--no-report"
# Not our prose: calls, a framework's errors, options, commands, causes, dotted names and files, and technical terms.
CODE = re.compile(
    r"paddle\.[\w.]+\(.*|\w+Error: .*|`.*?`|"
    r"</?\w+>|[\w-]*[-_./@:][\w./@:-]*\w|opdiff \w+|"
    r"\b(paddle|torch|opdiff|python|[cg]pu|out|input|label|none|eager|reciprocal|upstream|nanj?|infj?|kernel|dtype|notebook|jupyterlab|api|ulp|bool|\w+\d+)\b",
    re.IGNORECASE | re.ASCII,
)
COMMANDS = {
    "a difference": ["check", OVERFLOW, "--shrink", "--details", "--save", "saved.opdiff"],
    "a list": ["check", "calls.txt"],
    "a match": ["check", MATCH(n=2), "--audit"],
    "markdown": ["check", NO_LABEL_GRADIENT(n=2), "--markdown"],
    "probe": ["probe", OVERFLOW],
    "history": ["history", OLD_LOGIT, "paddle@3.0.0", "paddle"],
    "sweep": ["sweep", "calls.txt", "--out", "扫描", *HERE],
    "retest": ["sweep", "--out", "扫描", "--retest", "--seeds", "1", *HERE],
    "baseline": ["sweep", "calls.txt", "--out", "later", "--api", "reciprocal", "--baseline", "扫描", *HERE],
    "triage": [
        "triage",
        "扫描",
        "--verdict",
        "differs",
        "--from",
        "calls.txt",
        "--to",
        "b.txt",
        "--dry-run",
    ],
    "report": ["report", "我的.ipynb"],
    "new": ["new", OVERFLOW],
}


def english(text):
    """The lines that have an English word of three letters or more, apart from code."""
    lines = re.sub(r"(?s)```.*?```|\r[^\r\n]*", "", text).splitlines()  # code blocks and progress bars
    return [line for line in lines if re.search(r"[A-Za-z]{3,}", CODE.sub("", line))]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chinese")
    listed = write(folder / "calls.txt", [OVERFLOW, MATCH(n=2), NO_LABEL_GRADIENT(n=2), NO_KERNEL])
    opdiff.sweep(listed, folder / "扫描", workers=0, **QUIET)
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("1")])
    nbformat.write(notebook, folder / "我的.ipynb")
    return folder


@pytest.mark.parametrize("name", COMMANDS)
def test_no_english_is_left(name, project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    assert main([*COMMANDS[name], "--lang", "zh"]) in (0, 1)
    printed = "\n".join(capsys.readouterr())
    assert re.search("[\u4e00-\u9fff]", printed)
    assert english(printed) == []


def test_english_is_the_default_and_would_be_noticed(capsys):
    main(["check", OVERFLOW])
    assert len(english(capsys.readouterr().out)) >= 4
