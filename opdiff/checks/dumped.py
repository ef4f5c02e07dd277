"""An entry of msprobe's dump as a recorded subject."""

from __future__ import annotations

import pickle
from dataclasses import replace
from functools import partial

from opdiff.cases import msprobe
from opdiff.cases.case import Case
from opdiff.checks.plan import Plan
from opdiff.checks.settings import Settings
from opdiff.sides import pool
from opdiff.sides.files import present_arrays
from opdiff.sides.named import resolve
from opdiff.sides.recorded import Recorded
from opdiff.sides.worker.loading import backward_edges


def from_msprobe(line: str, file: str, name: str, settings: Settings) -> tuple[Case, Settings]:
    """A backward entry belongs to the graph's last node. It counts only if that leads straight to the inputs."""
    side, files = resolve("torch"), partial(msprobe.files, file)
    plan = Plan(Case.parse(line), replace(settings, subject=side, reference=side))
    names, given = list(plan.binding.inputs), files(f"{name}.forward", "input_args", "input_kwargs")
    inputs = present_arrays(dict(zip(names, filter(None, given), strict=True)), "")
    results = {"out": files(f"{name}.forward", "output")}
    if (gradients := files(f"{name}.backward", "output")) and not plan.run(inputs)[0].failure:
        function = pickle.dumps(partial(backward_edges, plan.case.api))
        call = replace(plan.calls_with(inputs)[0], route="function", function=function, receiver=None)
        edges = pool.run([(side, call)], settings.timeout)[0].array("out")
        if edges is not None and len(edges) == len(gradients) and edges.min() >= -1:
            results["upstream"] = files(f"{name}.backward", "input")
            results |= {f"grad:{names[i]}": g for i, g in zip(edges, gradients, strict=True) if i >= 0 and g}
    return plan.case, replace(settings, subject=Recorded(results, "dump", inputs=inputs, framework="torch"))
