"""The lines of a Python function that a call ran."""

import ast
import textwrap
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path

from opdiff.fix.source.kernels import MARK, shortened


def what_ran(path: Path, ran: Collection[int], marked: int = 0) -> tuple[int, str] | None:
    """The marked line or else the function's first, and its text, with `...` for checks and what didn't run."""
    function, lines = _around(path, ran)
    if function is None:
        return None
    body = range(function.body[0].lineno, _span(function).stop)
    shown = {n: lines[n - 1] for n in body if lines[n - 1].strip()[:1] not in ("", "#")}
    for run in _skipped(function, ran):
        shown = {n: line for n, line in shown.items() if not run[0].lineno <= n < _span(run[-1]).stop}
        if run[0] is not function.body[0]:
            shown[run[0].lineno] = " " * run[0].col_offset + "..."
    shown[function.lineno] = f"{' ' * function.col_offset}def {function.name}(...):"
    text = "\n".join(shown[n] + f"  # {MARK}" * (n == marked) for n in sorted(shown))
    return marked or function.lineno, shortened(textwrap.dedent(text))


def options(path: Path, line: int, api: str) -> Iterator[tuple[int, str, str]]:
    """If the line is in the API's function: each parameter's position and name, with a value that it is tested for."""
    if (function := _around(path, [line])[0]) and api.endswith(f".{function.name}"):
        tests = [x for x in ast.walk(function) if isinstance(x, ast.Compare)]
        for position, name in enumerate(x.arg for x in function.args.args):
            nodes = (x for test in tests if ast.unparse(test.left) == name for x in ast.walk(test))
            words = (x.value for x in nodes if isinstance(x, ast.Constant) and isinstance(x.value, str))
            yield from ((position, name, word) for word in dict.fromkeys(words))


def _around(path: Path, ran: Collection[int]) -> tuple[ast.FunctionDef | None, list[str]]:
    """The innermost function that holds these lines, and the lines of the file."""
    try:
        functions = _functions(text := path.read_text("utf-8"))
    except (OSError, SyntaxError):  # the side's Python may be newer than ours
        return None, []
    return next((x for x in functions[::-1] if all(n in _span(x) for n in ran)), None), text.split("\n")


@lru_cache(maxsize=32)  # a sweep's findings share a few long files
def _functions(text: str) -> list[ast.FunctionDef]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef)]


def _is_passed_over(statement: ast.stmt, ran: Collection[int]) -> bool:
    """Whether it didn't run, or only checks the arguments."""
    if isinstance(statement, ast.If) and not statement.orelse and isinstance(statement.body[-1], ast.Raise):
        return statement.body[-1].lineno not in ran
    is_check = ast.unparse(statement).startswith(("assert ", "check_"))
    return is_check or not any(n in ran for n in _span(statement))


def _span(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _skipped(node: ast.AST, ran: Collection[int]) -> Iterator[list[ast.stmt]]:
    """Each run of statements that was passed over."""
    for block in (getattr(node, part, []) for part in ("body", "orelse", "handlers", "finalbody")):
        for is_skipped, group in groupby(block, lambda statement: _is_passed_over(statement, ran)):
            run = list(group)
            yield from [run] if is_skipped else (x for inner in run for x in _skipped(inner, ran))
