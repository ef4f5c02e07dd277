"""Read a line. It is parsed by recursive descent and never evaluated."""

import math
import re
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from opdiff import dtypes
from opdiff.cases import stored
from opdiff.cases.allowed import is_allowed, refusal
from opdiff.cases.arguments import BUILTIN_TYPES, DType, Place, TensorSpec
from opdiff.errors import LineError, OpdiffError

MAX_DEPTH = 32
MAX_RANK = 32
MAX_DIGITS = 40
MAX_LINE = 1 << 24

_CUT = " … [too long]"
_NOT_UNICODE = (
    "these bytes are not UTF-8. Is this full-width punctuation in a file saved as GBK? Save the file as UTF-8"
)

_FLOAT_OF = r"""float\(["']-?(?:inf|nan)["']\)"""
_REAL = rf"(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?:(?:math|numpy|np)\.)?(?:inf|nan)|{_FLOAT_OF})"
_TOKEN = re.compile(
    rf"""\s*(?: (?P<tensor> Tensor\(\[(?P<shape>(?:\d{{1,18}}(?:,\ \d{{1,18}}){{0,15}})?)\],"(?P<dtype>\w+)"\) )
              | (?P<mark> [][(),=:*] | // | \.\.\. )
              | (?P<number> [-+]?{_REAL} (?: (?:[-+]{_REAL})? j)? (?![\w.]) )
              | (?P<name> [A-Za-z_][\w.]* )
              | (?P<string> "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' )
              | (?P<end> \Z )
              | (?P<stray> . ) )""",
    re.VERBOSE | re.ASCII | re.DOTALL,
)
_EQUALS = re.compile(r"\s*=")
_ESCAPE = re.compile(r"""\\(u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|U0010[0-9a-fA-F]{4}|[\\"'nrt])""")
_CONSTANTS = {"None": None, "True": True, "False": False, "Ellipsis": ..., "math.pi": math.pi}
_BUILTIN_TYPES = {name: dtype for dtype, name in BUILTIN_TYPES.items()}


def read(line: str) -> dict[str, Any]:
    """The fields of a `Case`. Raises `LineError`, with the column, for anything but one call of an operator."""
    if is_cut(line := bounded(line)):
        reason = f"a line may hold {MAX_LINE:,} characters; give this many values as arrays, to Case.of"
        raise LineError(reason, line, 1)
    return _Reader(line).call()


def bounded(line: str) -> str:
    """Of a line past the limit, only a beginning that `read` will refuse as too long."""
    return line if len(line) <= MAX_LINE else line[:200] + _CUT


def is_cut(line: str) -> bool:
    return line.endswith(_CUT)


