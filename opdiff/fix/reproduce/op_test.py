"""A class in the form of Paddle's OpTest, which also runs the kernel in a static graph."""

import numpy as np

from opdiff import dtypes
from opdiff.cases.arguments import DType
from opdiff.checks.examine import plan_for
from opdiff.checks.record import Record
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce.arrays import carrier
from opdiff.fix.reproduce.dialects import code_list, render
from opdiff.fix.reproduce.program import SideCode
from opdiff.fix.source.kernels import observe
from opdiff.judge.findings import SIDES
from opdiff.keys import Key
from opdiff.ops.table import is_in_place
from opdiff.sides import pool
from opdiff.sides.calls import Operator
from opdiff.sides.messages import Packed
from opdiff.sides.spelling import literal

# OpTest's atol and rtol for an output, and its limit on a gradient's relative error.
_LIMITS = {
    "float64": (0, 1e-5, 1e-7),
    "float32": (1e-5, 1e-5, 5e-3),
    "float16": (1e-3, 1e-3, 5e-3),
    "bfloat16": (3e-2, 1e-2, 3e-2),
}


def legacy_operator(record: Record, index: int) -> Operator:
    """The operator that OpTest would run for the call, under the names of Paddle's older static graph."""
    if not record.settings.is_resolved:
        raise OpdiffError(
            "an OpTest's names are read from the installed build; rerun() a loaded result first"
        )
    side, build = record.settings.sides[index], (record.subject, record.reference)[index]
    if build.framework != "paddle" or build.recorded or build.patch or build.mode != "eager":
        raise OpdiffError(f"an OpTest needs a built Paddle in eager mode, and {build.name} is not one")
    kernels = [kernel for kernel in observe(record, index).kernels if kernel.phase == "forward"]
    names = ", ".join(kernel.registered_as for kernel in kernels)
    if len(kernels) != 1:
        raise OpdiffError(f"an OpTest is for one kernel, and this call runs {names or 'none'}")
    assert record.case is not None
    plan, outputs = plan_for(record.case, record.settings), record.runs[index].outputs
    call = plan.calls_with(record.inputs)[index]
    if call.sparse:
        raise OpdiffError("an OpTest can't feed sparse tensors; use the plain form")
    if not outputs or outputs.keys() != record.runs[1 - index].outputs.keys():
        raise OpdiffError("an OpTest needs the same outputs from each side; use the plain form")
    named = {name: x.name if isinstance(x, DType) else x for name, x in plan.binding.named.items()}
    options = {name: x for name, x in named.items() if _is_attribute(x)}
    results, timeout = list(map(Packed.of, outputs.values())), record.settings.timeout
    found = pool.answer(side, "legacy.identify", names, call, options, results, timeout=timeout)
    pool.refresh(side)
    if not isinstance(found, Operator):
        raise OpdiffError(f"no op_type with these arguments gives the output of {names}; use the plain form")
    return found


def _is_attribute(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_attribute, value))
    return isinstance(value, int | float | str | None)


def op_test_body(side: SideCode, operator: Operator) -> str:
    """It expects the other side's values. Empty unless OpTest's tolerances pass a match, and fail a fault."""
    program, record, right, names = side.program, side.record, side.other, side.program.names
    if any(difference.right in (SIDES[side.index], "neither") for difference in record.differences):
        raise OpdiffError("an OpTest expects the other side's values, which are not the right ones")
    sent = record.upstream | (right.upstream or {})
    gradients = _gradients(side, operator) if sent.keys() >= right.outputs.keys() else {}
    failing = [x for x, y in (right.outputs | gradients).items() if _fails(side.run.array(x), y, x)]
    if bool(failing) != (record.verdict != "match") or {*failing} - {d.where for d in record.differences}:
        return ""
    if any(d.cause == "dtype" for d in record.differences):  # a fix may change the operator's attributes
        return ""

    def constant(name: str, array: Array) -> str:
        name = program.define(name.upper(), array)
        return f"convert_float_to_uint16({name})" if dtypes.name_of(array.dtype) == "bfloat16" else name

    given = {name: constant(names[name], array) for name, array in record.inputs.items()}
    inputs, parameters = {}, dict[str, list[str] | None]()
    for slot, tensors in operator.inputs.items():
        if isinstance(tensors, str):
            inputs[slot], parameters[names[tensors]] = given[tensors], None
        else:
            inputs[slot] = code_list(f"({literal(names[name])}, {given[name]})" for name in tensors)
            parameters[f"{slot.lower()}_list"] = [names[name] for name in tensors]
    known_as = names | {str(tensor): slot for slot, tensor in operator.inputs.items()}
    slots = dict(zip(side.run.outputs, operator.outputs, strict=True))
    outputs = {slot: constant(f"expected_{slot}", right.outputs[where]) for where, slot in slots.items()}
    grads = {known_as[x.input]: constant(f"expected_{names[x.input]}_grad", g) for x, g in gradients.items()}
    fed = {slot: dtypes.cast(sent[x], right.outputs[x].dtype) for x, slot in slots.items() if gradients}
    return render(
        "op_test",
        operator=operator,
        parameters=parameters,
        forward=side.forward,
        inputs=inputs,
        outputs=outputs,
        gradients=dict(sorted(grads.items())),  # OpTest returns them in this order
        upstream={slot: constant(f"upstream_{slot}", fed[slot]) for slot in sorted(fed)},
        check_pir=not is_in_place(program.case.api),  # a static graph's values can't be overwritten
    )


def _gradients(side: SideCode, operator: Operator) -> dict[Key, Array]:
    """The other side's, if OpTest can check them: it differentiates every input, and takes NaN for a failure."""
    keys = [Key.of("grad", name) for name in side.record.inputs]
    found = {x: g for x in keys if (g := side.other.array(x)) is not None and g.size}
    is_whole = len(found) == len(keys) and all(isinstance(x, str) for x in operator.inputs.values())
    return found if is_whole and all(np.isfinite(carrier(g)).all() for g in found.values()) else {}


@np.errstate(all="ignore")
def _fails(actual: Array | None, expected: Array, where: Key) -> bool:
    """By the rules of Paddle's `op_test.py`."""
    if actual is None or actual.shape != expected.shape:
        return True
    a, b = (dtypes.widen(carrier(x)) for x in (actual, expected))
    dtype = dtypes.name_of(expected.dtype)
    atol, rtol, limit = _LIMITS.get(dtype, _LIMITS["float32"])
    if not where.is_gradient:
        return not np.allclose(a, b, rtol, atol, equal_nan=True)
    small, scale_of_small = (1e-10, 1e-3) if dtype == "float64" else (1e-3, 1)
    return not (abs(a - b) / np.where(abs(b) < small, scale_of_small, abs(b)) <= limit).all()
