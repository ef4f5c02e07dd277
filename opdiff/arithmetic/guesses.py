"""Expressions that are right in real arithmetic: read from source text, and derived by the chain rule."""

import ast
import inspect
import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial, reduce
from typing import Any

from opdiff.arithmetic.experiments import Experiments
from opdiff.arithmetic.formulas import Node, build, constant
from opdiff.ops.binding import bind


def _table(text: str) -> dict[str, str]:
    return dict(entry.strip().split(": ") for entry in text.strip().replace("\n", ";").split(";"))


# The kernels that a formula may call, with the gradients of their arguments a and b. y is the kernel's value.
KERNELS = _table("""
    exp: g * y;  expm1: g * (y + 1);  log: g / a;  log1p: g / (a + 1);  abs: g * sign(a);  sign: 0
    log2: g / (a * 0.6931471805599453);  log10: g / (a * 2.302585092994046);  lgamma: g * digamma(a);  digamma: 0
    sqrt: g / (2 * y);  rsqrt: -0.5 * g * y**3;  pow: g * (b * a ** (b - 1)) | g * (y * log(a))
    sin: g * cos(a);  cos: -g * sin(a);  tan: g / cos(a)**2;  sinh: g * cosh(a);  cosh: g * sinh(a)
    asin: g / sqrt(1 - a * a);  acos: -g / sqrt(1 - a * a);  atan: g / (a * a + 1);  atanh: g / (1 - a * a)
    asinh: g / sqrt(a * a + 1);  acosh: g / sqrt(a * a - 1);  tanh: g * (1 - y * y);  sigmoid: g * (1 - y) * y
    erf: 1.1283791670955126 * exp(-a * a) * g;  erfinv: 0.886226925452758 * exp(y * y) * g
    atan2: g * b / (a * a + b * b) | -g * a / (a * a + b * b);  i0: g * i1(a);  i1: g * (i0(a) - y / a)
""")
_DERIVATIVES = KERNELS | _table("+: g | g;  *: g * b | g * a;  /: g / b | -g * (y / b);  neg: -g")
_SPELLINGS = _table("""
    add: a + b;  subtract: a - b;  sub: a - b;  multiply: a * b;  mul: a * b;  divide: a / b;  div: a / b
    reciprocal: 1 / a;  square: a * a;  power: a ** b;  addcmul: a + b * c;  hypot: sqrt(a * a + b * b)
    max: where(b > a, b, a);  min: where(a > b, b, a);  ncdf: 0.5 * (1 + erf(a * 0.7071067811865476))
    silu: a * sigmoid(a);  softplus: log1p(exp(a));  mpf: a;  float: a;  double: a;  half: a;  clamp: min(max(a, b), c)
    clip: clamp(a, b, c);  Lt: b > a;  LtE: b >= a
""")
_SYMBOLS = _table("Add: +;  Sub: -;  Mult: *;  Div: /;  Pow: pow;  USub: neg;  Gt: >;  GtE: >=")
_CONSTANTS = {"pi": math.pi, "ln2": math.log(2), "ln10": math.log(10)}
_ARITY = {"fma": 3, "where": 3} | {name: rule.count("|") + 1 for name, rule in _DERIVATIVES.items()}
_MOST_NODES = 40
_UNREADABLE = LookupError, TypeError, ValueError, ArithmeticError, AttributeError, RecursionError


def parse(source: str | ast.expr, names: Mapping[str, Any]) -> Node:
    """Read an expression without running it. `torch.exp(x)` and `x.exp()` are `exp(x)`."""

    def apply(op: str, *operands: ast.expr) -> Node:
        args = [parse(operand, names) for operand in operands]
        if op in _SPELLINGS:
            return parse(_SPELLINGS[op], dict(zip("abc", args, strict=False)))
        if len(args) != _ARITY.get(op, op in _SYMBOLS and len(args)):
            raise LookupError(op)
        if op in KERNELS and all(arg.value for arg in args):
            return constant(getattr(math, op)(*(float(arg.op) for arg in args)))
        return build(_SYMBOLS.get(op, op), *args)

    match ast.parse(source.strip(), mode="eval").body if isinstance(source, str) else source:
        case ast.Constant(int(value) | float(value) | str(value)):
            return constant(float(value))
        case ast.Name(name) | ast.Attribute(_, name):
            return names[name] if isinstance(names.get(name), Node) else constant(_CONSTANTS[name])
        case ast.UnaryOp(op, a):
            return apply(type(op).__name__, a)
        case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
            return apply(type(op).__name__, a, b)
        case ast.IfExp(test, a, b):
            return apply("where", test, a, b)
        case ast.Call(ast.Attribute(owner, "astype" | "cast" | "to" | "type_as")):
            return parse(owner, names)
        case ast.Call(ast.Attribute(owner, name), args):
            is_module = ast.unparse(owner).partition(".")[0] in ("paddle", "torch", "F", "mp", "math")
            return apply(name, *args) if is_module else apply(name, owner, *args)
        case ast.Call(ast.Name(name), args) if inspect.isfunction(helper := names.get(name)):
            given = zip(inspect.signature(helper).parameters, args, strict=False)
            return from_function(helper, {key: parse(arg, names) for key, arg in given})[0]
        case ast.Call(ast.Name(name), args):
            return apply(name, *args)
    raise LookupError(source)


