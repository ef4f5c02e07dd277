"""Check recorded calls in this year's spellings: `python benchmarks/respell.py CALLS`.

Paddle runs each call, and says itself what else is valid: the `_C_ops` calls that it makes, their `*_grad`
kernels, and the call with torch's keywords, with two arguments swapped, with `out=` or in `paddle.compat`.
opdiff's own lists play no part. It prints the lines that were not compared, and a table of the verdicts.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import inspect
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from table_coverage import outcome

from opdiff import OpdiffError
from opdiff.cases.arguments import DType, Place, TensorSpec, walk, write
from opdiff.cases.case import Case
from opdiff.checks.examine import examine
from opdiff.checks.plan import Plan
from opdiff.checks.settings import Settings
from opdiff.errors import NoTwin
from opdiff.ops.drawing import draw_inputs
from opdiff.sides import pool

Signatures = dict[str, tuple[list[str], list[str]]]


def kernel_signatures() -> Signatures:
    """The names of each kernel's parameters and results, from a header in Paddle's wheel."""
    home = Path(find_spec("paddle").origin).parent  # type: ignore[union-attr, arg-type]
    found = {}
    for block in (
        (home / "include/paddle/fluid/pir/dialect/operator/ir/pd_op.h").read_text().split("\nclass ")
    ):
        name = re.search(r'return "pd_op\.(\w+)"', block)
        if name and (build := re.search(r"void Build\(.*?&argument(.*)\);", block)):
            names = re.findall(r"[ &](\w+?)_?(?:=|,|$)", re.sub(r"=\{.*?\}", "=", build[1]))
            found[name[1]] = names, re.findall(r"pir::Value (\w+)\(\) \{ return result", block)
    return found


def torch_keywords(api: str) -> set[str]:
    """The words in the signatures of torch's namesakes."""
    import torch

    name, words = api.rpartition(".")[2], {"input"}
    for home in (torch, torch.Tensor, torch.linalg, torch.fft, torch.nn.functional):
        function = getattr(home, name, None)
        words |= set(re.findall(r"\w+", (inspect.getdoc(function) or "").partition("\n")[0]))
        with contextlib.suppress(TypeError, ValueError):
            words |= set(inspect.signature(function).parameters)  # type: ignore[arg-type]
    return words - {"out", "name"}


# In Paddle's worker


def line_of(api: str, args: Any, kwargs: dict[str, Any]) -> str:
    import paddle

    def leaf(value: Any, _: object) -> Any:
        if isinstance(value, paddle.Tensor):
            return TensorSpec(tuple(value.shape), leaf(value.dtype, ()).name)
        if isinstance(value, paddle.dtype):
            return DType(str(value).rpartition(".")[2])
        if isinstance(value, paddle.base.core.VarDesc.VarType):
            return leaf(paddle.empty([], value).dtype, ())
        if isinstance(value, type):
            return DType(np.dtype(value).name, "numpy")
        if "Place" in type(value).__name__:
            return Place("gpu:0")
        return value.item() if isinstance(value, np.generic) else value

    return write(api, walk(args, leaf), {key: walk(value, leaf) for key, value in kwargs.items()})


def kernel_calls(run: Callable[[], Any], signatures: Signatures) -> Iterator[str]:
    from paddle import _C_ops

    made, originals = [], {name: f for name, f in vars(_C_ops).items() if inspect.isbuiltin(f)}

    def recording(name: str, *args: Any, **kwargs: Any) -> Any:
        line = line_of(f"paddle._C_ops.{name}", args, kwargs)
        made.append((line, name, args, result := originals[name](*args, **kwargs)))
        return result

    vars(_C_ops).update({name: functools.partial(recording, name) for name in originals})
    try:
        run()
    finally:
        vars(_C_ops).update(originals)
    for line, name, args, result in made[:8]:
        yield line
        with contextlib.suppress(Exception):
            parameters, results = signatures[name]
            outputs = dict(zip(results, result if len(results) > 1 and type(result) is tuple else [result]))  # noqa: B905
            known = {"axis": -1, "reduce_all": False} | dict(zip(parameters, args, strict=False)) | outputs
            known |= {f"{key}_grad": value for key, value in outputs.items()}
            backward = [known[key] for key in signatures[f"{name}_grad"][0]]
            if "float" in str(next(iter(outputs.values())).dtype):
                originals[f"{name}_grad"](*backward)
                yield line_of(f"paddle._C_ops.{name}_grad", backward, {})


