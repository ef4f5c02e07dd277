"""The project's own notebooks. Each is run again and again in one shell, as people use it."""

import ast
import re
from pathlib import Path

import pytest
from IPython.core.inputtransformer2 import TransformerManager
from notebook_runs import cells, claims_of, outputs_of, run_all, session

import opdiff
from opdiff.notebook.reports.config import load_config
from opdiff.notebook.reports.render import render_notebook

ROOT = Path(__file__).parents[2]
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
SYMMETRIC = {"false_alarms", "known_differences"}  # their answer doesn't say which side is at fault
ABOUT_MODELS = {"nan_loss", "port_drift", "rmsprop"}  # which are built in the kernel
NOT_ABOUT_ONE_OPERATOR = ABOUT_MODELS | {"false_alarms", "known_differences", "tour"}
CHEAPER = {
    "points": 24,
    "rows": 1,
    "trials": 8,
    "steps": 5,
    "length": 5000,
    "probe_seconds": 0.5,
    "calls": str(ROOT / "tests/few_calls.txt"),
}

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture
def sides_as_given(monkeypatch):
    """Equal sides stand for a build without any difference, so here they don't mean the truth."""
    monkeypatch.setattr("opdiff.checks.settings.Settings.for_case", lambda settings, case: settings)


def run(name, folder, **changes):
    """The report, and every output of its cells."""
    config = load_config(CONFIGS[name])
    report = render_notebook(config.notebook, config.parameters | changes, folder, name)
    assert report.failure is None
    return report, [out for cell in cells(folder / f"{name}.ipynb", "code") for out in cell.outputs]


def defaults(path):
    parameters = {}
    exec(cells(path, "code")[0].source, {}, parameters)
    return parameters


def is_a_side(value):
    """Or a list of them, which may be empty by default."""
    return isinstance(value, list) or bool(re.fullmatch(r"((paddle|torch)([@:].*)?)?", str(value)))


def variants(path):
    """Other sides for a notebook, and its dtype if it has one."""
    given = defaults(path)
    if not {"subject", "reference"} <= given.keys():
        return {}
    cheaper = {name: value for name, value in CHEAPER.items() if name in given}
    changes = {
        "swapped": {"subject": given["reference"], "reference": given["subject"]},
        "equal": {"reference": given["subject"]},
    }
    if "dtype" in given:  # an accuracy map of a 16-bit type takes a minute
        dtype = "float64" if "accuracy_map" in path.read_text() else "bfloat16"
        sides = [
            name for name, value in given.items() if value and isinstance(value, str) and is_a_side(value)
        ]
        changes[dtype] = dict.fromkeys(sides, "torch") | {"dtype": dtype}
    return {name: change | cheaper for name, change in changes.items()}


def claims(outputs):
    return [out.metadata["opdiff-claim"] for out in outputs if "opdiff-claim" in getattr(out, "metadata", ())]


def modules(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def code(path):
    to_python = TransformerManager().transform_cell
    return ast.parse("\n".join(to_python(cell.source) for cell in cells(path, "code")))


IN_A_SHELL = [path.stem for path in NOTEBOOKS if path.stem not in ABOUT_MODELS and variants(path)]


def assert_sound(name, outputs):
    finding = next(out.metadata["opdiff"] for out in outputs if "opdiff" in getattr(out, "metadata", ()))
    assert finding["results"][0]["verdict"] in ("differs", "match", "non-finite") and finding["text"]
    assert re.search("[\u4e00-\u9fff]", finding["zh"])
    assert any("image/png" in getattr(out, "data", ()) for out in outputs)
    assert [claim["text"] for claim in claims(outputs) if not claim["holds"]] == []
    if name in FINDINGS:
        first = finding["results"][0]["differences"][0]
        assert (first["where"], first["cause"], first["right"]) == FINDINGS[name]


def assert_withdrawn(shell, name):
    for variant, changes in variants(ROOT / f"notebooks/{name}.ipynb").items():
        answer, *rest = run_all(shell, name, **changes).values()
        assert rest and (name in SYMMETRIC or not answer), variant


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in IN_A_SHELL])
@pytest.mark.usefixtures("sides_as_given")
def test_in_a_kernel_it_publishes_a_verdict_and_its_claims_hold(name, tmp_path):
    report, outputs = run(name, tmp_path)
    assert_sound(name, outputs)
    assert report.has_text and report.thumbnail
    assert [out.text for out in outputs if out.get("name") == "stderr"] == []
    with session() as shell:
        assert_withdrawn(shell, name)