def from_source(source: str, names: dict[str, Any]) -> Iterator[Node]:
    """What the functions in a text return, as far as that is plain arithmetic on `names`."""
    with suppress(SyntaxError):
        tree = ast.parse(source if "return" in source or "lambda" in source else f"lambda: {source}")
        for function in (f for f in ast.walk(tree) if isinstance(f, ast.Lambda | ast.FunctionDef)):
            own = [arg.arg for arg in function.args.args if arg.arg != "ctx"]
            scope = dict(zip(own, names.values(), strict=False)) | names
            for step in ast.walk(function):
                with suppress(*_UNREADABLE):
                    match step:
                        case ast.Assign([ast.Name(name)], value) | ast.NamedExpr(ast.Name(name), value):
                            if (node := parse(value, scope)).size < _MOST_NODES:
                                scope[name] = node
                        case ast.Return(ast.expr() as value) | ast.Lambda(_, value):
                            yield parse(value, scope)


def from_function(function: Any, names: dict[str, Any]) -> list[Node]:
    """The same for one of the table's formulas, which may call helpers."""
    with suppress(OSError, AttributeError):
        helpers = {key: f for key, f in function.__globals__.items() if inspect.isfunction(f)}
        return list(from_source(inspect.getsource(function).strip().lstrip("@"), names | helpers))
    return []


def gradient(node: Node, name: str, g: Node) -> Node:
    """As autograd computes it, from the result back to the variable."""
    if not node.args or node.op not in _ARITY.keys() - {"fma"} or not node.uses(name):
        return g if node.op == name else constant(0)
    if node.op == "where":
        return Node("where", node.args[0], *(gradient(arg, name, g) for arg in node.args[1:]))
    names = {"g": g, "y": node, **dict(zip("ab", node.args, strict=False))}
    rules = zip(node.args, _DERIVATIVES[node.op].split("|"), strict=True)
    terms = (gradient(a, name, parse(rule, names)) for a, rule in rules if a.uses(name))
    return reduce(partial(build, "+"), terms)


def guesses(side: Experiments, names: list[str]) -> tuple[list[Node], list[Node]]:
    """From a pair's functions, or from the twin and the table's `exact`; and parts that may be of use."""
    case = side.record.case
    assert case is not None
    named, op, name, g = bind(case).named, bind(case).op, side.where.input, Node("g")
    numbers = {key: constant(x) for key, x in named.items() if type(x) in (int, float) and abs(x) < 1e300}
    nodes = {key: numbers.get(key) or Node(key) for key in named if key in names or key in numbers}
    sources = case.callables.sources if case.callables else [op.source] if op else []
    written = [node for source in sources for node in from_source(source, nodes)]
    written += from_function(op and op.facts.exact, nodes)
    literals = re.findall(r"(?<![\w.])\d+\.?\d*(?:e-?\d+)?", " ".join(sources))
    found, hints = [], [*written, *numbers.values(), *(constant(float(text)) for text in literals)]
    for forward in written if "g" in names else ():
        saved = [part for part in (forward, *forward.args[1:] * (forward.op == "where")) if part.args]
        for node in (gradient(forward, name, g), build("*", g, gradient(forward, name, constant(1)))):
            found += [*(node.replace(part, Node("out")) for part in saved if "out" in names), node]
    divisor = [constant(side.result.size // side.known["g"].size)] if "g" in names else []  # of a mean
    return [*found, *written, constant(0)], divisor + hints
