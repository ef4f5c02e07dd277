"""A class in the form of Paddle's OpTest, which also runs the kernel in a static graph."""

from __future__ import annotations

import numpy as np

from opdiff import dtypes
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.judge.findings import SIDES
from opdiff.keys import Key
from opdiff.show.reproduce import arrays
from opdiff.show.reproduce.program import Program
from opdiff.sides.spelling import literal
from opdiff.sides.watching import Operator


def op_test_body(program: Program, side: int, operator: Operator) -> list[str]:
    """It expects the other side's values."""
    record = program.record
    assert record.case is not None
    if any(difference.right in (SIDES[side], "neither") for difference in record.differences):
        raise OpdiffError("an OpTest expects the other side's values, which are not the right ones")
    right, names = record.runs[1 - side], dict(zip(record.inputs, operator.inputs, strict=True))

    def constant(name: str, array: Array) -> str:
        program.constants += arrays.define(name, array, lambda: iter(()), may_pack=True)
        return fed(name, array)

    def fed(name: str, array: Array) -> str:
        return f"convert_float_to_uint16({name})" if dtypes.name_of(array.dtype) == "bfloat16" else name

    inputs = ", ".join(f'"{names[k]}": {fed(program.names[k].upper(), x)}' for k, x in record.inputs.items())
    out, *others = operator.outputs
    outputs = [f'"{out}": {constant("EXPECTED_OUT", right.outputs[Key("out")])}']
    outputs += [f'"{name}": np.zeros(0)' for name in others]
    unchecked = f", no_check_set={literal(others)}" if others else ""
    lines = [
        "no_need_check_grad = True  # lifts OpTest's demands for float64 and for 100 elements",
        "",
        "def setUp(self):",
        f'    self.op_type = "{operator.type}"',
        f"    self.python_api = {_function(record.case.api, operator)}",
        f"    self.inputs = {{{inputs}}}",
        f"    self.attrs = {literal(operator.attrs)}",
        f"    self.outputs = {{{', '.join(outputs)}}}",
        "",
        "def test_check_output(self):",
        f"    self.check_output(equal_nan=True, check_pir=True{unchecked})",
    ]
    gradients = {name: right.array(Key.of("grad", name)) for name in program.differentiable(side)}
    finite = {k: g for k, g in gradients.items() if g is not None and np.isfinite(arrays.carrier(g)).all()}
    if not finite:  # OpTest takes NaN in a gradient for a failure
        return lines
    expected = [constant(f"EXPECTED_{program.names[name].upper()}_GRAD", g) for name, g in finite.items()]
    return [
        *lines,
        "",
        "def test_check_grad(self):",
        "    self.check_grad(",
        f"        {literal([names[name] for name in finite])},",
        f'        "{out}",',
        f"        user_defined_grads=[{', '.join(expected)}],",
        f"        user_defined_grad_outputs=[{constant('OUT_GRAD', record.upstream['out'])}],",
        "        check_pir=True,",
        "    )",
    ]


def _function(api: str, operator: Operator) -> str:
    """A static graph's values don't have a Tensor's methods."""
    return api.replace(".Tensor.", ".") if "__" not in api else f"paddle.{operator.kernel}"
