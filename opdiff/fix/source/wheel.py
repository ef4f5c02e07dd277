"""The source in the installed wheels: Paddle's headers, but no `.cc` or `.cu` file, and torch's derivatives."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from opdiff.fix.source.cpp import Definition, definitions, for_dtype
from opdiff.fix.source.kernels import Kernel, Quote, line_of
from opdiff.text.phrases import say

_KERNELS = "paddle/phi/kernels"
_FOLDERS = ("", "impl", "funcs", "sparse", "sparse/impl")

# Kernels in .cc files whose arithmetic is a functor in these headers, named after the kernel. Other headers
# have functors of the same names that only fused kernels use.
_FUNCTOR_HEADERS = re.compile(
    r"(activation|elementwise|reduce)_functor|(complex|compare)_functors|(bessel|polygamma)\w*_impl"
)
# Where the names break that rule: the CPU's functors, and then CUDA's.
_FUNCTORS = {
    "relu": ("ReluCPUFunctor", "CudaReluFunctor"),
    "heaviside": ("ElementwiseHeavisideFunctor",) * 2,
    "divide_grad": ("DivGradDX DivGradDY", "DivGradXYFunctor"),
    "multiply_grad": ("MulGradDX MulGradDY", "MultiplyGradXYFunctor"),
    "maximum_grad": ("MaxGradDx MaxGradDy", "MaxGradXYFunctor"),
    "minimum_grad": ("MinGradDx MinGradDy", "MinGradXYFunctor"),
    "remainder_grad": ("RemainderGradDx RemainderGradDy", "RemainderGradXYFunctor"),
    "fmax_grad": ("FMaxGradDx FMaxGradDy",) * 2,
    "fmin_grad": ("FMinGradDx FMinGradDy",) * 2,
    "copysign_grad": ("CopySignGradDX CopySignGradDY", "CopySignGradXYFunctor"),
    **dict.fromkeys(("floor_grad", "ceil_grad", "round_grad"), ("ZeroGradFunctor", "CudaZeroGradFunctor")),
    # The CPU does not use the functor in the commonest cases: inputs of one shape, one axis, small powers.
    **{name: ("", f"{name.title()}Functor") for name in ("add", "subtract", "multiply", "divide")},
    **dict.fromkeys(("sum", "sum_grad", "pow", "pow_grad"), ("", "")),
}
is_utility = re.compile(r"SetConstant|ForRange|Eigen\w*|Get\w*|set_constant").fullmatch
_MOST_REFERENCES = 6
_ENTRY = re.compile(r"^- name: ((\w+)[\w.]*)\((.*)\) ->.*\n(?: .*\n)*", re.MULTILINE)
_FORMULA = re.compile(r"^( +)([\w, ]+):.*\n(?:\1 .*\n)*", re.MULTILINE)


class Headers:
    def __init__(self, package: Path) -> None:
        self.include = package / "include"
        self.by_name: defaultdict[str, list[Definition]] = defaultdict(list)
        for path in sorted(x for folder in _FOLDERS for x in (self.include / _KERNELS / folder).glob("*.h")):
            for found in definitions(path.read_text("utf-8", "replace"), str(path.relative_to(self.include))):
                self.by_name[found.name.lower()].append(found)

    def quotes(self, kernel: Kernel) -> list[Quote]:
        """The formula comes first. A view's kernel, and oneDNN's, share only the name of what is in the headers."""
        if kernel.backend not in ("CPU", "GPU", "GPUDNN", "KPS") or kernel.layout == "STRIDED":
            return []
        body = next((x for x in self.functions(kernel) if x.has_body and not x.is_cuda), None)
        on_cpu = [self.own_functor(kernel, body), body] if body else self.functors(kernel, cuda=False)
        found = {"CPU": on_cpu, "CUDA": self.functors(kernel, cuda=True)}
        device, other = ("CPU", "CUDA") if kernel.backend == "CPU" else ("CUDA", "CPU")
        quotes = [x.quote("runs", device, self.caveat(x, device)) for x in found[device] if x]
        note = say("The CUDA kernel often includes this header too.") if body and other == "CPU" else None
        quotes += [x.quote("other-device", other, note) for x in found[other] if x and x not in found[device]]
        return quotes + [Quote(x.name, x.file, x.line, role="refers") for x in self.references(body, on_cpu)]

    def declaration(self, kernel: Kernel) -> Iterator[Quote]:
        """Of a gradient kernel that has fewer outputs than its forward kernel has tensor inputs."""
        forward = Kernel(kernel.name.removesuffix("_grad"), "forward", layout=kernel.layout)
        grad, plain = (next(iter(self.functions(x)), None) for x in (kernel, forward))
        if grad and plain and grad is not plain:
            signature, inputs = (x.text.partition("{")[0] for x in (grad, plain))
            if signature.count("Tensor*") < len(re.findall(r"Tensor\*?>*&", inputs)):
                yield Quote(grad.name, grad.file, grad.line, signature.rstrip(), "declaration")

    def functions(self, kernel: Kernel) -> list[Definition]:
        """`kldiv_loss_grad` is `KLDivLossGradKernel`, and `max_grad` `ReduceMaxGradKernel`. Each header that has it."""
        return [
            x
            for x in self.by_name[f"{_stem(kernel)}kernel"] or self.by_name[f"reduce{_stem(kernel)}kernel"]
            if ("/sparse/" in x.file) == kernel.is_sparse and not re.search("/(funcs/|legacy_)", x.file)
        ]

    def functors(self, kernel: Kernel, *, cuda: bool) -> list[Definition | None]:
        if kernel.is_sparse:
            return []
        if listed := _FUNCTORS.get(kernel.name):
            return [for_dtype(self.by_name[name.lower()], kernel.dtype) for name in listed[cuda].split()]
        name = f"{_stem(kernel)}functor"
        variants = [x for x in self.by_name["cuda" * cuda + name] if _FUNCTOR_HEADERS.search(x.file)]
        shared = [x for x in self.by_name[name] if cuda and x.file.endswith("/elementwise_functor.h")]
        return [for_dtype(variants or shared, kernel.dtype)]

    def own_functor(self, kernel: Kernel, body: Definition) -> Definition | None:
        """The one that the body names and that is named after the kernel, such as `KLDivLossBackward`."""
        name = re.compile(rf"{_stem(kernel).removesuffix('grad')}(grad)?((op)?functor|forward|backward)")
        variants = [x for x in self.named_in(body) if x.is_struct and name.fullmatch(x.name.lower())]
        found = for_dtype(variants, kernel.dtype) if len({x.name for x in variants}) == 1 else None
        return found if found and "{" in found.text.partition("operator()")[2] else None  # or it is in a .cc

    def references(self, body: Definition | None, quoted: list[Definition | None]) -> list[Definition]:
        """The helpers that the body names. Whether this call reaches them is not known."""
        taken = {x.name for x in quoted if x}
        helpers = {x.name: x for x in reversed(list(self.named_in(body)))} if body else {}
        kept = [x for name, x in helpers.items() if name not in taken and not is_utility(name)]
        return kept[::-1][:_MOST_REFERENCES]

    def named_in(self, body: Definition) -> Iterator[Definition]:
        """What the body uses of its own header, and of the helpers' headers that this one includes."""
        header = (self.include / body.file).read_text("utf-8", "replace")
        visible = {body.file, *re.findall(rf'#include "({_KERNELS}/(?:funcs|impl)/\S+)"', header)}
        code = re.sub(r'//.*|"[^"\n]*"', "", body.text)
        for name in dict.fromkeys(re.findall(r"(?<![.>\w])([A-Z]\w+)[<(]", code)):
            yield from (
                x
                for x in self.by_name[name.lower()]
                if x.name == name != body.name and x.has_body and not x.is_cuda and x.file in visible
            )

    def caveat(self, functor: Definition, device: str) -> str | None:
        """Some kernels choose between two functors by their arguments, which the log doesn't show."""
        stem = functor.name.removesuffix("Functor")
        swapped = re.sub("^(Elementwise)?", r"\1Inverse", functor.name)
        if device == "CPU" and self.by_name[swapped.lower()]:
            return say("If y has more axes than x, the CPU swaps them and runs {name}.", name=swapped)
        if self.by_name[(negative := f"{stem}NegativeAlphaFunctor").lower()]:
            return say("Unless alpha is positive, the kernel runs {name} instead.", name=negative)
        return None


