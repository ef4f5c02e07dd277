"""What a checkout of Paddle has beyond the wheel: the `.cc` and `.cu` kernels, `backward.yaml` and the tests."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.source.cpp import definitions
from opdiff.source.kernels import Kernel, Quote, shortened

_KERNELS = "paddle/phi/kernels"
_BACKWARD = ("paddle/phi/*/yaml/*backward.yaml", "paddle/phi/ops/yaml/inconsistent/dygraph_backward.yaml")
_TESTS = "test/legacy_test"
# PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, phi::NameKernel, ...), and macros that leave out the middle two.
_REGISTRATION = re.compile(
    r"^PD_REGISTER_\w*KERNEL\w*\(\s*(\w+),(?:\s*(?:(\w+),\s*)?(?:ALL_LAYOUT|STRIDED|ONEDNN),)?\s*(?:\w+::)*(\w+)[^)]*\)",
    re.MULTILINE,
)
_DEVICES = {".cc": "CPU", ".cu": "CUDA"}
_ELSEWHERE = {"xpu", "onednn", "custom", "selected_rows", "strings"}


class Checkout:
    def __init__(self, root: Path) -> None:
        if not (root / _KERNELS).is_dir():
            raise OpdiffError(f"{root} is not a checkout of Paddle: it has no {_KERNELS}")
        self.root = root

    def quotes(self, kernel: Kernel) -> list[Quote]:
        others = self.backward(kernel) if kernel.phase == "backward" else self.tests(kernel)
        return [replace(quote, from_checkout=True) for quote in (*self.kernels(kernel), *others)]

    def kernels(self, kernel: Kernel) -> Iterator[Quote]:
        """Each file that registers it: the function if it is there too, or else the lines that register it."""
        is_sparse = kernel.layout.startswith("SPARSE")
        name = (
            re.sub(r"(_grad)?$", rf"_{kernel.layout[-3:].lower()}\1", kernel.name, count=1)
            if is_sparse
            else kernel.name
        )
        ran_on = "CPU" if kernel.backend == "CPU" else "CUDA"
        for path, found in self.registrations[name]:
            if ("stride" in path.parts) != (kernel.layout == "STRIDED"):
                continue
            if (
                "GPUDNN" in (found[2], kernel.backend)
                and found[2] != kernel.backend
                and ran_on == _DEVICES[path.suffix]
            ):
                continue
            file, function, text = str(path), found[3], found.string
            device = _DEVICES[path.suffix] if len(path.parts) > 4 and "stride" not in path.parts else None
            body = next((x for x in definitions(text, file) if x.name == function and x.has_body), None)
            if body:
                role = "runs" if device in (None, ran_on) else "other-device"
                yield Quote(function, file, body.line, shortened(body.text), role, device)  # type: ignore[arg-type]
            else:
                stem = function.removesuffix("Kernel").removesuffix("Grad")
                place = re.search(rf"^DEFINE_\w+\(\s*{stem},[^)]*\)", text, re.MULTILINE) or found
                yield Quote(function, file, _line(place), place[0], "registration", device)

    def backward(self, kernel: Kernel) -> Iterator[Quote]:
        entry = re.compile(rf"^- backward_op ?: {kernel.name}\n(?: .*\n)*", re.MULTILINE)
        for path in (path for pattern in _BACKWARD for path in sorted(self.root.glob(pattern))):
            is_for_it = path.name.startswith("sparse") == kernel.layout.startswith("SPARSE")
            if is_for_it and (found := entry.search(_text(path))):
                yield Quote(kernel.name, self.name(path), _line(found), found[0].rstrip(), "backward")

    def tests(self, kernel: Kernel) -> Iterator[Quote]:
        """The file that is named after it; or else the first OpTest whose `op_type` it is, under any of its names."""
        named = (self.root / _TESTS / f"test_{kernel.name}{end}.py" for end in ("_op", ""))
        if path := next(filter(Path.exists, named), None):
            yield Quote(path.stem, self.name(path), 1, role="test")
            return
        for prefix in ("", "elementwise_", "reduce_"):
            for op_type in (
                prefix + kernel.name,
                prefix + kernel.name[:3],
                f"{kernel.name}_v2",
                f"{kernel.name}2",
            ):
                if op_type in self.op_types and (prefix == "elementwise_" or kernel.name in op_type):
                    yield self.op_types[op_type]
                    return

    @cached_property
    def registrations(self) -> defaultdict[str, list[tuple[Path, re.Match[str]]]]:
        by_name = defaultdict(list)
        for path in sorted((self.root / _KERNELS).rglob("*.c[cu]")):
            if _ELSEWHERE.isdisjoint((inside := path.relative_to(self.root)).parts):
                first = {found[1]: found for found in reversed(list(_REGISTRATION.finditer(_text(path))))}
                for name, found in first.items():
                    by_name[name].append((inside, found))
        return by_name

    @cached_property
    def op_types(self) -> dict[str, Quote]:
        tests: dict[str, Quote] = {}
        for path in sorted((self.root / _TESTS).glob("test_*.py"), key=lambda path: len(path.name)):
            for found in re.finditer(r"self\.op_type = [\"'](\w+)", _text(path)):
                if found[1] not in tests:
                    tests[found[1]] = Quote(path.stem, self.name(path), _line(found), role="test")
        return tests

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.root))


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace")


def _line(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1
