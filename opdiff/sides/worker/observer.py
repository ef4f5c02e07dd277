"""A runner that also reports what a twin did. It observes the first forward pass, to avoid a second one."""

from __future__ import annotations

from functools import partial
from typing import Any

from opdiff.keys import OUT
from opdiff.ops.composition import Conduct
from opdiff.sides.calls import Call
from opdiff.sides.worker.adapter import Function, Tensor
from opdiff.sides.worker.runner import Runner


class ObservingRunner(Runner):
    conduct: Conduct | None = None

    def answer(self, call: Call) -> tuple[Any, Conduct | None]:
        self.conduct = None
        return self.run(call), self.conduct

    def apply(self, call: Call, function: Function, tensors: dict[str, Tensor]) -> Any:
        if call.route != "twin" or self.conduct or call.wide or self.adapter.side.is_compiled:
            return super().apply(call, function, tensors)
        self.conduct = Conduct()
        result = super().apply(call, partial(self.conduct.observe, function), tensors)
        for where, output in self.flatten(result, OUT):
            self.conduct.add_result(where, output)
        return result
