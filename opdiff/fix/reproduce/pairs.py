"""The source of a pair's function, with the imports, constants and functions that it uses."""

import ast
import dis
import inspect
import re
import symtable
import sys
import textwrap
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from opdiff.cases.case import Pair
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce.arrays import written_out
from opdiff.sides.spelling import literal

_NAME = "function"


def definition(pair: Pair, which: int, framework: str, taken: Iterable[str]) -> tuple[list[str], str]:
    """Statements that define one of the functions, and the name that they give it. They assign no name in `taken`."""
    if pair.functions is None:
        raise OpdiffError("a saved pair has no script unless it had one when it was saved")
    function = pair.functions[which]
    if public := _public_name(function):
        return [], public
    name, seen = name_of(function), {"np", framework}
    lines = list(defined(name, function, seen))
    if seen.isdisjoint(taken):
        return lines, name
    body = [f"    {line}" if line else "" for line in [*lines, f"return {name}"]]
    return ["", f"def {_NAME}():", *body, ""], f"{_NAME}()"


def name_of(function: Any) -> str:
    return own if (own := getattr(function, "__name__", "")).isidentifier() else _NAME


def defined(name: str, value: Any, seen: set[str]) -> Iterator[str]:
    if name in seen:
        return
    seen.add(name)
    if isinstance(value, ModuleType):
        yield f"import {value.__name__}" + (f" as {name}" if name != value.__name__ else "")
    elif public := _public_name(value):
        yield f"{name} = {public}"
    elif name in typing.__all__ and getattr(typing, name) is value:
        yield f"from typing import {name}"
    elif inspect.isclass(owner := getattr(value, "__self__", None)):  # a PyLayer's `apply`
        yield from defined(owner.__name__, owner, seen)
        yield f"{name} = {owner.__name__}.{value.__name__}"
    elif inspect.isfunction(value) or inspect.isclass(value):
        is_lambda = value.__name__ == "<lambda>"
        source = _lambda(value) if is_lambda else _source(value)
        for used, needed in _uses(value, source):
            yield from defined(used, needed, seen)
        yield from [f"{name} = {source}"] if is_lambda else ["", *source.splitlines(), ""]
        if not is_lambda and value.__name__ != name:
            yield f"{name} = {value.__name__}"
    elif isinstance(value, np.ndarray):
        yield from written_out(name, value)
    else:
        yield f"{name} = {literal(value, lambda part: _refuse(f'{name}, a {type(part).__name__}'))}"


def _refuse(what: str) -> str:
    raise OpdiffError(f"the pair uses {what}, which can't be written as source; pass it as an argument")


def _public_name(value: Any) -> str | None:
    """For a framework's own function. If the user has one, the framework is imported already."""
    if re.fullmatch(r"torch\.\w+", text := str(value) if type(value).__name__ == "dtype" else ""):
        return text
    origin = getattr(value, "__module__", None)  # their modules also hold what they import, such as `Any`
    for framework in (x for x in ("paddle", "torch") if str(origin or x).startswith(x)):
        for home in ("", ".autograd", ".nn.functional", ".linalg", ".fft", ".special"):
            names = getattr(sys.modules.get(framework + home), "__dict__", {})
            if found := [name for name, member in names.items() if member is value and callable(value)]:
                return f"{framework}{home}.{min(found, key=lambda n: n != getattr(value, '__name__', ''))}"
    return None


def _uses(value: Any, source: str) -> Iterator[tuple[str, Any]]:
    """The globals and the closed-over variables that a function or a class names, also in its signature."""
    scope = dict(getattr(sys.modules.get(value.__module__), "__dict__", {}))
    for function in map(_undecorated, _methods(value) if inspect.isclass(value) else [value]):
        scope |= {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    try:
        tables = [symtable.symtable(source, "", "exec")]
    except SyntaxError as error:
        _refuse(f"{value.__name__} ({error.msg})")
    if inspect.isfunction(value):  # a default such as `k=k` keeps the value that the name had then
        written = next(x for x in ast.walk(ast.parse(source)) if isinstance(x, ast.arguments))
        own, defaults = _undecorated(value), filter(None, [*written.defaults, *written.kw_defaults])
        values = [*(own.__defaults__ or ()), *(own.__kwdefaults__ or {}).values()]
        scope |= {x.id: y for x, y in zip(defaults, values, strict=False) if isinstance(x, ast.Name)}
    for table in tables:
        tables += table.get_children()
        names = (x.get_name() for x in table.get_symbols() if x.is_global() and x.is_referenced())
        yield from ((name, scope[name]) for name in names if name in scope and name != "__class__")


def _methods(kind: type) -> list[Any]:
    members = (getattr(member, "__func__", member) for member in vars(kind).values())
    return list(filter(inspect.isfunction, members))


def _undecorated(function: Any) -> Any:
    """The user's own function, also if it takes its docstring from the framework's with `functools.wraps`."""
    return inspect.unwrap(function, stop=lambda outer: bool(_public_name(vars(outer)["__wrapped__"])))


def _source(value: Any) -> str:
    try:
        return textwrap.dedent(
            inspect.getsource(value if inspect.isclass(value) else _undecorated(value).__code__)
        )
    except (OSError, TypeError):
        if inspect.isclass(value):  # a notebook keeps no source for a class, only for its methods
            bases = ", ".join(_public_name(base) or base.__name__ for base in value.__bases__)
            body = "\n".join(map(_source, _methods(value))) or "pass"
            return f"class {value.__name__}({bases}):\n{textwrap.indent(body, '    ')}"
        return _refuse(f"{value.__name__}, whose source can't be found")


def _lambda(function: Any) -> str:
    """A line can hold several lambdas, so ours is the one that compiles to the same names and constants."""

    def key(code: CodeType) -> Any:
        constants = [c for c in code.co_consts if not isinstance(c, CodeType)]
        steps = [step.argrepr for step in dis.get_instructions(code) if "BINARY" in step.opname]
        return {*code.co_names, *code.co_freevars}, code.co_varnames, constants, steps

    with suppress(OSError, SyntaxError):
        for node in ast.walk(ast.parse("".join(inspect.findsource(function)[0]))):
            if isinstance(node, ast.Lambda) and node.lineno == function.__code__.co_firstlineno:
                constants = compile(ast.Expression(node), "", "eval").co_consts
                if any(isinstance(x, CodeType) and key(x) == key(function.__code__) for x in constants):
                    return ast.unparse(node)
    return _refuse("a lambda whose source can't be found")
