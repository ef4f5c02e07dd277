"""Match a case's arguments to parameter names, and give each tensor its name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from opdiff.cases.arguments import Path, Slot, TensorSpec, indexed, walk
from opdiff.cases.case import Case
from opdiff.errors import NoTwin
from opdiff.ops.derived import derive
from opdiff.ops.for_torch import entry_for, translated
from opdiff.ops.late import Ints, Tensor
from opdiff.ops.op import Op
from opdiff.ops.spellings import Form, Spelled, forms, parameter_for
from opdiff.ops.table import find

_WRITTEN = ("out", "output")
_KINDS = {Tensor: (Slot,), float: (float, int), list: (list, tuple), Ints: (int, list, tuple, Slot)}
"""The types of the arguments that an annotation allows, if not just its own."""


@dataclass(frozen=True)
class Input:
    spec: TensorSpec
    parameter: str
    path: Path
    is_constant: bool = False
    """No gradient is asked for: the call only writes to the tensor, or has no backward."""


@dataclass(frozen=True)
class Binding:
    """A case with a `Slot` in place of each tensor."""

    api: str
    """The name under which `find` has the entry for the call."""
    op: Op | None
    inputs: dict[str, Input]
    """By name, in the order of the line."""
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    named: dict[str, Any]
    """Every argument by parameter name, with the twin's defaults."""
    twin_call: tuple[tuple[Any, ...], dict[str, Any]] | None
    """The arguments as the twin takes them; None if there is no twin, or `misfit` says why not."""
    misfit: str | None = None
    keep: tuple[int, ...] = ()
    """See `Spelled.keep`."""
    is_respelled: bool = False
    """The line's arguments are in another form than the twin's, so its parameters don't name them."""
    is_lent: bool = False
    """The call is torch's own, and the entry may describe another function of the same name."""


def bind(case: Case) -> Binding:
    op = None if case.callables else find(case.api)
    if not (op or case.callables) and (lender := entry_for(case.api)):
        return _with_entry(_bind(case, None), lender)
    form = forms.get(case.api) or forms.get(op.names[0] if op else case.api.removesuffix("_"))
    if form is None or case.callables or (op and not op.is_builtin):
        return _bind(case, op)
    case = case.map(lambda leaf: replace(leaf) if isinstance(leaf, TensorSpec) else leaf)  # told apart by id
    kwargs = {key: value for key, value in case.kwargs.items() if key != "out"}
    try:
        spelled = form(*case.args, **kwargs)
    except (NoTwin, TypeError, ValueError, LookupError, AttributeError) as error:  # a line may hold anything
        reason = str(error).rpartition("() ")[2]
        return replace(_bind(case, op), twin_call=None, misfit=reason)
    return _bind(case, op) if spelled is None else _bind_as(case, spelled, form)


def _with_entry(binding: Binding, op: Op) -> Binding:
    """A call of torch keeps torch's names for its tensors. Recipes and formulas get the entry's."""
    names, bound = translated(op, binding.named)
    if bound is None:
        return binding
    twin_call = bound.args, bound.kwargs
    bound.apply_defaults()
    inputs = {name: replace(x, parameter=names[x.parameter]) for name, x in binding.inputs.items()}
    lent = replace(binding, api=op.names[0], op=derive("respelled", op), is_lent=True)
    return replace(lent, inputs=inputs, named=bound.arguments, twin_call=twin_call)


def _slots(value: Any, slot: Callable[[TensorSpec, str, Path], Slot], parameter: str) -> Any:
    return walk(value, lambda x, path: slot(x, parameter, path) if isinstance(x, TensorSpec) else x)


def _bind_as(case: Case, spelled: Spelled, form: Form) -> Binding:
    """Paddle gets the line as it is written, and the twin the call that it stands for."""
    out = {"out": case.kwargs["out"]} if "out" in case.kwargs else {}
    meant = Case(spelled.api or case.api, spelled.args, spelled.kwargs | out)
    names: dict[int, str] = {}
    binding = _bind(meant, find(meant.api), names)
    own = list(inspect.signature(form).parameters)
    inputs: dict[str, Input] = {}

    def slot(spec: TensorSpec, parameter: str, path: Path) -> Slot:
        name = names.get(id(spec)) or indexed(parameter, path)
        while id(spec) not in names and name in inputs | binding.inputs:
            name += "_"
        inputs[name] = binding.inputs.get(name) or Input(spec, name, path, is_constant=True)
        return Slot(name)

    args = tuple(_slots(value, slot, own[min(i, len(own) - 1)]) for i, value in enumerate(case.args))
    kwargs = {key: _slots(value, slot, key) for key, value in case.kwargs.items()}
    op = binding.op and derive("respelled", binding.op)
    return replace(
        binding, op=op, inputs=inputs, args=args, kwargs=kwargs, keep=spelled.keep, is_respelled=True
    )


