"""Differentiate a call's gradients again."""

from __future__ import annotations

from opdiff.keys import Key
from opdiff.sides.calls import Absent, Call, round_to
from opdiff.sides.messages import Packed
from opdiff.sides.worker.adapter import Adapter, Tensor

_GRAD = {"paddle": "paddle.grad", "torch": "torch.autograd.grad"}  # they take the same arguments


def second_keys(call: Call) -> list[Key]:
    assert isinstance(call.upstream, dict)
    names = [*call.differentiate, *(Key(where).upstream_name for where in call.upstream)]
    return [Key.of("grad2", name) for name in names]


def differentiate_twice(
    adapter: Adapter, call: Call, leaves: dict[str, Tensor], outputs: dict[Key, Tensor], by_upstream: bool
) -> dict[Key, Packed | Absent]:
    """The first gradients, as they come out with a graph, and the gradients of sum(v * first)."""
    assert isinstance(call.upstream, dict) and call.directions is not None
    inputs = {name: leaves[name] for name in call.differentiate}
    upstream = {
        Key(where): adapter.upstream(call, _rounded_like(outputs[Key(where)], g))
        for where, g in call.upstream.items()
        if adapter.is_tensor(outputs.get(Key(where)))
    }
    tracked = {where.upstream_name: g for where, g in upstream.items() if by_upstream}
    for g in tracked.values():
        adapter.track(g)
    first = _gradients(adapter, [(outputs[where], g) for where, g in upstream.items()], inputs, graph=True)
    fed = [(y, adapter.tensor(_rounded_like(y, call.directions[name]))) for name, y in first.items()]
    second = _gradients(adapter, fed, inputs | tracked, graph=False)
    found = {Key.of("grad", name): first.get(name) for name in inputs}
    found |= {Key.of("grad2", name): second.get(name) for name in inputs | tracked}
    return {where: (None if x is None else adapter.packed(x)) or Absent("none") for where, x in found.items()}


def _gradients(
    adapter: Adapter, fed: list[tuple[Tensor, Tensor]], inputs: dict[str, Tensor], *, graph: bool
) -> dict[str, Tensor]:
    """Of those inputs that an output depends on. `fed` holds each output with its upstream gradient."""
    if not (fed := [(y, g) for y, g in fed if adapter.is_tracked(y)]):
        return {}
    outputs, upstream = map(list, zip(*fed, strict=True))
    tensors = [*outputs, *inputs.values()]
    if len(set(map(id, tensors))) < len(tensors):  # Paddle takes each tensor once only
        outputs = [y.clone() for y in outputs]
    grad = adapter.resolve(_GRAD[adapter.side.framework])
    found = grad(outputs, list(inputs.values()), upstream, create_graph=graph, allow_unused=True)
    adapter.synchronize()
    return {name: adapter.dense(x) for name, x in zip(inputs, found, strict=True) if x is not None}


def _rounded_like(tensor: Tensor, values: Packed) -> Packed:
    dtype = str(tensor.dtype).rpartition(".")[2]
    return Packed(dtype, round_to(values.bits.reshape(-1), dtype).reshape(values.bits.shape))