class _Reader:
    def __init__(self, line: str) -> None:
        self.line, self.depth = line, 0
        self.tokens = _TOKEN.finditer(line, 1 if line.startswith("\ufeff") else 0)
        self.kind, self.text, self.start = "", "", 0
        self.advance()

    # Tokens

    def advance(self) -> str:
        """Step to the next token, and return the text of the one left behind."""
        previous = self.text
        if self.kind != "end":
            self.token = next(self.tokens)
            self.kind = self.token.lastgroup or ""
            self.text, self.start = self.token[self.kind], self.token.start(self.kind)
        return previous

    def fail(self, reason: str, start: int | None = None) -> NoReturn:
        if (undecoded := self.line.find("\ufffd")) >= 0:
            reason, start = _NOT_UNICODE, undecoded
        raise LineError(reason, self.line, (self.start if start is None else start) + 1)

    def expected(self, what: str) -> NoReturn:
        found = "the line ends; is it cut off?" if self.kind == "end" else f"found {self.text[:30]!r}"
        self.fail(f"expected {what}, but {found}")

    def accept(self, text: str) -> bool:
        if found := self.text == text:
            self.advance()
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            self.expected(repr(text))

    def take(self, kind: str, what: str) -> str:
        if self.kind != kind:
            self.expected(what)
        return self.advance()

    # Grammar

    def call(self) -> dict[str, Any]:
        start, api = self.start, self.take("name", "an operator such as paddle.add")
        if not is_allowed(api):
            self.fail(refusal(api), start)
        args, kwargs = self.arguments()
        suffixes = self.suffix("upstream", lambda x: _are(x, int | float | complex), "a flat list of numbers")
        suffixes |= self.suffix("upstream_strides", _are_counts, "one count for each dimension of the output")
        if self.kind != "end":
            self.expected("the end of the line after one call")
        settings = [*args[:-1], *(value for key, value in kwargs.items() if key != "name")]  # not a label
        if "\ufffd" in self.line and any(isinstance(x, str) and "\ufffd" in x for x in settings):
            self.fail(_NOT_UNICODE)
        return {"api": api, "args": tuple(args), "kwargs": kwargs} | suffixes

    def suffix(self, name: str, is_valid: Callable[[Any], bool], what: str) -> dict[str, Any]:
        """A `name=[...]` after the call, if it is there."""
        if not self.accept(name):
            return {}
        self.expect("=")
        start, values = self.start, self.value()
        if (array := self.stored(values, start)) is not None:
            values = array.tolist()
        if not (values and is_valid(values)):
            self.fail(f"{name} must be {what}", start)
        return {name: tuple(values)}

    def stored(self, values: Any, start: int) -> dtypes.Array | None:
        """The values, if the list holds the name of a file in their place."""
        if not (_are(values, str) and len(values) == 1 and stored.NAME.fullmatch(values[0])):
            return None
        try:
            return stored.load(values[0]).reshape(-1)
        except (OpdiffError, OSError, ValueError) as error:
            self.fail(getattr(error, "strerror", str(error)), start)

    def sequence(self, opening: str, closing: str, item: Callable[[], Any]) -> list[Any]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"nested more than {MAX_DEPTH} deep")
        self.expect(opening)
        items = []
        while not self.accept(closing):
            items.append(item())
            if not self.accept(",") and self.text != closing:
                self.expected(f"',' or {closing!r}")
        self.depth -= 1
        return items

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        args: list[Any] = []
        kwargs: dict[str, Any] = {}

        def argument() -> None:
            start = self.start
            if self.text.isidentifier() and _EQUALS.match(self.line, self.token.end()):  # `nan=` too
                key = self.advance()
                if key in kwargs:
                    self.fail(f"{key[:30]} is given twice", start)
                self.advance()
                kwargs[key] = self.value()
            else:
                args.append(self.value())
                if kwargs:
                    self.fail("a positional argument follows a keyword argument", start)

        self.sequence("(", ")", argument)
        return args, kwargs

    def value(self) -> Any:
        if self.kind == "tensor":  # the common spelling, read in one step
            start, shape, dtype = self.start, self.token["shape"], self.token["dtype"]
            self.advance()
            return TensorSpec(tuple(map(int, shape.split(","))) if shape else (), self.dtype(dtype, start))
        if self.kind == "number":
            return self.product()
        if self.kind == "string":
            return _ESCAPE.sub(_unescape, self.advance()[1:-1])
        if self.kind == "name":
            return self.named()
        if self.text == "[":
            return self.sequence("[", "]", self.value)
        if self.text == "(":
            return self.parenthesised()
        if self.accept("..."):
            return ...
        self.expected("a value")

    def parenthesised(self) -> Any:
        start, items = self.start, self.sequence("(", ")", self.value)
        is_tuple = len(items) != 1 or self.line[start : self.start].rstrip()[:-1].rstrip().endswith(",")
        return tuple(items) if is_tuple else items[0]

    def number(self) -> Any:
        start, text = self.start, self.take("number", "a number")
        if text.lstrip("+-").isdigit():
            if len(text) > MAX_DIGITS:
                self.fail(f"an integer of more than {MAX_DIGITS} digits", start)
            return int(text)
        text = re.sub(r"(?:math|numpy|np)\.|float\(.|.\)", "", text).replace("--", "+").replace("+-", "-")
        return complex(text) if text.endswith("j") else float(text)

    def product(self) -> Any:
        """A number, or integers joined by `*` and `//`, as recorded shapes have them."""
        start, value = self.start, self.number()
        while self.text in ("*", "//"):
            divide, other = self.advance() == "//", self.number()
            if not _are([value, other], int) or (divide and other == 0):
                self.fail("only integers can be multiplied or divided, and not by zero", start)
            value = value // other if divide else value * other
            if abs(value) >= 10**MAX_DIGITS:
                self.fail(f"an integer of more than {MAX_DIGITS} digits", start)
        return value

    def named(self) -> Any:
        start, name = self.start, self.advance()
        match name:
            case _ if name in _CONSTANTS:
                return _CONSTANTS[name]
            case "list":
                return self.sequence("[", "]", self.value)
            case "tuple":
                return tuple(self.sequence("(", ")", self.value))
            case "Tensor":
                return self.tensor(start)
            case "paddle.Size" | "torch.Size" | "slice" | "complex":
                return self.constructed(name, start)
            case "paddle.CPUPlace" | "paddle.CUDAPlace":
                self.sequence("(", ")", self.number)
                return Place("cpu" if "CPU" in name else "gpu:0")
            case "Dtype" | "VarType" | "type" | "Place":
                self.expect("(")
                value = self.place() if name == "Place" else self.dtype_object(name)
                self.expect(")")
                return value
        framework, _, dtype = name.partition(".") if "." in name else ("", "", name)
        if framework in ("paddle", "torch", "") and dtype in dtypes.NAMES:
            return DType(dtype)
        if framework in ("numpy", "np") and dtype in dtypes.NAMES and dtype not in dtypes.CARRIERS:
            return DType(dtype, "numpy")
        if framework == "paddle" and self.text == "(":
            self.fail("a call inside a call; are two lines glued together?", start)
        self.fail(f"{name[:80]} is not a value that a line can hold", start)

    def constructed(self, name: str, start: int) -> Any:
        items = self.sequence("(", ")", self.value)
        if name == "slice" and 1 <= len(items) <= 3:
            return slice(*items)
        if name == "complex" and 1 <= len(items) <= 2 and _are(items, int | float):
            return complex(*items)
        if name.endswith("Size") and len(items) == 1 and _are(items[0], int):
            return list(items[0])
        self.fail(f"these are not the arguments of {name}(...)", start)

    def place(self) -> Place:
        name = self.take("name", "a device such as cpu or gpu:0")
        return Place(f"{name}:{self.take('number', 'a device number')}" if self.accept(":") else name)

    def dtype_object(self, form: str) -> DType:
        start, name = self.start, self.take("name", "a dtype")
        if form == "type" and name in _BUILTIN_TYPES:
            return DType(_BUILTIN_TYPES[name], "builtin")
        name = self.dtype(name.rpartition(".")[2].rstrip("_"), start)
        return DType(name, "numpy" if form == "type" else form)

    def dtype(self, name: Any, start: int) -> str:
        name = name.name if isinstance(name, DType) else name
        if not isinstance(name, str) or name not in dtypes.NAMES:
            self.fail(f"{str(name)[:30]!r} is not a dtype; use one of {', '.join(dtypes.NAMES)}", start)
        return name

    def tensor(self, start: int) -> TensorSpec:
        args, options = self.arguments()
        args += [options.pop(key) for key in ("shape", "dtype")[len(args) :] if key in options]
        if unknown := options.keys() - {"values", "strides", "is_contiguous", "place", "stop_gradient"}:
            name = min(unknown)[:30]
            self.fail(f"a Tensor has no {name}; it takes values, strides, place and stop_gradient", start)
        if len(args) != 2 or not _are_counts(args[0]):
            self.fail('a Tensor takes a shape and a dtype, as in Tensor([2, 3],"float32")', start)
        shape, dtype, strides = tuple(args[0]), self.dtype(args[1], start), options.get("strides")
        if strides is not None and not (_are_counts(strides) and len(strides) == len(shape)):
            self.fail("strides must be one count for each dimension", start)
        array = self.stored(values := options.get("values"), start)
        try:
            values = _values(values, math.prod(shape), dtype) if array is None else dtypes.cast(array, dtype)
        except ValueError as error:
            self.fail(str(error), start)
        if values is not None and values.size > math.prod(shape) > 0:
            self.fail(f"{values.size} values for a tensor of {math.prod(shape)} elements", start)
        if not isinstance(stop_gradient := options.get("stop_gradient", False), bool):
            self.fail("stop_gradient must be True or False", start)
        return TensorSpec(shape, dtype, values, None if strides is None else tuple(strides), stop_gradient)


def _values(values: Any, size: int, dtype: str) -> dtypes.Array | None:
    if values is None or (values == [] and not size):
        return None
    if not _are(values, int | float | complex) or not values:
        raise ValueError("values must be a flat list of numbers")
    if dtype in dtypes.COMPLEX:
        return dtypes.cast(np.array(values, np.complex128), dtype)
    if not _are(values, int | float):
        raise ValueError(f"a complex value in a tensor of {dtype}")
    if dtype in dtypes.FLOATS:
        return dtypes.cast(np.array(values, np.float64), dtype)
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    for value in values:
        if not low <= value <= high or value != int(value):
            raise ValueError(f"{value} is not a value of {dtype}")
    return np.array([int(value) for value in values], dtype)


def _are(items: Any, kind: Any) -> bool:
    return isinstance(items, list | tuple) and all(isinstance(item, kind) for item in items)


def _are_counts(items: Any) -> bool:
    is_short = _are(items, int) and len(items) <= MAX_RANK
    return is_short and all(type(n) is int and 0 <= n < 2**63 for n in items)


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