def _bind(case: Case, op: Op | None, names: dict[int, str] | None = None) -> Binding:
    """`names` gathers the name of each tensor by its id. One that comes twice is then one input."""
    own = (case.callables or case).parameters or (("x",) if ".Tensor." in case.api else ())
    positional, rest, keywords = _parameters(op) if op else (own, None, frozenset())
    # A method's receiver is called x whatever its function calls it, unless that name is taken.
    receiver = positional[0] if ".Tensor." in case.api and positional and "x" not in keywords else None
    inputs: dict[str, Input] = {}

    def slot(spec: TensorSpec, parameter: str, path: Path) -> Slot:
        name = indexed("x" if parameter == receiver else parameter, path)
        name = name if names is None else names.setdefault(id(spec), name)
        is_constant = op is not None and (op.forward_only or (parameter in _WRITTEN and op.is_builtin))
        inputs.setdefault(name, Input(spec, parameter, path, is_constant))
        return Slot(name)

    def parameter(key: str) -> str:
        return receiver if receiver and key == "x" else parameter_for(key, keywords)

    order = [*positional, *(f"arg{i}" for i in range(len(positional), len(case.args)))]
    count = len(positional) if rest else len(case.args)
    args = tuple(_slots(value, slot, name) for name, value in zip(order, case.args[:count], strict=False))
    args += _slots(case.args[count:], slot, rest or "")
    kwargs = {key: _slots(value, slot, parameter(key)) for key, value in case.kwargs.items()}
    renamed = {parameter(key): value for key, value in kwargs.items()}
    named = dict(zip(order, args, strict=False)) | renamed
    if op is None:
        return Binding(case.api, None, inputs, args, kwargs, named, None)

    api, twin_args = case.api, args
    if "out" not in keywords and renamed.get("out", 0) is None:
        del renamed["out"]
    elif "out" not in keywords and "out" in renamed and not api.endswith("__"):
        api, op = f"out:{api}", derive("out", op)
    elif named.get("out") is not None and op.is_builtin and not op.forward_only:
        op = derive("written", op)
    if op.facts.documented and renamed.keys() - (keywords & kwargs.keys()) - {"name"}:
        op = derive("respelled", op)
    if "name" not in keywords:  # Paddle's last parameter only labels the node in a static graph
        renamed.pop("name", None)
        if not rest and len(args) == len(positional) + 1 and isinstance(args[-1], str | None):
            twin_args = args[:-1]
    try:
        bound = op.signature.bind(*twin_args, **renamed)
    except TypeError as error:
        return Binding(api, op, inputs, args, kwargs, named, None, str(error))
    loose = [key for key, value in bound.arguments.items() if type(value) in (int, NoneType)]
    loose = [key for key in loose if op.is_builtin and op.signature.parameters[key].annotation is bool]
    if loose:  # Paddle reads None and numbers as truth values, which torch refuses
        bound.arguments.update({key: bool(bound.arguments[key]) for key in loose})
        twin_args, renamed = bound.args, bound.kwargs
    bound.apply_defaults()
    return Binding(api, op, inputs, args, kwargs, bound.arguments, (twin_args, renamed))


def undeclared_argument(binding: Binding) -> str | None:
    """Which argument is of a kind that the table's entry was not written for, such as None for a tensor."""
    op = binding.op
    for name, parameter in op.signature.parameters.items() if op and op.is_builtin else ():
        value = binding.named.get(name, parameter.default)
        if parameter.annotation is Any:  # an operand, or else counts and axes in any of their forms
            is_odd = type(value) in (NoneType, str if name == "y" else float)
        else:
            is_odd = parameter.kind != parameter.VAR_POSITIONAL and not _allows(parameter.annotation, value)
        if is_odd and value != parameter.default:
            kind = {Slot: "Tensor", NoneType: "None"}.get(type(value), type(value).__name__)
            return f"the table's entry takes no {kind} for {name}"
    return None


def _allows(annotation: Any, value: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType):
        return any(_allows(part, value) for part in get_args(annotation))
    annotation = list if get_origin(annotation) is list else annotation
    return type(value) in _KINDS.get(annotation, (annotation or NoneType,))


@cache
def _parameters(op: Op) -> tuple[tuple[str, ...], str | None, frozenset[str]]:
    """The twin's positional parameters, its `*rest`, and all of its names."""
    parameters = op.signature.parameters.values()
    positional = tuple(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
    return positional, rest, frozenset(op.signature.parameters)
