"""The operator that Paddle's OpTest would run for a call."""

from __future__ import annotations

from opdiff.cases.arguments import DType
from opdiff.checks.planning import plan_for
from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.fix.source.observe import observe
from opdiff.sides import pool
from opdiff.sides.messages import Packed
from opdiff.sides.watching import Legacy, Operator


def legacy_operator(record: Record, index: int) -> Operator:
    side, build = record.settings.sides[index], (record.subject, record.reference)[index]
    if build.framework != "paddle" or build.recorded or build.patch or build.mode != "eager":
        raise OpdiffError(f"an OpTest is written from a built Paddle in eager mode, and {build.name} is none")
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
    request = Legacy(names, call, options, list(map(Packed.of, outputs.values())))
    (found,) = pool.ask([(side, request)], record.settings.timeout)
    pool.refresh(side)
    if not isinstance(found, Operator):
        raise OpdiffError(f"no op_type with these arguments gives the output of {names}; use the plain form")
    return found


def _is_attribute(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_attribute, value))
    return isinstance(value, int | float | str | None)
