"""What a checkout of Paddle has beyond the wheel: the `.cc` and `.cu` kernels, `backward.yaml` and the tests."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from opdiff.errors import OpdiffError
from opdiff.fix.source.cpp import definitions
from opdiff.fix.source.kernels import Kernel, Quote, line_of

_KERNELS = "paddle/phi/kernels"
_BACKWARD = ("paddle/phi/*/yaml/*backward.yaml", "paddle/phi/ops/yaml/inconsistent/dygraph_backward.yaml")
_TESTS = "test/legacy_test"
_GAP = r"(?:[\s\\]|//.*\n)*"  # with comments, and the line breaks of a macro
# PD_REGISTER_KERNEL(name, CPU, ALL_LAYOUT, phi::NameKernel, ...), and macros that leave out the middle two.
_REGISTRATION = re.compile(
    rf"^ *(?:PD_)?REGISTER_\w*KERNEL\w*\({_GAP}(\w+),(?:{_GAP}(?:(\w+),{_GAP})?(?:ALL_LAYOUT|STRIDED|ONEDNN),)?"
    rf"{_GAP}(?:\w+::)*(\w+)[^)]*\)",
    re.MULTILINE,
)
_SHORT = {"subtract": "sub", "multiply": "mul", "divide": "div", "maximum": "max", "minimum": "min"}
_OTHER_BACKENDS = {"xpu", "onednn", "custom", "selected_rows", "strings"}


class Checkout:
    def __init__(self, root: Path) -> None:
        if not (root / _KERNELS).is_dir():
            raise OpdiffError(f"{root} is not a checkout of Paddle: it has no {_KERNELS}")
        self.root = root

    def quotes(self, kernel: Kernel) -> list[Quote]:
        """Many reductions only pass their arguments on to a `_raw` kernel, which has the arithmetic."""
        quotes = list(self.registered(kernel, kernel.registered_as.removesuffix("_")))
        if any(
            re.search(rf"(?i)\b{kernel.name.replace('_', '')}RawKernel\b", x.excerpt or "") for x in quotes
        ):
            quotes += self.registered(kernel, f"{kernel.name}_raw")
        quotes += self.backward(kernel) if kernel.phase == "backward" else self.tests(kernel)
        return [replace(quote, from_checkout=True) for quote in quotes]

    def registered(self, kernel: Kernel, name: str) -> Iterator[Quote]:
        """Each file that registers it: the function if it is there too, or else the lines that register it."""
        ran_on = "CPU" if kernel.backend == "CPU" else "CUDA"
        plain = kernel.name.removesuffix("_grad")  # a sparse macro takes this, and adds the rest
        by_macro = [x for x in self.registrations[plain] if ("_GRAD_" in x[1][0]) == (plain != kernel.name)]
        for path, found in self.registrations[name] + (by_macro if kernel.is_sparse else []):
            is_other_layout = ("stride" in path.parts) != (kernel.layout == "STRIDED")
            if is_other_layout or ("sparse" in path.parts) != kernel.is_sparse:
                continue
            file, function, backend = str(path), found[3], found[2]
            device = "CUDA" if ".cu" in path.suffixes else "CPU" if "cpu" in path.parts else None
            is_cudnn = device == ran_on == "CUDA" and backend not in (None, kernel.backend)
            bodies = (x for x in definitions(found.string, file) if x.name == function and x.has_body)
            if (body := next(bodies, None)) and not is_cudnn:
                yield body.quote("runs" if device in (None, ran_on) else "other-device", device)
            else:
                stem = function.removesuffix("Kernel").removesuffix("Grad")
                place = re.search(rf"^DEFINE_\w+\(\s*{stem},[^)]*\)", found.string, re.MULTILINE) or found
                yield Quote(function, file, line_of(place), place[0], "registration", device)

    def backward(self, kernel: Kernel) -> Iterator[Quote]:
        entry = re.compile(rf"^- backward_op ?: {kernel.name}\n(?: .*\n)*", re.MULTILINE)
        for path in (path for pattern in _BACKWARD for path in sorted(self.root.glob(pattern))):
            is_same_layout = path.name.startswith("sparse") == kernel.is_sparse
            if is_same_layout and (found := entry.search(_text(path))):
                yield Quote(kernel.name, self.name(path), line_of(found), found[0].rstrip(), "backward")

    def tests(self, kernel: Kernel) -> list[Quote]:
        """The file that is named after it; or else the first OpTest whose `op_type` it is, under any of its names."""
        name = kernel.name
        for path in (self.root / _TESTS / f"test_{name}{end}.py" for end in ("_op", "")):
            if path.exists():
                return [Quote(path.stem, self.name(path), 1, role="test")]
        elementwise = f"elementwise_{name}", f"elementwise_{_SHORT.get(name)}"
        op_types = name, *elementwise, f"reduce_{name}", f"{name}_v2", f"{name}2"
        return [self.op_types[op_type] for op_type in op_types if op_type in self.op_types][:1]

    @cached_property
    def registrations(self) -> defaultdict[str, list[tuple[Path, re.Match[str]]]]:
        by_name = defaultdict(list)
        for path in sorted((self.root / _KERNELS).rglob("*.c[cu]")):
            if _OTHER_BACKENDS.isdisjoint((inside := path.relative_to(self.root)).parts):
                first = {found[1]: found for found in reversed(list(_REGISTRATION.finditer(_text(path))))}
                for name, found in first.items():
                    by_name[name].append((inside, found))
        return by_name

    @cached_property
    def op_types(self) -> dict[str, Quote]:
        tests: dict[str, Quote] = {}
        for path in sorted((self.root / _TESTS).glob("test_*.py"), key=lambda path: len(path.name)):
            for found in re.finditer(r"self\.op_type = [\"'](\w+)", _text(path)):
                tests.setdefault(found[1], Quote(path.stem, self.name(path), line_of(found), role="test"))
        return tests

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.root))


def _text(path: Path) -> str:
    """A dangling link, or a folder with a file's name, has no source."""
    try:
        return path.read_text("utf-8", "replace") if path.is_file() else ""
    except OSError as error:
        raise OpdiffError(f"can't read {path}: {error.strerror}") from None
