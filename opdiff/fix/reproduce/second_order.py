"""The part of a script or a test that takes second derivatives."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial

from opdiff import dtypes
from opdiff.fix.reproduce import arrays
from opdiff.fix.reproduce.dialects import DIALECTS
from opdiff.fix.reproduce.program import Program, raises
from opdiff.keys import Key
from opdiff.sides.calls import Absent

_GRAD = {"paddle": "paddle.grad", "torch": "torch.autograd.grad"}
_GRADIENTS = """
def gradients(outputs, inputs, upstream, **options):
    fed = [(y, g) for y, g in zip(outputs, upstream) if y is not None and {is_tracked}]
    if not fed:
        return [None] * len(inputs)
    return {grad}([y for y, _ in fed], inputs, [g for _, g in fed], allow_unused=True, **options)
"""


class TwiceProgram(Program):
    """Its bodies differentiate twice. It adds its arrays to the constants of the program that it came from."""

    def __init__(self, program: Program) -> None:
        vars(self).update(vars(program))
        runs = self.record.runs
        self.keys = list(
            dict.fromkeys(where for run in runs for where in run.values if where.kind == "grad2")
        )
        """Empty if no second derivative was asked for."""
        asked = {where.input for where in self.keys}
        self.fed = [where for where in map(Key, self.record.upstream) if where.upstream_name in asked]
        self.names = self.names | {
            where.upstream_name: re.sub(r"\W+", "_", where.upstream_name).strip("_") for where in self.fed
        }

    def differentiable(self, side: int) -> list[str]:
        """All, unless only those by the upstream gradient end in an error."""
        spared = [where.input for where in self.keys if not raises(self.record.runs[side].get(where))]
        return spared or [where.input for where in self.keys]

    def tensor(self, where: Key) -> str:
        return f"grad2_{self.names[where.input]}" if where.kind == "grad2" else super().tensor(where)

    def _backward(self, side: int, wanted: Sequence[str]) -> list[str]:
        framework, run = self.builds[side].framework, self.record.runs[side]
        inputs = [name for name in wanted if name in self.record.inputs]
        lines = []
        for where in self.fed:
            output, name = run.outputs.get(where, self.record.upstream[where]), where.upstream_name
            dtype = dtypes.name_of(output.dtype)
            constant = self._upstream(where, output.shape, dtype)
            lines.append(f"{self.names[name]} = {self._to_tensor(side, constant, dtype)}")
            lines += [DIALECTS[framework].track.format(self.names[name])] if name in wanted else []
        states = [run.get(Key.of("grad2", name)) for name in wanted]
        if len(self.fed) == len(inputs) == 1 and not any(
            x == Absent("none") for x in states if isinstance(x, Absent)
        ):
            grad = _GRAD[framework]
        else:  # a result may depend on nothing that is tracked
            is_tracked = DIALECTS[framework].is_tracked.format("y")
            grad = "gradients"
            lines += _GRADIENTS.format(grad=_GRAD[framework], is_tracked=is_tracked).split("\n")
        outputs = ", ".join(map(self.tensor, self.fed))
        upstream = ", ".join(self.names[where.upstream_name] for where in self.fed)
        directions = ", ".join(self._direction(side, name) for name in inputs)
        first, second = (", ".join(self.names[name] for name in names) for names in (inputs, wanted))
        results = ", ".join(self.tensor(Key.of("grad2", name)) for name in wanted)
        unused = "" if grad == "gradients" else ", allow_unused=True"
        return [
            *lines,
            f"first = {grad}([{outputs}], [{first}], [{upstream}], create_graph=True)",
            f"[{results}] = {grad}(first, [{second}], [{directions}]{unused})",
        ]

    def _direction(self, side: int, name: str) -> str:
        v, constant = self.record.directions[name], f"V_{self.names[name].upper()}"
        if not any(line.startswith(f"{constant} = ") for line in self.constants):
            seeded = partial(arrays.seeded_upstream, Key.of("grad", name), v.shape, self.record.seed)
            self.constants += arrays.define(constant, v, seeded, self.may_pack)
        return self._to_tensor(side, constant, dtypes.name_of(v.dtype))
