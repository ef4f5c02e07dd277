"""Which calls of a gradient kernel a real backward could make. Such a kernel checks nothing, so any other call may crash it."""

from __future__ import annotations

from opdiff import dtypes
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case
from opdiff.ops.binding import Binding, bind
from opdiff.ops.inputs import Between
from opdiff.shrink.editing import integers
from opdiff.shrink.validity import is_opaque, recipe_of


def could_occur(case: Case, start: Case, *, has_twin: bool) -> bool:
    """Whether this variation of a call is as real as the call itself. It is, unless that is a gradient kernel's."""
    if not ("._C_ops." in case.api and case.api.endswith("_grad")):
        return True
    new, old = bind(case), bind(start)
    if new.inputs.keys() != old.inputs.keys() or _out_of_reach(new) > _out_of_reach(old):
        return False
    pairs = [(old.inputs[name].spec, x.spec) for name, x in new.inputs.items()]
    if len({(a.dtype, b.dtype) for a, b in pairs}) > len({a.dtype for a, _ in pairs}):
        return False
    if any(dtypes.is_inexact(a.dtype) != dtypes.is_inexact(b.dtype) for a, b in pairs):
        return False
    emptied = [name for name, x in new.inputs.items() if old.inputs[name].spec.size and not x.spec.size]
    if emptied and all(is_opaque(new, name) for name in emptied):  # no recipe checks an empty tensor
        return False
    if has_twin and _runs_forward(new):
        return True
    return _settings(case) == _settings(start) and _are_in_step(pairs, {1, *integers(start)} - {0})


def _runs_forward(binding: Binding) -> bool:
    """Whether the twin computes the forward from every tensor, and so refuses any that don't fit together."""
    parameters = binding.op.signature.parameters if binding.op and "backward:" in binding.api else ()
    return all(x.parameter in parameters for x in binding.inputs.values())


def _settings(case: Case) -> object:
    return case.map(lambda leaf: None if isinstance(leaf, TensorSpec) else leaf).args


def _are_in_step(pairs: list[tuple[TensorSpec, TensorSpec]], fixed: set[int]) -> bool:
    """Tensors of one shape may take any other, though a square stays one.

    Among several shapes only sizes may change: equal ones alike, and 1 or a size that a setting names not at all.
    """
    if len({(a.shape, b.shape) for a, b in pairs}) == 1 and (fixed - {1}).isdisjoint(pairs[0][0].shape):
        old, new = (x.shape[-2:] for x in pairs[0])
        return len(old) < 2 or old[0] != old[1] or len(set(new)) < 2
    sizes = {n: n for n in fixed}
    return all(
        len(a.shape) == len(b.shape)
        and all(sizes.setdefault(n, m) == m for n, m in zip(a.shape, b.shape, strict=True))
        for a, b in pairs
    )


def _out_of_reach(binding: Binding) -> bool:
    """Whether `out` holds a value that the forward never gives, as 2 for tanh."""
    if "out" not in binding.inputs or not isinstance(reach := recipe_of(binding, "out"), Between):
        return False
    if (values := binding.inputs["out"].spec.values) is None:
        return False
    values = dtypes.widen(values)
    return values.dtype.kind == "f" and bool(((values < reach.low) | (values > reach.high)).any())
