"""A side that has already run. `docs/dumps.md` describes its files."""

from __future__ import annotations

import copy
import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.errors import OpdiffError
from opdiff.keys import OUT, Key
from opdiff.sides import api_test
from opdiff.sides.calls import Absent, Build
from opdiff.sides.files import ABOUT, Source, named_arrays, present_arrays
from opdiff.sides.side import MODES, Side

FORMAT = 1

_RESULT = re.compile(r"out(\[.*\])?|(grad|grad2|after):.+")
_UPSTREAM = re.compile(r"upstream(?::out)?(\[.*\])?")
_OTHER_SPELLINGS = re.compile(
    r"^(grad|grad2|after|upstream)_(?=.)"
)  # a file's or a keyword's name has no colon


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
        self.results |= dict.fromkeys(map(Key, _without_values(about)))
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
        folder = Path(os.fspath(path).removesuffix(api_test.INDEX)).expanduser()
        if not (folder / api_test.INDEX).is_file():
            return cls(Path(path), name or Path(path).name, **options)
        arrays, about = api_test.read(folder, framework := options.get("framework") or "paddle")
        arrays[ABOUT] = np.array(json.dumps(about | {"format": FORMAT}))
        return cls(arrays, name or f"{folder.absolute().name} ({framework})", **options)

    @property
    def cannot_start(self) -> str:
        return f"{self.name} holds the results of one call, and can't run others; name a live side"

    def build(self, framework: str) -> Build:
        told = {key: str(self._about.get(key, "")) for key in ("version", "commit", "python", "hardware")}
        build = Build(self.name, framework, "", self.device, tf32=self.tf32, recorded=True)
        return replace(build, **told)  # type: ignore[arg-type]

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


def _without_values(about: dict[str, Any]) -> list[str]:
    return [*(name for name, dtype in about.get("dtypes", {}).items() if not dtype), *about.get("errors", ())]


def _about(entry: Array | None, name: str) -> dict[str, Any]:
    try:
        about = {"format": FORMAT} if entry is None else json.loads(str(entry))
        version = about["format"]
    except (ValueError, TypeError, KeyError):
        raise OpdiffError(f"the entry {ABOUT!r} of {name} is not what the recording script wrote") from None
    if version != FORMAT:
        raise OpdiffError(
            f"{name} has format {version}, and this opdiff reads format {FORMAT}; upgrade opdiff"
        )
    return about
