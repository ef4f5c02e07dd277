"""The judge states many of its sentences first, and fills them in later."""

import ast
import re
from pathlib import Path

import pytest

import opdiff.judge
from opdiff.text.phrases import catalogue

pytestmark = pytest.mark.quick


def sentences():
    """Every literal of three words or more that is neither a docstring nor compared with another text."""
    for path in Path(opdiff.judge.__file__).parent.rglob("*.py"):
        for parent in ast.walk(ast.parse(path.read_text("utf-8"))):
            if not isinstance(parent, ast.Expr | ast.JoinedStr | ast.Compare):
                literals = (x.value for x in ast.iter_child_nodes(parent) if isinstance(x, ast.Constant))
                yield from (x for x in literals if isinstance(x, str) and re.search(r"\S \S+ \S", x))


def test_every_sentence_has_a_translation():
    found = set(sentences())
    assert len(found) > 100
    assert found - catalogue("zh").keys() == set()
