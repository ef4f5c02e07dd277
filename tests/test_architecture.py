import ast
import graphlib
import re
from pathlib import Path

import pytest

import opdiff

pytestmark = pytest.mark.quick

PACKAGE = Path(opdiff.__file__).parent
LAYERS = "text comparison cases ops sides judge mechanisms checks arithmetic shrink fix results search notebook sweeps recording models cli".split()


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    above = tuple(f"opdiff.{name}." for name in LAYERS[LAYERS.index(layer) + 1 :])
    files = (PACKAGE / layer).rglob("*.py")
    assert [(path.name, name) for path in files for name in imports(path) if name.startswith(above)] == []


def test_every_folder_has_its_place_and_its_tests():
    folders = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert folders == set(LAYERS)
    assert folders <= {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside a function or for type checking count too. A circle raises, and names its modules."""
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports(path)} & paths.keys()
        for module, path in paths.items()
    }
    assert "opdiff.results.explorer" in graph["opdiff.results.result"]
    graphlib.TopologicalSorter(graph).prepare()


def test_only_workers_and_models_import_a_framework():
    files = [
        p
        for p in PACKAGE.rglob("*.py")
        if {"worker", "recording", "models"}.isdisjoint(p.relative_to(PACKAGE).parts)
    ]
    assert [
        path.name for path in files for name in imports(path) if re.match(r"(torch|paddle)\b", name)
    ] == []


def test_the_judge_can_not_learn_an_operators_name():
    for path in (PACKAGE / "judge").rglob("*.py"):
        from_table = {name.rpartition(".")[0] for name in imports(path) if name.startswith("opdiff.ops")}
        assert from_table <= {"opdiff.ops.facts"}
        assert not re.search(r"paddle\.|torch\.|\.api\b", path.read_text())


def test_every_public_name_exists_and_is_documented():
    assert [name for name in opdiff.__all__ if not getattr(opdiff, name).__doc__] == []


def test_no_module_imports_anothers_private_name():
    names = [name for path in PACKAGE.rglob("*.py") for name in imports(path) if name.startswith("opdiff.")]
    modules = {path.stem for path in PACKAGE.rglob("*.py")}
    assert [x for x in names if re.search(r"\._[^_.]\w*$", x) and x.rpartition(".")[2] not in modules] == []
