"""Entries that follow from another entry. `find("out:paddle.add")` makes one, in the caller or a worker."""

import functools
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import walk
from opdiff.dtypes import Array
from opdiff.errors import NoTwin
from opdiff.ops.convert import listed
from opdiff.ops.facts import Facts, evaluate, needs
from opdiff.ops.inputs import Draw
from opdiff.ops.late import Tensor, torch
from opdiff.ops.op import Op

_BY_MPMATH = 100_000  # elements, which take seconds


def _extended(op: Op, function: Callable[..., Any], last_line: str, *keywords: str) -> Callable[..., Any]:
    """Give a function the signature and source of the entry's twin, with more keywords."""
    added = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in keywords]
    own = [p for p in op.signature.parameters.values() if p.name not in keywords]
    functools.update_wrapper(function, op.twin)
    vars(function)["__signature__"] = inspect.Signature(sorted([*own, *added], key=lambda p: p.kind))
    vars(function)["__twin_source__"] = f"{op.source.rstrip()}\n# and then: {last_line}"
    return function


def _with_out(op: Op) -> Op:
    """torch's own `out=` has no backward, and Paddle's has."""
    twin = op.twin

    def writing(*args: Any, out: Any, **kwargs: Any) -> Any:
        result = twin(*args, **kwargs)
        for target, value in zip(listed(out), listed(result), strict=True):
            target.resize_(value.shape).copy_(value.detach())
        return result

    return _written(replace(op, twin=_extended(op, writing, "out.copy_(result)", "out")))


def _written(op: Op) -> Op:
    """What defines the result also defines what `out` holds afterwards."""
    if (definition := op.facts.definition) is None:
        return op

    @functools.wraps(definition)
    def both(*arguments: Any) -> Any:
        result = definition(*arguments)
        return {"out": result, "after:out": result} if isinstance(result, np.ndarray | np.generic) else result

    return replace(op, facts=replace(op.facts, definition=both))


def _backward(op: Op) -> Op:
    """What a `*_grad` kernel returns: the gradients of the tensors `by`, given that of the result."""
    twin = op.twin

    def gradients(*args: Any, by: list[Tensor], out_grad: Tensor, forward: Any = (), **kwargs: Any) -> Any:
        leaves: list[Tensor] = []
        walk(by, lambda x, _: leaves.append(x.requires_grad_()))
        result = listed(twin(*args, **kwargs))
        require_fit(forward, result)
        given = listed(out_grad)
        found = iter(torch.autograd.grad(result[: len(given)], leaves, given, materialize_grads=True))
        return walk(by[0] if len(by) == 1 else by, lambda *_: next(found))

    last_line = "torch.autograd.grad(result, by, out_grad)"
    function = _extended(op, gradients, last_line, "by", "out_grad", "forward")
    recipes: dict[str, Any] = {**op.recipes, "forward": functools.partial(_result, op.facts)}
    facts = Facts(random=op.facts.random, same_distribution=op.facts.same_distribution)
    return replace(op, twin=function, recipes=recipes, facts=facts, forward_only=True)


def require_fit(given: Iterable[Tensor], computed: Iterable[Tensor]) -> None:
    if not all(map(_fits, given, computed)):
        raise NoTwin("the given forward result doesn't match the kernel's inputs")


def _fits(given: Tensor, computed: Tensor) -> bool:
    """Loosely, since the judge's experiments move each input a little."""
    if given is None or given.is_meta or not given.numel():
        return True
    share = 0.05 if given.is_floating_point() or given.is_complex() else 0
    given, computed = (x.detach().to(torch.complex128) for x in (given, computed))
    slack = share * computed.abs().nan_to_num(0, 0).max().item()
    return given.shape == computed.shape and bool(torch.isclose(given, computed, 0, slack, True).all())


def _result(facts: Facts, draw: Draw) -> Array:
    """A gradient kernel may be given results of the forward, which must then fit the other inputs."""

    def widened(value: Any, _: object) -> Any:
        return dtypes.widen(value) if isinstance(value, np.ndarray) else value

    with suppress(IndexError, TypeError, ValueError):
        if formula := facts.definition or (facts.exact if draw.size <= _BY_MPMATH else None):
            given = {name: walk(draw.args[name], widened) for name in draw.args if name != "forward"}
            if facts.definition:
                return np.reshape(listed(evaluate(formula, given))[draw.path[0]] * 1, draw.shape)
            return np.vectorize(formula, [float])(*map(given.get, needs(formula))).reshape(draw.shape)
    raise NoTwin(
        "the kernel takes the forward result, which the table can't compute for this call; give its values"
    )


KINDS: dict[str, Callable[[Op], Op]] = {
    "out": _with_out,
    "written": _written,
    "backward": _backward,
    "forward": lambda op: replace(op, forward_only=True),
    # What Paddle documents for a call, it doesn't promise for each spelling in each release.
    "respelled": lambda op: replace(op, facts=replace(op.facts, documented=False)),
}


@functools.lru_cache(maxsize=1024)
def derive(kind: str, op: Op) -> Op:
    return KINDS[kind](op)
