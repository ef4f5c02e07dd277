"""Many pairs of arrays at a glance, such as all gradients of a model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import CLASSES, Measurements, blocks, coarser, rounding_limit
from opdiff.comparison.tables import kind_of
from opdiff.text.blocks import Block, Table, Text
from opdiff.text.phrases import say

Row = Measurements | str
"""The measurements, or what each side has in place of two arrays of one shape."""

MOST = 40
_TERMS = 256  # the call is unknown, so each element counts as a sum of this many
_NOT_FINITE = slice(CLASSES.index("+inf"), None)


class Gap(NamedTuple):
    name: str
    row: Row
    size: float
    """The largest difference, over the largest value. It is inf if the pair differs by more than numbers."""
    grade: int
    """0 without a mismatch; 1 if no tolerance was given and only last digits differ; otherwise 2."""


def gaps(rows: Mapping[str, Row]) -> list[Gap]:
    return [
        Gap(name, row, np.inf, 2) if isinstance(row, str) else _gap(name, row) for name, row in rows.items()
    ]


def _gap(name: str, c: Measurements) -> Gap:
    if c.crossings[_NOT_FINITE].any() or c.crossings[:, _NOT_FINITE].any():
        return Gap(name, c, np.inf, 2)
    sizes = (np.abs(dtypes.widen(x) * 1.0) for _, *pair in blocks(c.a, c.b) for x in pair)
    size = c.max_absolute and c.max_absolute / max(x.max(initial=0, where=np.isfinite(x)) for x in sizes)
    eps = dtypes.eps(coarser(c.a, c.b))
    limit = min(rounding_limit(eps, _TERMS) * eps, max(2 * eps, 2**-8))  # 4 eps of bfloat16 would be 3%
    is_slight = not (c.rtol or c.atol) and 0 < size <= limit
    return Gap(name, c, size, 0 if not c.mismatches else 1 if is_slight else 2)


def worst(found: list[Gap]) -> list[Gap]:
    """As many as there is room for, in their own order. The first to differ is among them."""
    first = next((gap.name for gap in found if gap.grade == 2), None)
    ranked = sorted(found, key=lambda gap: (gap.name != first, -gap.grade, -gap.size))
    kept = {gap.name for gap in ranked[:MOST]}
    return [gap for gap in found if gap.name in kept]


def message(found: list[Gap]) -> str:
    differing = [gap.name for gap in found if gap.grade == 2]
    counts = {"count": len(differing), "size": len(found), "slight": sum(gap.grade == 1 for gap in found)}
    text = say("{count} of {size} arrays differ.", **counts)
    if counts["slight"]:
        text = say(
            "{count} of {size} arrays differ beyond their last digits, and {slight} only in those.", **counts
        )
    return say("{text} The first to differ is {name}.", text=text, name=differing[0]) if differing else text


def overview_blocks(rows: Mapping[str, Row]) -> list[Block]:
    found = gaps(rows)
    unequal = [gap for gap in found if gap.grade]
    header = "", say("type"), say("mismatches"), say("max abs"), say("max abs / largest value")
    table = Table(header, list(map(_cells, worst(unequal))), words=(0, 1))
    rest = Text(say("The worst {shown} of {count}.", shown=MOST, count=f"{len(unequal):,}"), quiet=True)
    return [Text(message(found)), *[table] * bool(unequal), *[rest] * (len(unequal) > MOST)]


def _cells(gap: Gap) -> tuple[str, ...]:
    if isinstance(c := gap.row, str):
        return gap.name, c, "", "", ""
    size = f"{gap.size:.2g}" if np.isfinite(gap.size) else "inf / NaN"
    return gap.name, kind_of(c.a), f"{c.mismatches:,}", f"{c.max_absolute:.3g}", size
