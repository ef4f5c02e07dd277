"""Sides that `configs/sides.yaml` gives a name."""

from __future__ import annotations

from opdiff.sides.side import Side, parse_side


def resolve(side: str | Side) -> Side:
    return side if isinstance(side, Side) else parse_side(side)
