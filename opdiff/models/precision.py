"""Models in 16 bits, in two dtypes, or under autocast.

Rounding to 16 bits hides most porting mistakes, and the frameworks' autocasts pick different operators. So such
models are compared in float32 first, and then as they are if that is possible.
"""

from __future__ import annotations

from collections.abc import Callable

from opdiff.errors import OpdiffError
from opdiff.models.examination import Examination
from opdiff.models.findings import noticed
from opdiff.models.model import dtype_of
from opdiff.models.port import NoKernel, Port
from opdiff.recording.findings import Finding, Omission, listed
from opdiff.text.phrases import say


def in_each_dtype(port: Port, examine: Callable[[str | None], Examination]) -> Examination:
    """`examine` takes the dtype to widen the models to, or None to leave them as they are."""
    mismatch = _other_dtypes(port)
    try:
        first = examine(port.wide)
    except OpdiffError:
        if not port.wide or mismatch or _autocast(port):
            raise
        port.wide = None  # a model's own code casts to 16 bits
        return examine(None)
    if port.wide:
        first.scope.append(say("That was in {dtype}.", dtype=port.wide))
    if autocast := _autocast(port):
        first.excused = autocast
    elif mismatch:
        first.findings.insert(0, mismatch)
    elif port.wide and port.half:
        try:
            _merge(first, examine(None))
            first.scope.append(say("They were then compared in {dtype}.", dtype=port.half))
        except NoKernel as error:
            reason = say("The models can't run in it on this device: {message}", message=str(error))
            first.excused = Omission("no-kernel", port.half, reason)
    return first


def _merge(first: Examination, again: Examination) -> None:
    """Add what only 16 bits show."""
    known = {x.path for x in first.findings}
    new = [x for x in again.findings if x.path not in known]
    first.findings += new
    first.points |= {label: x for label, x in again.points.items() if x.path in {y.path for y in new}}
    if lacking := [x for x in again.omissions if x.kind == "no-kernel"]:
        first.excused = Omission("no-kernel", listed([x.what for x in lacking]), lacking[0].reason)


def _other_dtypes(port: Port) -> Finding | None:
    """One finding for all weights whose dtypes differ. Paddle's norms keep float32 ones in a 16-bit model."""
    found = {}
    for weight in port.weights:
        here, there = (dtype_of(slot.tensor) for slot in weight.slots)
        is_norms = here == "float32" and port.models[0].kind(weight.slots[0].path).endswith("norm")
        if here != there and "float" in here and not (is_norms and there.endswith("16")):
            found[weight] = here, there
    if not found:
        return None
    (here, there), layers = next(iter(found.values())), {weight.layer for weight in found}
    summary = say("The weights are {here} here and {there} there.", here=here, there=there)
    names = say("That holds for {names}.", names=listed([str(weight.slots[0]) for weight in found]))
    return noticed(port.models, layers.pop() if len(layers) == 1 else "", "dtype", summary, names)


def _autocast(port: Port) -> Omission | None:
    asked = [f"{model.side.name} {dtype}" for model in port.models for dtype in sorted(model.autocasts)]
    reason = say(
        "It was turned off, since the frameworks cast different operators. opdiff.record() checks the operators as autocast runs them."
    )
    return Omission("no-twin", f"autocast ({', '.join(asked)})", reason) if asked else None
