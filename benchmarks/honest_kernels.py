"""Results of kernels that round more than once and are still right, for `recorded.py`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from opdiff import Case, dtypes
from opdiff.dtypes import Array

Kernel = tuple[str, Case, Array]
"""Its kind, the call with its inputs, and the output."""


def simulated(dtype: str, rng: np.random.Generator) -> Iterator[Kernel]:
    def narrow(x: Array) -> Array:
        return dtypes.cast(x, dtype)

    def rounded(x: Array) -> Array:
        return dtypes.widen(narrow(x))

    for mean in (0, 1):  # terms that cancel, and terms that add up
        x, y = (rounded(rng.normal(mean, 1, shape)) for shape in ((64, 1024), (1024, 64)))
        for splits in (2, 8, 16):
            parts = [a @ b for a, b in zip(np.split(x, splits, 1), np.split(y, splits), strict=True)]
            yield (
                "split-K",
                Case.of("paddle.matmul", narrow(x), narrow(y)),
                _add_in_turn(narrow(np.array(parts))),
            )
        for terms in (4, 16, 32):
            values, index = narrow(rng.normal(mean, 1, (terms, 64, 64))), np.tile(np.arange(64), terms)
            case = Case.of("paddle.index_add", narrow(np.zeros((64, 64))), index, 0, values.reshape(-1, 64))
            yield "atomics", case, _add_in_turn(rng.permuted(values, axis=0))
    for length, scale in ((64, 1), (256, 1), (256, 3)):
        q, k, v = (rounded(rng.normal(0, size, (2, length, 32))) for size in (scale, 1, 1))
        logits = q @ k.swapaxes(1, 2) / 32**0.5
        weights = np.exp(logits - logits.max(-1, keepdims=True))
        out = rounded(weights) @ v / weights.sum(-1, keepdims=True)
        *inputs, out = (narrow(x.swapaxes(0, 1)[None].copy()) for x in (q, k, v, out))
        yield "flash attention", Case.of("paddle.nn.functional.scaled_dot_product_attention", *inputs), out


def measured(folder: Path) -> Iterator[Kernel]:
    """What real tensor cores gave for a·b + c, as a dot product with one more term.

    The files are those of github.com/north-numerical-computing/MATLAB-tensor-core.
    """
    for path in sorted(
        path for kind in ("fp16", "bf16", "tf32") for path in folder.glob(f"*/{kind}/d_*.txt")
    ):
        dtype = "float16" if path.stem.endswith("fp16") else "float32"
        a, b, c = (_read(next(path.parent.glob(f"{name}_*.txt"))) for name in "abc")
        x, y = np.hstack([a, c]).astype(dtype), np.hstack([b, np.ones_like(c)]).astype(dtype)
        yield "real tensor cores", Case.of("paddle.dot", x, y), _read(path)[:, 0].astype(dtype)
        if path.parent.name == "bf16":  # c has more digits than bfloat16, so it goes in as three terms
            terms = []
            for _ in range(3):
                terms.append(dtypes.cast(c, "bfloat16").astype("float32"))
                c = c - terms[-1]
            x, y = np.hstack([a, *terms]), np.hstack([b, np.ones((len(b), 3))])
            x, y, out = (dtypes.cast(z, "bfloat16") for z in (x, y, _read(path)[:, 0]))
            yield "real tensor cores", Case.of("paddle.dot", x, y), out


def tf32(rng: np.random.Generator) -> Iterator[tuple[Case, Array]]:
    for carry in (0, 1 << 12):  # truncated, and rounded to the nearest
        for rows, terms in ((2, 8), (64, 16), (64, 1024)):
            x, y, bias = (
                rng.normal(size=shape).astype("float32") for shape in ((rows, terms), (terms, rows), rows)
            )
            a, b = (((z.view("int32") + carry) & -(1 << 13)).view("float32") for z in (x, y))
            yield Case.of("paddle.matmul", x, y), a @ b
            if rows > 2:
                yield Case.of("paddle.nn.functional.linear", x, y, bias), a @ b + bias


def _add_in_turn(terms: Array) -> Array:
    """Each partial sum is rounded to the terms' dtype."""
    return np.add.accumulate(terms)[-1]


def _read(path: Path) -> Array:
    """The bits of float32 numbers, in hexadecimal or binary."""
    rows = [line.split() for line in path.read_text().splitlines()]
    return np.array([[int(x, 2 if len(x) == 32 else 16) for x in row] for row in rows], "uint32").view(
        "float32"
    )
