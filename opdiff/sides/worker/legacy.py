"""A kernel under the older names that Paddle's OpTest uses: `reduce_max` with `dim`, for `max` with `axis`."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
from paddle.base import core, framework

from opdiff.cases.arguments import walk
from opdiff.sides.calls import Call, Operator
from opdiff.sides.messages import Packed
from opdiff.sides.worker.runner import Runner

_OLDER = {
    "axis": "dim", "keepdim": "keep_dim keepdims", "transpose_x": "trans_x", "transpose_y": "trans_y",
    "negative_slope": "alpha",
}  # fmt: skip
_LISTS = (core.AttrType.INTS.value, core.AttrType.LONGS.value)

Slots = dict[str, list[str]]
Attrs = dict[str, Any]
Candidate = tuple[str, Slots, Attrs]
"""An op_type, the call's tensors in each of its inputs, and its attributes."""


def identify(
    runner: Runner, kernel: str, call: Call, options: Attrs, results: list[Packed]
) -> Operator | None:
    """The operator behind a call that runs this kernel. It is believed only if it gives the call's own results."""
    protos = framework.OpProtoHolder.instance().op_proto_map
    kernel_of = paddle.base.core._get_phi_kernel_name
    named = {k: x for k, x in protos.items() if kernel in (k, kernel_of(k).removesuffix("_with_xshape"))}
    guesses = (guess for proto in named.values() for guess in _guesses(proto, call, options))
    for op_type, inputs, attrs in (*_appended(runner, call), *guesses):
        with contextlib.suppress(Exception):  # Paddle refuses a wrong candidate in many ways
            outputs = _outputs(named[op_type], inputs, attrs, call, results)
            tensors = {slot: [paddle.empty([1])] for slot in inputs}
            order = framework._dygraph_tracer()._get_kernel_signature(op_type, tensors, {}, {})[0]
            lists = [x.name for x in named[op_type].inputs if x.duplicable]
            given = {k: inputs[k] if k in lists else inputs[k][0] for k in order[: len(inputs)]}
            needed = {x.name for x in named[op_type].outputs if not (x.intermediate or x.dispensable)}
            if len(given) == len(inputs) and needed <= {*outputs}:  # OpTest wants a value for each
                return Operator(op_type, given, attrs, outputs)
    return None


@contextlib.contextmanager
def _graph(call: Call) -> Iterator[tuple[Any, dict[str, Any]]]:
    """A block of the older static graph, and a variable for each input."""
    paddle.enable_static()
    try:
        with paddle.pir_utils.OldIrGuard(), paddle.static.program_guard(program := paddle.static.Program()):
            variables = {k: paddle.static.data(k, x.bits.shape, x.bits.dtype) for k, x in call.inputs.items()}
            yield program.global_block(), variables
    finally:
        paddle.disable_static()


def _appended(runner: Runner, call: Call) -> list[Candidate]:
    """What the API itself puts into that graph. Those that are written in C++ no longer can."""
    found = []

    def plain(value: Any, _: object) -> Any:
        is_dtype = isinstance(value, core.VarDesc.VarType | core.DataType)
        return int(value) if is_dtype else np.array(value).item()

    def note(type: str, inputs: Any = None, attrs: Any = None, **_: Any) -> None:
        given = {slot: x if isinstance(x, list | tuple) else [x] for slot, x in (inputs or {}).items()}
        names = {slot: [x.name for x in each] for slot, each in given.items() if each and each[0] is not None}
        found.append((type, names, {k: walk(v, plain) for k, v in (attrs or {}).items() if v is not None}))

    with contextlib.suppress(Exception), _graph(call) as (block, variables):
        block.append_op = note
        args, kwargs = runner.arguments(call, variables)
        runner.function(call)(*args, **kwargs)
    return found


def _guesses(proto: Any, call: Call, named: Attrs) -> Iterator[Candidate]:
    """From the names of the API's options. One that is None leaves its attribute alone, or else stands for 0."""
    known = {attr.name: attr.type for attr in proto.attrs}
    options = {
        older: int(framework.convert_to_proto_type(x)) if name == "dtype" and x else x
        for name, x in named.items()
        for older in (name, *_OLDER.get(name, "").split())
        if older in known
    }
    given = {k: x for k, x in options.items() if x is not None}
    attrs = {k: [x] if known[k] in _LISTS and isinstance(x, int) else x for k, x in given.items()}
    whole = {flag: named.get("axis") is None for flag in ("reduce_all", "flatten") if flag in known}
    inputs = {slot.name: [name] for slot, name in zip(proto.inputs, call.inputs, strict=False)}
    for guess in (attrs, dict.fromkeys(options, 0.0) | attrs, dict.fromkeys(options, 0) | attrs):
        yield proto.type, inputs, guess | whole


def _outputs(proto: Any, inputs: Slots, attrs: Attrs, call: Call, own: list[Packed]) -> list[str]:
    """Which of the operator's outputs is each of the call's. Raises unless it gives them all, from all inputs."""
    if {name for names in inputs.values() for name in names} != call.inputs.keys():
        raise ValueError("the operator has other inputs than the call")
    with _graph(call) as (block, variables):
        read = [x.name for x in proto.outputs if x.name != "XShape"]
        outputs = {name: block.create_var(name=f"out_{name}") for name in read}
        unread = {x.name: block.create_var() for x in proto.outputs if x.name not in outputs}
        fed = {slot: [variables[name] for name in names] for slot, names in inputs.items()}
        block.append_op(type=proto.type, inputs=fed, outputs=outputs | unread, attrs=dict(attrs))
        feed = {name: np.array(x.bits) for name, x in call.inputs.items()}
        slots = read[: None if len(own) > 1 else 1]
        results = paddle.static.Executor().run(block.program, feed, [outputs[k] for k in slots])
    left = dict(zip(slots, results, strict=True))
    found: list[str] = []
    for bits in (x.bits for x in own):
        same = (k for k, x in left.items() if k not in found and x.dtype == bits.dtype)
        is_inexact = bits.dtype.kind in "fc"
        found.append(next(k for k in same if np.array_equal(left[k], bits, equal_nan=is_inexact)))
    return found