def respelled(api: str, keywords: set[str], signatures: Signatures, /, *args: Any, **kwargs: Any) -> Any:
    import paddle

    def function(api: str) -> Any:
        return functools.reduce(getattr, api.split(".")[1:], paddle)

    def values(api: str, args: Any, kwargs: dict[str, Any]) -> str | None:
        def copy(value: Any) -> Any:
            return walk(value, lambda x, _: x.clone() if isinstance(x, paddle.Tensor) else x)

        with contextlib.suppress(Exception):
            result = function(api)(*copy(args), **{key: copy(value) for key, value in kwargs.items()})
            return str(walk(result, lambda x, _: x.tolist() if isinstance(x, paddle.Tensor) else x))
        return None

    def others() -> Iterator[tuple[str, Any, dict[str, Any]]]:
        yield api, (args[0], args[2], args[1], *args[3:]) if is_mixed else args, kwargs
        if isinstance(result := function(api)(*args, **kwargs), paddle.Tensor):
            out = paddle.zeros_like(result)
            with contextlib.suppress(Exception):
                function(api)(*args, **kwargs, out=out)
            if out.numpy().any():  # methods written in C++ ignore any keyword
                yield api, args, kwargs | {"out": out}
        with contextlib.suppress(TypeError, ValueError):
            named = dict(inspect.signature(function(api)).bind(*args, **kwargs).arguments)
            first = [named.pop(next(iter(named)))] if ".Tensor." in api else []
            own = set(inspect.signature(function(api)).parameters)
            for key, word in ((key, word) for key in list(named) for word in sorted(keywords - own)):
                renamed = {word if k == key else k: value for k, value in named.items()}
                if key in named and word not in named and values(api, first, renamed) == expected:
                    named = renamed
            if named.keys() - own:
                yield api, first, named

    lines = list(kernel_calls(lambda: function(api)(*args, **kwargs), signatures))
    expected = values(api, args, kwargs)
    is_mixed = len(args) > 2 and {type(args[1]), type(args[2])} == {int, paddle.Tensor}
    lines += [line_of(*call) for call in others() if values(*call) == expected]
    compat = api.replace(".Tensor", "").replace(".linalg", "").replace("paddle", "paddle.compat")
    if values(compat, args, kwargs):
        lines.append(line_of(compat, args, kwargs))
    text = "\n".join(line for line in lines if line != line_of(api, args, kwargs))
    return np.frombuffer(text.encode(), np.uint8)


def new_lines(calls: list[str], each: int) -> Iterator[str]:
    signatures = kernel_signatures()
    settings = Settings.of("paddle", "paddle")
    counts: Counter[object] = Counter()
    for call in calls:
        counts[api := call.partition("(")[0]] += 1
        if counts[api] > each or ".sparse." in api:
            continue
        with contextlib.suppress(OpdiffError, NoTwin):
            plan = Plan(Case.parse(call), settings)
            recorder = cloudpickle.dumps(functools.partial(respelled, api, torch_keywords(api), signatures))
            request = plan.calls_with(draw_inputs(plan.binding, 0))[0]
            request = replace(request, function=recorder, differentiate=(), receiver=None)
            (run,) = pool.run([(settings.subject, request)], 10)
            text = run.array("out")
            for line in [] if text is None else text.tobytes().decode().splitlines():
                counts[line] += 1
                counts[kind := (line.partition("(")[0], "written")] += counts[line] == 1
                if counts[line] == 1 and counts[kind] <= each:
                    yield line


def spelling(line: str) -> str:
    api = line.partition("(")[0]
    if "._C_ops." in api:
        return "`_C_ops.*_grad`" if api.endswith("_grad") else "`_C_ops`"
    if ".compat." in api:
        return "`paddle.compat`"
    return "`out=`" if "out=Tensor" in line else "torch's keywords and orders"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--each", type=int, default=3, help="calls to take, and lines to write, for each API")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip", type=Path, help="a file of lines to leave out, such as those already seen")
    options = parser.parse_args()

    calls = options.file.read_text().splitlines()
    random.Random(options.seed).shuffle(calls)
    seen = set(options.skip.read_text().splitlines() if options.skip else ())
    settings = replace(Settings.of(timeout=10, diagnose=False), confirm=False)
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for line in [line for line in new_lines(calls, options.each) if line not in seen]:
        kind = outcome(examine(line, settings))
        if kind not in ("match", "differs", "random"):
            print(f"{kind}: {line}", flush=True)
        counts[spelling(line)]["compared" if kind in ("match", "differs") else kind] += 1
    total = sum(counts.values(), Counter[str]())
    kinds = [kind for kind, _ in total.most_common()]
    print("", "Spelling", "Lines", *kinds, "Share compared", "", sep=" | ")
    for name, row in [*sorted(counts.items()), ("All", total)]:
        share = f"{row['compared'] / (row.total() or 1):.1%}"
        print("", name, row.total(), *(row[kind] for kind in kinds), share, "", sep=" | ")


if __name__ == "__main__":
    main()
