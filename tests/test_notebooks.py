"""The project's own notebooks. Each run is a test of its own, so workers can share them out."""

import ast
import re
from pathlib import Path

import nbformat
import pytest
from IPython.core.inputtransformer2 import TransformerManager

import opdiff
from opdiff.batch.reports import render_notebook
from opdiff.batch.reports.config import load_config

ROOT = Path(__file__).parents[1]
CONFIGS = {path.stem: path for path in sorted(ROOT.glob("configs/*.yaml")) if path.stem != "sides"}
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))

FINDINGS = {
    "reciprocal": ("grad:x", "inf-propagation", "subject"),
    "logit": ("grad:x", "nan-fill", "reference"),
    "embedding": ("out", "masked-output", "both"),
    "binary_cross_entropy": ("grad:label", "missing-gradient", "reference"),
    "kl_div": ("grad:label", "missing-gradient", "reference"),
    "tour": ("out", "forward-formula", "reference"),
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def run(name, folder, **changes):
    """The report, and every output of its cells."""
    config = load_config(CONFIGS[name])
    report = render_notebook(config.notebook, config.parameters | changes, folder, name)
    assert report.failure is None
    return report, [out for cell in cells(folder / f"{name}.ipynb", "code") for out in cell.outputs]


def cells(path, kind):
    return [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == kind]


def claims(outputs):
    return [out.metadata["opdiff-claim"] for out in outputs if "opdiff-claim" in out.get("metadata", ())]


def modules(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def code(path):
    to_python = TransformerManager().transform_cell
    return ast.parse("\n".join(to_python(cell.source) for cell in cells(path, "code")))


@pytest.mark.parametrize("name", CONFIGS)
def test_it_publishes_a_verdict_and_its_claims_hold(name, tmp_path):
    report, outputs = run(name, tmp_path)
    assert report.verdict in ("differs", "match")
    assert report.has_text and report.thumbnail
    assert [claim["text"] for claim in claims(outputs) if not claim["holds"]] == []
    assert [out.text for out in outputs if out.get("name") == "stderr"] == []
    if name in FINDINGS:
        first = report.results[0]["differences"][0]
        assert (first["where"], first["cause"], first["right"]) == FINDINGS[name]


@pytest.mark.parametrize("name", FINDINGS)
def test_it_says_so_when_the_difference_is_gone(name, tmp_path):
    report, outputs = run(name, tmp_path, subject="torch")
    assert report.verdict == "match"
    assert not claims(outputs)[0]["holds"]


def test_every_notebook_has_a_config():
    assert {load_config(path).notebook.resolve() for path in CONFIGS.values()} == {
        *map(Path.resolve, NOTEBOOKS)
    }


@each_notebook
def test_it_is_committed_without_outputs(path):
    assert [cell.id for cell in cells(path, "code") if cell.outputs or cell.execution_count] == []


@each_notebook
def test_it_asks_a_question_and_ends_with_the_text_for_a_pull_request(path):
    title = cells(path, "markdown")[0].source.splitlines()[0]
    assert title.startswith("# ") and title.endswith("?")
    assert "parameters" in cells(path, "code")[0].metadata.tags
    assert "opdiff.publish(" in cells(path, "code")[-1].source


@each_notebook
def test_it_uses_only_public_names(path):
    nodes = list(ast.walk(code(path)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if ast.unparse(node.value) == "opdiff"}
    used |= {name.removeprefix("opdiff.") for name in modules(nodes) if name.startswith("opdiff.")}
    assert used <= set(opdiff.__all__)
    assert [node.attr for node in attributes if re.match("_(?!_)", node.attr)] == []


@each_notebook
def test_its_kernel_imports_no_framework_and_no_plotting(path):
    imported = {name.partition(".")[0] for name in modules(code(path).body)}
    assert not imported & {"paddle", "torch", "matplotlib"}
