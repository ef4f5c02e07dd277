"""Read the folder that PaddleAPITest writes with `--use_dump`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.ops.binding import bind
from opdiff.sides.files import present_arrays

INDEX = "dump.yaml"
Arrays = dict[str, Array]


def read(folder: Path, framework: str) -> tuple[Arrays, dict[str, Any]]:
    """One framework's arrays under their usual names, and what the dump says about its run."""

    def saved(name: str, below: str = "") -> Arrays:
        """By their places below that path, such as `[0]`. Numbers among the arguments are left out."""
        stem, found = f"{framework}_{name}", {}
        arrays = present_arrays(folder / "tensors" / f"{stem}.npz", "") if stem in items else {}
        for item in (x for x in items.get(stem, ()) if "key" in x and x["path"].startswith(stem + below)):
            if item["kind"] == "tensor" or name != "inputs":
                x, path = arrays[item["key"]], item["path"].removeprefix(stem + below).split("/")[1:]
                x = x.view(dtypes.numpy_dtype("bfloat16")) if x.dtype == "uint16" else x
                found["".join(f"[{step}]" for step in path)] = x
        return found

    try:
        dump = yaml.safe_load((folder / INDEX).read_bytes())
        if dump["schema_version"] != 1:
            raise OpdiffError(f"{folder} has schema {dump['schema_version']}, and this opdiff reads schema 1")
        line, items = dump["api_config"].strip(), {x["name"]: x["items"] for x in dump["tensors"]}
        if not (outputs := saved("forward_output")):
            raise OpdiffError(f"the run of {framework} in {folder} ended early; check its line: {line}")
        inputs = dict(zip(bind(Case.parse(line)).inputs, saved("inputs").values(), strict=True))
        arrays = {f"input:{k}": x for k, x in inputs.items()} | {f"out{k}": y for k, y in outputs.items()}
        gradients, upstream = saved("input_grads"), saved("backward", "/grad_outputs")
        for place, name in _names(saved("backward", "/inputs"), inputs):
            arrays |= {f"grad:{name}": gradients[place]} if place in gradients else {}
        arrays |= {f"upstream{k}": upstream[at] for at, k in _names(saved("backward", "/outputs"), outputs)}
        first = next(x for x in items[f"{framework}_forward_output"] if "key" in x)
        device = first.get("device") or first.get("place", "unknown").removeprefix("Place(").rstrip(")")
        version = dump["environment"].get("framework_runtime", {}).get(framework, {}).get("version", "")
    except (yaml.YAMLError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise OpdiffError(f"{folder} is damaged, or is no dump of PaddleAPITest: {error}") from None
    return arrays, {"line": line, "framework": framework, "version": version, "device": device}


def _names(listed: Arrays, known: Arrays) -> Iterator[tuple[str, str]]:
    """The tool lists the tensors of backward in an order of its own, so each is known by its values."""
    left = {name: (x.shape, x.tobytes()) for name, x in known.items()}
    for place, x in listed.items():
        for name in [name for name, y in left.items() if y == (x.shape, x.tobytes())][:1]:
            del left[name]
            yield place, name
