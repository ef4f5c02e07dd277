"""The name of one result of a call."""

from __future__ import annotations

import re
from typing import Literal

Kind = Literal["out", "after", "grad", "grad2"]
_OF_AN_INPUT: dict[str, Kind] = {"after": "after", "grad": "grad", "grad2": "grad2"}


class Key(str):
    """`out`, `out[1]`, `after:running_var`, `grad:x[0]` or `grad2:x`. It is equal to the text that users type."""

    __slots__ = ()

    @classmethod
    def of(cls, kind: Kind, name: str) -> Key:
        """The result of this kind that belongs to an input."""
        return cls(f"{kind}:{name}")

    @property
    def kind(self) -> Kind:
        return _OF_AN_INPUT.get(self.partition(":")[0], "out")

    @property
    def input(self) -> str:
        """The input that this result belongs to; empty for an output."""
        return "" if self.is_output else self.partition(":")[2]

    @property
    def is_output(self) -> bool:
        return self.kind == "out"

    @property
    def is_gradient(self) -> bool:
        return self.kind in ("grad", "grad2")

    @property
    def whole(self) -> Key:
        """The list that this is an item of, or else itself: `grad:x` for `grad:x[1]`."""
        return Key(self.partition("[")[0])

    @property
    def upstream_name(self) -> str:
        """What an output's upstream gradient is called as an input: `upstream[1]` for `out[1]`."""
        return "upstream" + self.removeprefix("out")

    @property
    def subscripts(self) -> list[int | str]:
        return [int(text) if text.isdecimal() else text for text in re.findall(r"\[(.*?)\]", self)]

    def item(self, subscript: object) -> Key:
        return Key(f"{self}[{subscript}]")


OUT = Key("out")
