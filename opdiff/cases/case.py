"""One call to investigate."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from opdiff.cases.allowed import is_allowed
from opdiff.cases.arguments import TensorSpec, strides_of, to_argument, walk, write
from opdiff.cases.logs import only_call
from opdiff.cases.pasted import PYTHON_ADVICE, is_python
from opdiff.cases.reading import read
from opdiff.dtypes import to_numpy
from opdiff.errors import LineError, OpdiffError

Function = Callable[..., Any]


@dataclass(frozen=True)
class Pair:
    """Two callables in place of an operator. A loaded pair has their source text, which is never run."""

    sources: tuple[str, str]
    parameters: tuple[str, ...]
    functions: tuple[Function, Function] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """An operator and its arguments. Make one with `parse`, `of` or `pair`."""

    api: str
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    upstream: tuple[complex, ...] | None = None
    callables: Pair | None = None
    parameters: tuple[str, ...] = ()
    """For an API that the table lacks: the names in its signature, once a side has reported them."""
    upstream_strides: tuple[int, ...] | None = None
    _text: str | None = field(default=None, init=False)  # as typed; `replace` drops it

    @classmethod
    def parse(cls, line: str) -> Case:
        """Read a line such as `paddle.add(Tensor([2],"float32"), 1.0, )`. Raises `LineError`."""
        try:
            case = cls(**read(line))
        except LineError:  # it may be as it was pasted, in quotes or after a log's tag
            if is_python(line):
                raise LineError(PYTHON_ADVICE, line, 1) from None
            if (call := only_call(line)) == line.strip():
                raise
            case = cls(**read(line := call))
        if (text := line.strip()).isprintable():
            object.__setattr__(case, "_text", text)
        return case

    @classmethod
    def of(cls, api: str, /, *args: Any, **kwargs: Any) -> Case:
        """A call with numpy, Paddle or torch arrays for its tensors."""
        if not is_allowed(api):
            raise OpdiffError(f"{api} is not an operator; use Case.pair for other functions")
        return cls(api, to_argument(args), {key: to_argument(value) for key, value in kwargs.items()})

    @classmethod
    def pair(cls, paddle_fn: Function, torch_fn: Function, /, *args: Any, **kwargs: Any) -> Case:
        """Two callables that should agree. With two sides of one framework, the first is the subject's."""
        if not (callable(paddle_fn) and callable(torch_fn)):
            raise OpdiffError("Case.pair takes two callables first, then their arguments")
        parameters = _parameters(paddle_fn) or _parameters(torch_fn)
        pair = Pair((_source(paddle_fn), _source(torch_fn)), parameters, (paddle_fn, torch_fn))
        kwargs = {key: to_argument(value) for key, value in kwargs.items()}
        name = getattr(_layer(paddle_fn) or paddle_fn, "__name__", "pair")
        return cls(name, to_argument(args), kwargs, callables=pair)

    def with_upstream(self, values: Any) -> Case:
        """The same call with these values, flat and repeating, as the gradient fed to backward.

        An array that is not contiguous keeps its strides.
        """
        flat = to_numpy(values).reshape(-1)
        if not flat.size or flat.dtype.kind in "OSU":
            raise OpdiffError("upstream must hold at least one number")
        return replace(self, upstream=tuple(flat.tolist()), upstream_strides=strides_of(values))

    def _with_parameters(self, names: tuple[str, ...]) -> Case:
        case = replace(self, parameters=names)
        object.__setattr__(case, "_text", self._text)
        return case

    def map(self, change: Callable[[Any], Any]) -> Case:
        """The same call with every argument changed, inside lists too, from left to right."""
        args, values = walk((self.args, list(self.kwargs.values())), lambda leaf, _: change(leaf))
        return replace(self, args=args, kwargs=dict(zip(self.kwargs, values, strict=True)))

    @cached_property
    def tensors(self) -> list[TensorSpec]:
        """The tensor arguments, from left to right."""
        leaves: list[Any] = []
        walk((self.args, list(self.kwargs.values())), lambda leaf, _: leaves.append(leaf))
        return [leaf for leaf in leaves if isinstance(leaf, TensorSpec)]

    def brief(self, most: int | None = 32) -> str:
        """The line, without any list of more than `most` values."""
        line = write(self.api, self.args, self.kwargs, self.upstream, most)
        strides = self.upstream_strides
        return f"{line} upstream_strides=[{','.join(map(str, strides))}]" if strides else line

    def __str__(self) -> str:
        return self._text or self.brief(None)

    def __repr__(self) -> str:
        return f"<Case {self.brief()}>"

    def _key(self) -> tuple[Any, ...]:
        line = write(self.api, self.args, self.kwargs, most=0)
        return line, tuple(self.tensors), repr(self.upstream), self.upstream_strides, self.callables

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


def _layer(function: Function) -> Any:
    """The `PyLayer` or `autograd.Function` whose `apply` this is."""
    owner = getattr(function, "__self__", None)
    return owner if isinstance(owner, type) and hasattr(owner, "forward") else None


def _parameters(function: Function) -> tuple[str, ...]:
    if layer := _layer(function):
        return _parameters(layer.forward)[1:]
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # built-in functions have no signature
        return ()
    return tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))


def _source(function: Function) -> str:
    try:
        return textwrap.dedent(inspect.getsource(_layer(function) or function))
    except (TypeError, OSError):
        return f"# no source for {getattr(function, '__name__', type(function).__name__)}"