@cache
def headers(package: Path, commit: str) -> Headers:
    """They are read again when another commit is installed."""
    return Headers(package)


@cache
def derivatives(package: Path, commit: str) -> dict[str, list[Quote]]:
    """The formula of each backward node. torch calls the second entry for `sum` `SumBackward1`."""
    path = package.parent / "torchgen/packaged/autograd/derivatives.yaml"
    quotes, counts = {}, Counter[str]()
    for entry in _ENTRY.finditer(path.read_text("utf-8") if path.exists() else ""):
        node = f"{entry[2].title().replace('_', '')}Backward".replace("ForwardBackward", "Backward")
        quote = Quote(entry[1], "tools/autograd/derivatives.yaml", line_of(entry), _backward_only(entry))
        quotes[f"{node}{counts[node]}"] = [quote]
        counts[node] += 1
    return quotes


def _backward_only(entry: re.Match[str]) -> str:
    """The formulas named after outputs are for forward mode, and some are for nested tensors. Neither ran."""
    kept = {*re.findall(r"(\w+)(?:=[^,]*)?(?:,|$)", entry[3]), "output_differentiability"}
    text = re.sub(r"^    (?!Default)\w+:\n(?:      .*\n)*", "", entry[0], flags=re.MULTILINE)
    head, default, formulas = text.rpartition("Default:\n")
    formulas = _FORMULA.sub(lambda found: found[0] * (found[2].partition(",")[0] in kept), formulas)
    return (head + default + formulas).rstrip()


def _stem(kernel: Kernel) -> str:
    return kernel.registered_as.replace("_", "")
