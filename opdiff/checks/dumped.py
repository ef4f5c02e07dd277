"""An entry of msprobe's dump as a recorded subject."""

from __future__ import annotations

import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from opdiff.cases import msprobe
from opdiff.cases.case import Case
from opdiff.checks.plan import Plan, with_parameters
from opdiff.checks.settings import Settings
from opdiff.errors import OpdiffError
from opdiff.sides import pool
from opdiff.sides.named import resolve
from opdiff.sides.recorded import Recorded
from opdiff.sides.worker.loading import backward_edges


def from_msprobe(line: str, file: str, name: str, settings: Settings) -> tuple[Case, Settings]:
    """A backward entry belongs to the last node of the graph. It counts only if that leads straight to the inputs."""

    def files(item: Any) -> list[Path | None]:
        if isinstance(item, list):
            return [path for x in item for path in files(x)]
        is_tensor = item and "shape" in item
        return [
            Path(file).with_name("dump_tensor_data") / Path(item.get("data_name", "")).name
            if is_tensor
            else None
        ]

    forward, backward = (msprobe.entry(file, f"{name}.{phase}") for phase in ("forward", "backward"))
    side = resolve("torch")
    plan = Plan(with_parameters(Case.parse(line), side), replace(settings, subject=side, reference=side))
    names = list(plan.binding.inputs)
    given = [
        x for x in files([*forward.get("input_args", ()), *forward.get("input_kwargs", {}).values()]) if x
    ]
    if len(given) != len(names):
        raise OpdiffError("it has an argument that a line can't hold")
    dump = Recorded(
        {"out": files(forward.get("output"))},
        "dump",
        inputs=dict(zip(names, given, strict=True)),
        framework="torch",
    )
    if backward and plan.calls[0].differentiate and not plan.run(dump.inputs)[0].failure:
        function = pickle.dumps(partial(backward_edges, plan.case.api))
        call = replace(plan.calls_with(dump.inputs)[0], route="function", function=function, receiver=None)
        edges, gradients = (
            pool.run([(side, call)], settings.timeout)[0].array("out"),
            files(backward["output"]),
        )
        if edges is not None and len(edges) == len(gradients) and edges.min() >= -1:
            results = {f"grad:{names[i]}": g for i, g in zip(edges, gradients, strict=True) if i >= 0 and g}
            upstream = {"out": files(backward["input"])}
            dump = Recorded(
                dump.results | results, "dump", inputs=dump.inputs, upstream=upstream, framework="torch"
            )
    return plan.case, replace(settings, subject=dump)
