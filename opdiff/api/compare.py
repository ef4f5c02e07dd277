"""Compare two arrays, with no framework and no verdict."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from opdiff.judge import compare as measuring
from opdiff.show.html import as_html
from opdiff.show.tables import comparison_blocks
from opdiff.show.text import as_text


class Comparison(measuring.Comparison):
    """The mismatches, the bit-identical share, the largest errors, the classes and the worst elements."""

    def __repr__(self) -> str:
        return as_text(comparison_blocks(self))

    def _repr_html_(self) -> str:
        return as_html(comparison_blocks(self))

    @classmethod
    def _of(cls, measured: measuring.Comparison) -> Comparison:
        return cls(**{field.name: getattr(measured, field.name) for field in fields(measured)})


def compare(a: Any, b: Any, *, rtol: float = 0.0, atol: float = 0.0, worst: int = 10) -> Comparison:
    """Compare two numpy, Paddle or torch arrays of one shape. `b` is the reference.

    An element is a mismatch if |a - b| > atol + rtol * |b|. `worst` is how many of them are kept.
    """
    return Comparison._of(measuring.compare(a, b, rtol=rtol, atol=atol, worst=worst))
