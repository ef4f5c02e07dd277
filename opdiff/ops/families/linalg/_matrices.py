"""Recipes for matrices, and batches of them, that keep the result from depending on rounding."""

from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.dtypes import Array
from opdiff.ops.inputs import Draw, anything

SQUARE = 'Tensor([4, 4],"float32")'
TALL = 'Tensor([4, 3],"float32")'
MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)


def adjoint(x: Array) -> Array:
    return x.conj().swapaxes(-1, -2)


def _is_square(draw: Draw) -> bool:
    return len(draw.shape) > 1 and draw.shape[-1] == draw.shape[-2]


def _orthonormal(draw: Draw, rows: int, columns: int) -> Array:
    shape = (*draw.shape[:-2], rows, columns)
    values = draw.rng.normal(size=shape)
    q = np.linalg.qr(values + 1j * draw.rng.normal(size=shape) if "complex" in draw.dtype else values)[0]
    return q * draw.rng.choice([-1, 1], (*shape[:-2], 1, columns))  # or every determinant has one sign


def _spectrum(draw: Draw, count: int) -> Array:
    """A row of values from 1/2 to 2 that stay apart, and whose product is near 1."""
    steps = np.arange(count) + draw.rng.uniform(0.25, 0.75, (*draw.shape[:-2], 1, count))
    return 2 ** (2 * steps / count - 1)


def well_conditioned(draw: Draw) -> Array:
    """A condition number below 4, and distinct singular values."""
    if len(draw.shape) < 2:
        return anything(draw)
    m, n = draw.shape[-2:]
    k = min(m, n)
    return _orthonormal(draw, m, k) * _spectrum(draw, k) @ adjoint(_orthonormal(draw, n, k))


ON_SQUARE: dict[str, Any] = {"x": well_conditioned, "example": SQUARE}
ON_TALL: dict[str, Any] = {"x": well_conditioned, "example": TALL}


def independent_columns(draw: Draw) -> Array:
    """For QR and LU, which work from the left: in a wide matrix, the leading square decides."""
    if len(draw.shape) < 2 or (rows := draw.shape[-2]) >= draw.shape[-1]:
        return well_conditioned(draw)
    square = well_conditioned(replace(draw, shape=(*draw.shape[:-1], rows)))
    return np.concatenate([square, anything(draw)[..., rows:] / np.sqrt(rows)], -1)


def _with_eigenvalues(draw: Draw, signs: list[int]) -> Array:
    if not _is_square(draw):
        return anything(draw)
    n = draw.shape[-1]
    vectors = _orthonormal(draw, n, n)
    x = vectors * (_spectrum(draw, n) * np.resize(signs, n)) @ adjoint(vectors)
    return (x + adjoint(x)) / 2  # to the last bit


def hermitian(draw: Draw) -> Array:
    """Well conditioned, with distinct eigenvalues of both signs."""
    return _with_eigenvalues(draw, [1, -1])


def positive_definite(draw: Draw) -> Array:
    return _with_eigenvalues(draw, [1])


def hermitian_if_said(draw: Draw) -> Array:
    return (hermitian if draw.args["hermitian"] else well_conditioned)(draw)


def strong_diagonal(draw: Draw) -> Array:
    """Both triangles are well conditioned, also with ones on the diagonal."""
    if not _is_square(draw):
        return anything(draw)
    n = draw.shape[-1]
    return np.where(np.eye(n, dtype=bool), draw.rng.uniform(1, 2, draw.shape), anything(draw) / n)


def cholesky_factor(draw: Draw) -> Array:
    return (np.triu if draw.args["upper"] else np.tril)(np.atleast_2d(strong_diagonal(draw)))


def row_swaps(draw: Draw, rows: int) -> Array:
    """LAPACK's pivots: row i is swapped with itself or a later one, counting from 1."""
    first = np.minimum(np.arange(draw.shape[-1] if draw.shape else 1), rows - 1)
    return draw.rng.integers(first, rows, draw.shape or (1,)) + 1
