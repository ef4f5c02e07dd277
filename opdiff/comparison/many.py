"""A summary of many pairs of arrays, such as all gradients of a model."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from opdiff import dtypes
from opdiff.comparison.measure import CLASSES, Measurements, absolute_values, blocks, coarser, rounding_limit
from opdiff.comparison.tables import kind_of
from opdiff.text.blocks import Block, Table, Text
from opdiff.text.phrases import say

Row = Measurements | str
"""The measurements, or what each side has in place of two arrays of one shape."""

AGREES, LAST_DIGITS, DIFFERS = range(3)
"""The grades of a pair. `LAST_DIGITS` is only used if no tolerance was given."""
MOST = 40
_TERMS = 256  # the call is unknown, so each element counts as a sum of this many
_NOT_FINITE = slice(CLASSES.index("+inf"), None)


class PairError(NamedTuple):
    name: str
    row: Row
    size: float
    """The largest difference divided by the largest value; inf if shapes or non-finite values differ."""
    grade: int


def pair_error(name: str, c: Row) -> PairError:
    if isinstance(c, str) or c.crossings[_NOT_FINITE].any() or c.crossings[:, _NOT_FINITE].any():
        return PairError(name, c, np.inf, DIFFERS)
    sizes = (absolute_values(x) for _, *pair in blocks(c.a, c.b) for x in pair)
    size = c.max_absolute and c.max_absolute / max(x.max(initial=0, where=np.isfinite(x)) for x in sizes)
    eps = dtypes.eps(coarser(c.a, c.b))
    limit = min(rounding_limit(eps, _TERMS) * eps, max(2 * eps, 2**-8))  # 4 eps of bfloat16 would be 3%
    is_rounding = not (c.rtol or c.atol) and 0 < size <= limit
    return PairError(name, c, size, AGREES if not c.mismatches else LAST_DIGITS if is_rounding else DIFFERS)


def worst(found: list[PairError]) -> list[PairError]:
    """The worst pairs and the first that differs, in their original order."""
    first = next((error.name for error in found if error.grade == DIFFERS), None)
    ranked = sorted(found, key=lambda error: (error.name != first, -error.grade, -error.size))
    kept = {error.name for error in ranked[:MOST]}
    return [error for error in found if error.name in kept]


def message(found: list[PairError]) -> str:
    differing = [error.name for error in found if error.grade == DIFFERS]
    slight = sum(error.grade == LAST_DIGITS for error in found)
    facts = {"count": len(differing), "size": len(found), "slight": slight}
    text = say("{count} of {size} arrays differ.", **facts)
    if slight:
        text = say(
            "{count} of {size} arrays differ beyond their last digits, and {slight} only in those.", **facts
        )
    return say("{text} The first to differ is {name}.", text=text, name=differing[0]) if differing else text


def overview_blocks(rows: Mapping[str, Row]) -> list[Block]:
    found = [pair_error(*item) for item in rows.items()]
    unequal = [error for error in found if error.grade]
    header = "", say("type"), say("mismatches"), say("max abs"), say("max abs / largest value")
    table = Table(header, list(map(_cells, worst(unequal))), words=(0, 1))
    rest = Text(say("The worst {shown} of {count}.", shown=MOST, count=f"{len(unequal):,}"), quiet=True)
    return [Text(message(found)), *[table] * bool(unequal), *[rest] * (len(unequal) > MOST)]


def _cells(error: PairError) -> tuple[str, ...]:
    if isinstance(c := error.row, str):
        return error.name, c, "", "", ""
    size = f"{error.size:.2g}" if np.isfinite(error.size) else "inf / NaN"
    return error.name, kind_of(c.a), f"{c.mismatches:,}", f"{c.max_absolute:.3g}", size
