"""The operator that Paddle's OpTest would run for a call."""

from __future__ import annotations

from opdiff.engine.record import Record
from opdiff.errors import OpdiffError
from opdiff.ops.binding import bind
from opdiff.sides import pool
from opdiff.sides.watching import Legacy, Operator
from opdiff.sides.wire import Packed
from opdiff.source.observe import observe


def legacy_operator(record: Record, index: int) -> Operator:
    side, build, run = (
        record.settings.sides[index],
        (record.subject, record.reference)[index],
        record.runs[index],
    )
    if build.framework != "paddle" or build.recorded or build.patch or build.mode != "eager":
        raise OpdiffError(f"an OpTest is written from a built Paddle in eager mode, and {build.name} is none")
    kernels = [kernel.registered_as for kernel in observe(record, index).kernels if kernel.phase == "forward"]
    if len(kernels) != 1:
        raise OpdiffError(f"an OpTest is for one kernel, and this call runs {', '.join(kernels) or 'none'}")
    if (out := run.array("out")) is None or record.runs[1 - index].array("out") is None:
        raise OpdiffError("an OpTest needs one output from each side; use the plain form")
    assert record.case is not None
    options = {name: x for name, x in bind(record.case).named.items() if _is_attribute(x)}
    request = Legacy(kernels[0], list(map(Packed.of, record.inputs.values())), options, Packed.of(out))
    (found,) = pool.ask([(side, request)], record.settings.timeout)
    pool.refresh(side)
    if not isinstance(found, Operator):
        raise OpdiffError(
            f"no op_type with these arguments gives the output of {kernels[0]}; use the plain form"
        )
    return found


def _is_attribute(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_attribute, value))
    return isinstance(value, int | float | str | None)
