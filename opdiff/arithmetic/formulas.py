"""A formula is a Python expression in a call's parameters, `out` and `g`. It is searched for as a tree.

Building a tree moves signs outward and folds constants, which changes no rounding.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.checks.record import Record
from opdiff.dtypes import Array
from opdiff.ops.binding import bind
from opdiff.ops.drawing import Arguments

Kernel = Callable[..., Array]
"""Runs one of a side's functions, given its name and its arguments."""

WIDER = {"bfloat16": "float32", "float16": "float32", "float32": "float64", "float64": "float64"}
INFIX = {"+": operator.add, "*": operator.mul, "/": operator.truediv, ">": operator.gt, ">=": operator.ge}


def variables(record: Record, inputs: Mapping[str, Array], **results: Mapping[Any, Array]) -> dict[str, Any]:
    """What a formula can name: the call's parameters and `results`. Several arrays under one name are a list."""
    assert record.case is not None
    lists = {name: list(arrays.values()) for name, arrays in results.items()}
    arguments = Arguments(bind(record.case).named, inputs.__getitem__)
    return {**arguments, **{name: x[0] if len(x) == 1 else x for name, x in lists.items()}}


def fma(a: Any, b: Any, c: Any) -> Array:
    """a * b + c, rounded once."""
    dtype = np.result_type(a, b, c)
    a, b, c = (np.asarray(x, np.float64) for x in (a, b, c))
    total = (product := a * b) + c
    if dtype == np.float64:  # add the rounding errors of the product (Dekker) and of the sum (Knuth)
        p, q = (x * (2**27 + 1) - (x * (2**27 + 1) - x) for x in (a, b))
        error = p * q - product + p * (b - q) + (a - p) * q + (a - p) * (b - q)
        error = error + ((product - (total - (total - product))) + (c - (total - product)))
        total = np.where(np.isfinite(error) & (error != 0), total + error, total)
    return dtypes.cast(total, dtype)


def evaluate(formula: str, known: Mapping[str, Any], kernel: Kernel) -> Array:
    """Only for text that this package wrote. Any name that isn't known is a kernel."""
    code = compile(formula, "<formula>", "eval")
    scope = {name: partial(kernel, name) for name in code.co_names} | {"fma": fma, "where": np.where}
    scope |= {name: partial(dtypes.cast, dtype=name) for name in WIDER}
    return np.asarray(eval(code, {"__builtins__": {}}, scope | dict(known)))


class Node:
    """A variable, a constant, or an operation on other nodes.

    The operation `cast` computes its argument in the wider dtype; inside another `cast`, in the call's own.
    """

    def __init__(self, op: str, *args: Node, value: float | None = None) -> None:
        self.op, self.args, self.value = op, args, value
        self.size: int = sum(arg.size for arg in args) + bool(args and op != "neg")
        keys = [arg.key for arg in args]
        self.key: str = f"{op}({','.join(sorted(keys) if op in ('+', '*') else keys)})"
        """The same for trees that differ only in the order of a commutative pair."""

    def walk(self) -> Iterator[Node]:
        yield self
        for arg in self.args:
            yield from arg.walk()

    def uses(self, name: str) -> bool:
        return any(part.op == name for part in self.walk())

    def replace(self, old: Node, new: Node) -> Node:
        """Every occurrence changes, since a kernel computes a repeated part once."""
        if old.key not in self.key or not self.args or old.key == self.key:
            return new if old.key == self.key else self
        return build(self.op, *(arg.replace(old, new) for arg in self.args))

    def text(self, own: str, dtype: str = "", outer: str = "") -> str:
        """As a formula that computes in `dtype`, from variables in `own`. `outer` is the enclosing operation."""
        op, args, dtype = self.op, self.args, dtype or own
        if self.value is not None:  # only beside an array does a Python number take the array's dtype
            text = dtypes.number_text(rounded := dtypes.cast(self.value, dtype)[()])
            is_plain = outer in INFIX or (outer == "fma" and float(text) == float(rounded))
            return text if is_plain and dtype != "bfloat16" else f"{dtype}({text})"
        if not args:
            return op if dtype == own else f"{dtype}({op})"
        if op == "cast":
            return f"{dtype}({args[0].text(own, WIDER[own] if dtype == own else own)})"
        if op == "neg":
            return "-" + args[0].text(own, dtype, "*" if args[0].op == "+" else outer)
        if op not in INFIX:
            return f"{op}({', '.join(arg.text(own, dtype, op) for arg in args)})"
        a, b = args[::-1] if (op, args[0].op) == ("+", "neg") or (op == "*" and args[1].uses("g")) else args
        symbol, b = ("-", b.args[0]) if op == "+" and b.op == "neg" else (op, b)
        text = f"{a.text(own, dtype, op)} {symbol} {b.text(own, dtype, op)}"
        return f"({text})" if outer in INFIX and (outer != "+" or op == "+") else text


def constant(value: Any) -> Node:
    node = Node(repr(abs(float(value))), value=abs(float(value)))
    return Node("neg", node) if value < 0 else node


def signed(node: Node) -> tuple[int, Node]:
    return (-1, node.args[0]) if node.op == "neg" else (1, node)


def build(op: str, *args: Node) -> Node:
    if op == "-":
        return build("+", args[0], build("neg", args[1]))
    (sign, a), (other_sign, b) = signed(args[0]), signed(args[-1])
    if op == "neg":
        if sign > 0 and a.op == "+" and any(arg.op == "neg" for arg in a.args):
            return build("+", *(build("neg", arg) for arg in a.args))
        return a if sign < 0 or a.value == 0 else Node(op, a)
    if op in INFIX and a.value is not None and b.value:
        return constant(INFIX[op](sign * a.value, other_sign * b.value))
    if op in ("*", "/") and -1 in (sign, other_sign):
        return build(op, a, b) if sign == other_sign else build("neg", build(op, a, b))
    if (op, b.value) in (("+", 0), ("*", 1), ("/", 1)):
        return args[0]
    if (op, a.value) in (("+", 0), ("*", 1)):
        return args[1]
    if op == "pow" and b.value in (0.5, 1, 2, 3, 4):
        power = reduce(partial(build, "*"), [args[0]] * int(b.value) or [Node("sqrt", args[0])])
        return power if other_sign > 0 else build("/", constant(1), power)
    return Node(op, *args)
