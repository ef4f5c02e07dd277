"""The lines of a Python function that a call ran."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Collection, Iterator
from pathlib import Path

from opdiff.fix.source.kernels import shortened


def what_ran(path: Path, name: str, ran: Collection[int]) -> tuple[int, str] | None:
    """The function's first line and its text, with `...` for the statements that didn't run, and no docstring."""
    try:
        tree = ast.parse(text := path.read_text("utf-8"))
    except (OSError, SyntaxError):  # the side's Python may be newer than ours
        return None
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name)
    function = next((node for node in functions if max(ran) in _span(node)), None)
    if function is None:
        return None
    lines = text.split("\n")
    shown = {n: lines[n - 1] for n in _span(function) if lines[n - 1].strip()}
    for first, last in _skipped(function, ran):
        for n in range(first.lineno, _span(last).stop):
            shown.pop(n, None)
        if not (first is last is function.body[0] and ast.get_docstring(function)):
            shown[first.lineno] = " " * first.col_offset + "..."
    return function.lineno, shortened(textwrap.dedent("\n".join(shown[n] for n in sorted(shown))))


def _span(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _skipped(node: ast.AST, ran: Collection[int]) -> Iterator[tuple[ast.stmt, ast.stmt]]:
    """The first and the last of each run of statements that was passed over."""
    for block in (getattr(node, part, []) for part in ("body", "orelse", "handlers", "finalbody")):
        run: list[ast.stmt] = []
        for statement in [*block, None]:
            if statement and not any(n in ran for n in _span(statement)):
                run.append(statement)
                continue
            if run:
                yield run[0], run[-1]
            run = []
            yield from _skipped(statement, ran) if statement else ()
