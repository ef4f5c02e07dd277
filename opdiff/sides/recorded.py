"""A side that has already run. `docs/dumps.md` describes its files."""

from __future__ import annotations

import copy
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML, YAMLError

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import OUT, Key
from opdiff.ops.binding import bind
from opdiff.sides.calls import Absent, Build
from opdiff.sides.files import ABOUT, Source, named_arrays, present_arrays
from opdiff.sides.side import MODES, Side

FORMAT = 1
Arrays = dict[str, Array]

_INDEX = "dump.yaml"  # of a dump of PaddleAPITest
_RESULT = re.compile(r"out(\[.*\])?|(grad|grad2|after):.+")
_UPSTREAM = re.compile(r"upstream(?::out)?(\[.*\])?")
_OTHER_SPELLINGS = re.compile(r"^(grad|grad2|after|upstream)_(?=.)")  # a file or a keyword has no colon


class Recorded(Side):
    """A side whose results are given, such as `Recorded({"out": y, "grad:x": dx}, name="A100")`.

    Each value is a numpy, Paddle or torch array, or a file; None is a gradient that backward didn't give.
    `inputs` (by parameter name) and `upstream` are what it was fed, unless the case says so. They can also
    stand among the results. Runs in float64 use `framework` on the CPU: by default Paddle for a subject.
    """

    results: dict[Key, Array | None]
    inputs: dict[str, Array]
    upstream: dict[str, Array]
    """By output."""
    line: str | None
    """The call, if the recording script made the file."""
    _about: dict[str, Any]

    def __init__(
        self,
        results: Source,
        name: str = "recorded",
        *,
        inputs: Source = None,
        upstream: Source = None,
        framework: str | None = None,
    ) -> None:
        arrays = named_arrays(results, "out")
        about = _about(arrays.pop(ABOUT, None), name)
        if (framework := framework or about.get("framework")) not in (None, *MODES):
            raise OpdiffError(f"framework must be paddle or torch, not {framework!r}")
        device = str(about.get("device", "unknown"))
        super().__init__(str(name), framework or "", device=device, tf32=about.get("tf32") is True)
        self.results, self.inputs, self.upstream = {}, {}, {}
        self.line, self._about = about.get("line"), about
        for key, array in arrays.items():
            self._add(key, array)
        without_dtype = [name for name, dtype in about.get("dtypes", {}).items() if not dtype]
        self.results |= dict.fromkeys(map(Key, [*without_dtype, *about.get("errors", ())]))
        self.inputs |= present_arrays(inputs, "")
        self.upstream |= present_arrays(upstream, "out")

    def _add(self, key: str, array: Array | None) -> None:
        arrays: Any
        name: str
        if _RESULT.fullmatch(standard := _OTHER_SPELLINGS.sub(r"\1:", key)):
            arrays, name = self.results, Key(standard)
        elif array is None:
            return
        elif fed := _UPSTREAM.fullmatch(standard):
            arrays, name = self.upstream, f"out{fed[1] or ''}"
        else:
            arrays, name = self.inputs, key.removeprefix("input:")
        if name in arrays:
            raise OpdiffError(f"{self.name} has {key} twice, under two spellings; remove one of them")
        arrays[name] = array

    @classmethod
    def load(cls, path: str | os.PathLike[str], name: str | None = None, **options: Any) -> Recorded:
        """From a `.npy`, `.npz`, `.safetensors`, `.pt` or `.pdtensor` file, a folder of them, or a dump of PaddleAPITest."""
        folder = Path(os.fspath(path).removesuffix(_INDEX)).expanduser()
        if not (folder / _INDEX).is_file():
            return cls(Path(path), name or Path(path).name, **options)
        arrays, about = _api_test_dump(folder, framework := options.get("framework") or "paddle")
        arrays[ABOUT] = np.array(json.dumps(about | {"format": FORMAT}))
        return cls(arrays, name or f"{folder.absolute().name} ({framework})", **options)

    @property
    def cannot_start(self) -> str:
        return f"{self.name} holds the results of one call, and can't run others; name a live side"

    def build(self, framework: str) -> Build:
        keys = "version", "commit", "python", "hardware"
        told: dict[str, Any] = {key: str(self._about.get(key, "")) for key in keys}
        return Build(self.name, framework, device=self.device, tf32=self.tf32, recorded=True, **told)

    def dtype_of(self, name: str) -> str | None:
        """What the recording script says that an array's dtype was."""
        return self._about.get("dtypes", {}).get(name)

    def absence(self, where: Key) -> Absent:
        error = self._about.get("errors", {}).get(where)
        return Absent("raises", str(error)) if error else Absent("none")

    def given(self, upstream: Source) -> Recorded:
        """The same results, and the upstream gradient that they came from."""
        twin = copy.copy(self)
        twin.upstream = self.upstream | present_arrays(upstream, "out")
        return twin

    def unwrapped(self) -> Recorded:
        """For a call with one output, which was saved in a list."""
        twin = copy.copy(self)
        twin.results = {OUT if where == "out[0]" else where: x for where, x in self.results.items()}
        twin.upstream = {OUT if where == "out[0]" else where: g for where, g in self.upstream.items()}
        return twin

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __repr__(self) -> str:
        return f"<Recorded {self.name}: {', '.join(self.results)}>"


def _about(entry: Array | None, name: str) -> dict[str, Any]:
    try:
        about = {"format": FORMAT} if entry is None else json.loads(str(entry))
        version = about["format"]
    except (ValueError, TypeError, KeyError):
        raise OpdiffError(f"the entry {ABOUT!r} of {name} is not what the recording script wrote") from None
    if version != FORMAT:
        reason = f"{name} has format {version}, and this opdiff reads format {FORMAT}"
        raise OpdiffError(f"{reason}; upgrade opdiff")
    return about


def _api_test_dump(folder: Path, framework: str) -> tuple[Arrays, dict[str, Any]]:
    """What PaddleAPITest's `--use_dump` has of one framework: its arrays by their usual names, and its run."""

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
        dump = YAML(typ="safe").load((folder / _INDEX).read_bytes())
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
    except (YAMLError, OSError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise OpdiffError(f"{folder} is damaged, or is no dump of PaddleAPITest: {error}") from None
    return arrays, {"line": line, "framework": framework, "version": version, "device": device}


def _names(listed: Arrays, known: Arrays) -> Iterator[tuple[str, str]]:
    """The tool lists the tensors of backward in an order of its own, so each is known by its values."""
    left = {name: (x.shape, x.tobytes()) for name, x in known.items()}
    for place, x in listed.items():
        for name in [name for name, y in left.items() if y == (x.shape, x.tobytes())][:1]:
            del left[name]
            yield place, name
