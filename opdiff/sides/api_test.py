"""Read the folder that PaddleAPITest writes with `--use_dump`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import yaml

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.ops.binding import bind
from opdiff.sides.files import present_arrays

INDEX = "dump.yaml"


def read(folder: Path, framework: str) -> tuple[dict[str, Array], dict[str, Any]]:
    """One framework's arrays under their usual names, and what the dump says about its run."""
    try:
        dump = yaml.safe_load((folder / INDEX).read_bytes())
        if dump["schema_version"] != 1:
            raise OpdiffError(f"{folder} has schema {dump['schema_version']}, and this opdiff reads schema 1")
        line, items = dump["api_config"].strip(), {x["name"]: x["items"] for x in dump["tensors"]}

        def saved(name: str, below: str = "") -> dict[str, Array]:
            """By their paths: `/0`, or an empty one for a lone tensor."""
            stem = f"{framework}_{name}"
            arrays = present_arrays(folder / "tensors" / f"{stem}.npz", "") if stem in items else {}
            return {
                x["path"].removeprefix(stem + below): _with_dtype(arrays[x["key"]])
                for x in items.get(stem, ())
                if x["path"].startswith(stem + below)
                and (x["kind"] == "tensor" or ("key" in x and name != "inputs"))
            }

        outputs = {
            "".join(f"[{i}]" for i in path.split("/")[1:]): y for path, y in saved("forward_output").items()
        }
        if not outputs:
            raise OpdiffError(
                f"{folder} has no output of {framework}, whose run ended early; check its line: {line}"
            )
        inputs = dict(zip(bind(Case.parse(line)).inputs, saved("inputs").values(), strict=True))
        arrays = {f"input:{k}": x for k, x in inputs.items()} | {f"out{k}": y for k, y in outputs.items()}
        if gradients := saved("input_grads"):
            arrays |= _named("grad:", gradients, saved("backward", "/inputs"), inputs)
            arrays |= _named(
                "upstream", saved("backward", "/grad_outputs"), saved("backward", "/outputs"), outputs
            )
        first = next(x for x in items[f"{framework}_forward_output"] if "key" in x)
        device = first.get("device") or first.get("place", "unknown").removeprefix("Place(").rstrip(")")
        version = dump["environment"].get("framework_runtime", {}).get(framework, {}).get("version", "")
    except (yaml.YAMLError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise OpdiffError(f"{folder} is damaged, or is no dump of PaddleAPITest: {error}") from None
    return arrays, {"line": line, "framework": framework, "version": version, "device": device}


def _with_dtype(array: Array) -> Array:
    return array.view(dtypes.numpy_dtype("bfloat16")) if array.dtype == np.uint16 else array


def _named(
    kind: str, values: dict[str, Array], owners: dict[str, Array], known: dict[str, Array]
) -> dict[str, Array]:
    """The tool lists tensors for backward in an order of its own, so each is known by its values."""
    found: dict[str, Array] = {}
    left = {name: (x.shape, x.tobytes()) for name, x in known.items()}
    for path, owner in owners.items():
        name = next((name for name, x in left.items() if x == (owner.shape, owner.tobytes())), None)
        if name is not None and left.pop(name) and path in values:
            found[kind + name] = values[path]
    return found
