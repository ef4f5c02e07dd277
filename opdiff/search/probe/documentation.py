"""What an operator's docstring says about its parameters: their types, their dtypes and their modes."""

from __future__ import annotations

import re

from opdiff import dtypes
from opdiff.cases.case import Case
from opdiff.checks.settings import Settings
from opdiff.ops.binding import bind
from opdiff.sides import pool

_SECTION = re.compile(r"^(?:Args|Parameters|Keyword Arg\w*):\s*\n(.*?)(?=^\S|\Z)", re.MULTILINE | re.DOTALL)
_FAMILIES = {
    "complex": dtypes.COMPLEX,
    "integer": dtypes.INTEGERS,
    "int": ("int32", "int64"),
    "uint16": ("bfloat16",),
}


class Documentation:
    """It knows only what the text says outright. An empty one knows nothing."""

    def __init__(self, text: str = "") -> None:
        self._entries: dict[str, tuple[str, str]] = {}
        for section in _SECTION.findall(text):
            indent = re.match(r"\n* *", section)[0].strip("\n")  # type: ignore[index]
            entry = rf"^{indent}(\w+) *(\(.*?\))? *:(.*?)(?=^{indent}\S|\Z)"
            for name, types, words in re.findall(entry, section, re.MULTILINE | re.DOTALL):
                self._entries[name] = types, words

    @classmethod
    def of(cls, case: Case, settings: Settings) -> Documentation:
        """The subject's, if the line is written for its framework."""
        is_native = case.api.startswith(f"{settings.subject.framework}.") and not case.callables
        return cls(pool.documentation(settings.subject, case.api) if is_native else "")

    def types(self, parameter: str) -> set[str]:
        """Such as `int`, `list` and `tensor`."""
        return set(re.findall(r"[a-z]+", self._entries.get(parameter, ("", ""))[0].lower()))

    def modes(self, parameter: str) -> list[str]:
        """The quoted words in the description of a parameter that takes a string."""
        if not self.types(parameter) & {"str", "string"}:
            return []
        return list(dict.fromkeys(re.findall(r"""['"`]([A-Za-z][\w-]*)['"`]""", self._entries[parameter][1])))

    def dtypes(self, parameter: str) -> list[str]:
        """Empty unless the description has a list of them."""
        words = re.findall(r"[a-z]+\d*", self._entries.get(parameter, ("", ""))[1].lower())
        named = [name for name in dtypes.NAMES if name in words]
        if len(named) < 2:
            return []
        return list(dict.fromkeys([*named, *(name for word in words for name in _FAMILIES.get(word, ()))]))

    def undocumented(self, case: Case) -> tuple[str, str] | None:
        """A parameter whose tensor has a dtype that is not in its list, and that dtype; or `Tensor`."""
        for tensor in bind(case).inputs.values():
            if (types := self.types(tensor.parameter) - {"optional"}) and types <= {"int", "float"}:
                return tensor.parameter, "Tensor"
            if (listed := self.dtypes(tensor.parameter)) and tensor.spec.dtype not in listed:
                return tensor.parameter, tensor.spec.dtype
        return None
