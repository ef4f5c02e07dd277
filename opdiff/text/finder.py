"""Findings as a list that unfolds and can be searched."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opdiff.text.colours import AGREES, INK, REFERENCE, SUBJECT
from opdiff.text.html import templates
from opdiff.text.phrases import say

RIGHT = {"reference": REFERENCE, "subject": SUBJECT, "both": AGREES, "neither": INK, "undecided": "#B6BDC4"}
"""The colour for who is right."""
NO_SIDE = {"both": say("both are right"), "neither": say("neither is right"), "undecided": say("undecided")}


class Item(NamedTuple):
    api: str
    places: str
    who: str
    """Who is right, in words."""
    right: str
    tags: Sequence[tuple[str, bool]]
    """Each label, and whether it applies."""
    terms: Sequence[str]
    """What a search finds it by. It holds only what is true of this finding."""
    html: str
    gist: str = ""


def finder(sections: Mapping[str, Sequence[Item]], *, unfolded: bool = False) -> str:
    page = templates().get_template("finder.html")
    return page.render(sections=sections, unfolded=unfolded, colours=RIGHT)
