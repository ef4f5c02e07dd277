"""A class in the form of Paddle's OpTest, which also runs the kernel in a static graph."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce import arrays
from opdiff.fix.reproduce.dialects import indented
from opdiff.fix.reproduce.program import Program
from opdiff.judge.findings import SIDES
from opdiff.keys import Key
from opdiff.ops.table import is_in_place
from opdiff.sides.spelling import literal
from opdiff.sides.watching import Operator


def op_test_body(program: Program, side: int, operator: Operator) -> list[str]:
    """It expects the other side's values."""
    record = program.record
    assert record.case is not None
    if any(difference.right in (SIDES[side], "neither") for difference in record.differences):
        raise OpdiffError("an OpTest expects the other side's values, which are not the right ones")
    right, names = record.runs[1 - side], program.names
    slots = dict(zip(record.runs[side].outputs, operator.outputs, strict=True))

    def constant(name: str, array: Array) -> str:
        program.constants += arrays.define(name, array, lambda: iter(()), may_pack=True)
        return fed(name, array)

    def fed(name: str, array: Array) -> str:
        return f"convert_float_to_uint16({name})" if dtypes.name_of(array.dtype) == "bfloat16" else name

    def given(tensors: str | list[str]) -> str:
        if isinstance(tensors, str):
            return fed(names[tensors].upper(), record.inputs[tensors])
        return f"[{', '.join(f'({literal(names[name])}, {given(name)})' for name in tensors)}]"

    inputs = [f'"{slot}": {given(tensors)}' for slot, tensors in operator.inputs.items()]
    outputs = [f'"{x}": {constant(f"EXPECTED_{x.upper()}", right.outputs[k])}' for k, x in slots.items()]
    outputs += [f'"{name}": np.zeros(0)' for name in operator.others]
    unchecked = f", no_check_set={literal(operator.others)}" if operator.others else ""
    in_pir = not is_in_place(record.case.api)  # a static graph's values can't be overwritten
    lines = [
        "no_need_check_grad = True  # lifts OpTest's demands for float64 and for 100 elements",
        "",
        "def setUp(self):",
        *indented(_python_api(program, side, operator)),
        "",
        f'    self.op_type = "{operator.type}"',
        "    self.python_api = python_api",
        f"    self.python_out_sig = {literal(operator.outputs)}",
        f"    self.inputs = {{{', '.join(inputs)}}}",
        f"    self.attrs = {literal(operator.attrs)}",
        f"    self.outputs = {{{', '.join(outputs)}}}",
        "",
        "def test_check_output(self):",
        f"    self.check_output(equal_nan=True, check_pir={in_pir}{unchecked})",
    ]
    gradients = {name: right.array(Key.of("grad", name)) for name in program.differentiable(side)}
    finite = {k: g for k, g in gradients.items() if g is not None and np.isfinite(arrays.carrier(g)).all()}
    if not finite:  # OpTest takes NaN in a gradient for a failure
        return lines
    expected = [constant(f"EXPECTED_{names[name].upper()}_GRAD", g) for name, g in finite.items()]
    sent = {**record.upstream, **(right.upstream or {})}  # where outputs are not unique, it follows them
    upstream = {slot: dtypes.cast(sent[k], right.outputs[k].dtype) for k, slot in slots.items() if k in sent}
    fed_back = [constant(f"UPSTREAM_{slot.upper()}", g) for slot, g in upstream.items()]
    known_as = names | {name: slot for slot, name in operator.inputs.items() if isinstance(name, str)}
    return [
        *lines,
        "",
        "def test_check_grad(self):",
        "    self.check_grad(",
        f"        {literal([known_as[name] for name in finite])},",
        f"        {literal(list(upstream))},",
        f"        user_defined_grads=[{', '.join(expected)}],",
        f"        user_defined_grad_outputs=[{', '.join(fed_back)}],",
        f"        check_pir={in_pir},",
        "    )",
    ]


def _python_api(program: Program, side: int, operator: Operator) -> list[str]:
    """OpTest fills a function's parameters in the kernel's order, which is seldom that of the API's options."""
    parameters, unpacking = [], []
    for slot, tensors in operator.inputs.items():
        parameters.append(program.names[tensors] if isinstance(tensors, str) else f"{slot.lower()}_list")
        if not isinstance(tensors, str):
            unpacking.append(f"[{', '.join(program.names[name] for name in tensors)}] = {parameters[-1]}")
    return [
        f"def python_api({', '.join(parameters)}):",
        *indented([*unpacking, *program.forward[side], "return out"]),
    ]