@pytest.mark.parametrize("name", IN_A_SHELL)
@pytest.mark.usefixtures("sides_as_given")
def test_its_claims_hold_are_withdrawn_on_other_sides_and_do_not_outlive_a_stop(name, recwarn, request):
    if ".mechanism" not in (ROOT / f"notebooks/{name}.ipynb").read_text():
        request.getfixturevalue("without_mechanisms")
    with session() as shell:
        first = outputs_of(shell, name, load_config(CONFIGS[name]).parameters, shown=True)
        assert_sound(name, first.outputs)
        assert (first.stderr, [str(x.message) for x in recwarn if x.category is not ResourceWarning]) == (
            "",
            [],
        )
        assert_withdrawn(shell, name)
        stopped = outputs_of(shell, name, {"subject": "paddle@0.0.1"}, past_errors=True).outputs
    assert [out for out in stopped if "opdiff" in out.metadata] == []
    # Two of reciprocal's claims are about an experiment that doesn't use the subject.
    assert len(claims(stopped)) == (2 if name == "reciprocal" else 0)


def held(shown):
    return " ".join(text for text, holds in shown.items() if holds)


def test_a_build_without_the_fix_is_not_said_to_have_it():
    said = held(claims_of("logit", fixed="paddle@3.0.0", rows=1, probe_seconds=0.5))
    assert "paddle@3.0.0 gives 0" in said
    assert not re.search("gives NaN there|The fix lies|with the fix", said)


def test_what_is_true_of_a_fixed_subject_is_not_struck_out():
    shown = claims_of("logit", subject="paddle", rows=1, probe_seconds=0.5)
    assert "paddle gives NaN there" in held(shown) and "follow the same curve" in held(shown)
    assert [
        text for text, holds in shown.items() if "matches on" in text and "The fix lies" not in text
    ] == []


def test_logit_in_float64_strikes_out_nothing_about_gradients():
    shown = claims_of("logit", dtype="float64", rows=1, probe_seconds=0.5)
    needs_the_whole_probe = "The first patch"
    assert [
        text for text, holds in shown.items() if not (holds or text.startswith(needs_the_whole_probe))
    ] == []


@pytest.mark.usefixtures("sides_as_given", "without_mechanisms")
def test_the_tour_finds_no_rounding_where_the_bits_are_the_same():
    said = " ".join(claims_of("tour", subject="torch"))
    assert "the same bits" in said and "ULP" not in said


def test_a_dtype_without_a_kernel_gives_a_finished_report_that_says_so(tmp_path):
    report, outputs = run("reciprocal", tmp_path, dtype="bfloat16")
    assert report.verdict == "no-kernel" and report.has_text and claims(outputs) == []
    assert "The picture" not in (tmp_path / "reciprocal.html").read_text()


@pytest.mark.quick
@each_notebook
def test_it_takes_a_dtype(path):
    assert "dtype" in defaults(path) or path.stem in NOT_ABOUT_ONE_OPERATOR


@pytest.mark.quick
@each_notebook
def test_its_text_names_sides_and_dtypes_from_results_not_from_parameters(path):
    def named(nodes):
        return {x.id for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)}

    nodes, given = list(ast.walk(code(path))), defaults(path)
    sides = {name for name, value in given.items() if is_a_side(value)}
    calls = [
        node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) == "opdiff.claim"
    ]
    assert not named(node for node in nodes if isinstance(node, ast.JoinedStr)) & sides
    assert not named(text for call in calls for text in [*call.args[1:], *call.keywords]) & {*sides, "dtype"}


def test_every_notebook_has_a_config():
    assert {load_config(path).notebook.resolve() for path in CONFIGS.values()} == {
        *map(Path.resolve, NOTEBOOKS)
    }


@pytest.mark.quick
@each_notebook
def test_it_is_committed_without_outputs(path):
    assert [cell.id for cell in cells(path, "code") if cell.outputs or cell.execution_count] == []


@pytest.mark.quick
@each_notebook
def test_it_asks_a_question_and_ends_with_the_text_for_a_pull_request(path):
    title = cells(path, "markdown")[0].source.splitlines()[0]
    assert title.startswith("# ") and title.endswith("?")
    assert "parameters" in cells(path, "code")[0].metadata.tags
    assert "opdiff.publish(" in cells(path, "code")[-1].source


@pytest.mark.quick
@each_notebook
def test_it_uses_only_public_names(path):
    nodes = list(ast.walk(code(path)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    used = {node.attr for node in attributes if ast.unparse(node.value) == "opdiff"}
    used |= {name.removeprefix("opdiff.") for name in modules(nodes) if name.startswith("opdiff.")}
    assert used <= set(opdiff.__all__)
    assert [node.attr for node in attributes if re.match("_(?!_)", node.attr)] == []


@pytest.mark.quick
@each_notebook
def test_its_kernel_imports_no_framework_and_no_plotting(path):
    imported = {name.partition(".")[0] for name in modules(code(path).body)}
    assert "matplotlib" not in imported
    assert path.stem in ABOUT_MODELS or not imported & {"paddle", "torch"}
