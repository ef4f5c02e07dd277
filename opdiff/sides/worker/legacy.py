"""A kernel under the older names that Paddle's OpTest uses: `reduce_max` with `dim`, for `max` with `axis`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle

from opdiff.sides.watching import Legacy, Operator

_OLDER = {"axis": "dim", "keepdim": "keep_dim", "transpose_x": "trans_x", "transpose_y": "trans_y"}


def operator(request: Legacy) -> Operator | None:
    """The names are believed only if that operator gives the call's own output. This leaves static mode on."""
    protos = paddle.base.framework.OpProtoHolder.instance().op_proto_map
    paddle.enable_static()
    phi_name = paddle.base.core._get_phi_kernel_name
    named = [proto for op_type, proto in protos.items() if phi_name(op_type) == request.kernel]
    guesses = (guess for proto in named for guess in _guesses(proto, request))
    return next((guess for guess in guesses if _gives_the_output(guess, request)), None)


def _guesses(proto: Any, request: Legacy) -> Iterator[Operator]:
    """An option that is None leaves its attribute at the default, or else stands for 0."""
    known = {attr.name for attr in proto.attrs}
    inputs, outputs = [x.name for x in proto.inputs][: len(request.inputs)], [x.name for x in proto.outputs]
    renamed = {name if name in known else _OLDER.get(name, name): x for name, x in request.options.items()}
    attrs = {name: x for name, x in renamed.items() if name in known and x is not None}
    if isinstance(attrs.get("dim"), int) and "reduce_all" in known:
        attrs["dim"] = [attrs["dim"]]
    if "reduce_all" in known:
        attrs["reduce_all"] = "dim" not in attrs
    zeros = dict.fromkeys(sorted(known & renamed.keys()), 0.0)
    for guess in (attrs, zeros | attrs) if len(inputs) == len(request.inputs) else ():
        yield Operator(request.kernel, proto.type, inputs, guess, outputs)


def _gives_the_output(found: Operator, request: Legacy) -> bool:
    feed = {name: np.array(x.bits) for name, x in zip(found.inputs, request.inputs, strict=True)}
    try:
        with paddle.pir_utils.OldIrGuard(), paddle.static.program_guard(program := paddle.static.Program()):
            block = program.global_block()
            inputs: dict[str, Any] = {
                name: paddle.static.data(name, x.shape, x.dtype) for name, x in feed.items()
            }
            outputs = {name: block.create_var(name=f"out_{name}") for name in found.outputs}
            block.append_op(type=found.type, inputs=inputs, outputs=outputs, attrs=dict(found.attrs))
            (out,) = paddle.static.Executor().run(program, feed, [outputs[found.outputs[0]]])
    except Exception:
        return False
    return np.array_equal(out, request.output.bits, equal_nan=out.dtype.kind in "fc")
