"""Sentences that remember how they were put together, so that they can be translated later."""

from __future__ import annotations

from typing import Any


class Phrase(str):
    """An English sentence, with the template and the values that it was made from."""

    template: str
    values: dict[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        return phrase, (self.template, self.values)


def phrase(template: str, values: dict[str, str]) -> Phrase:
    text = Phrase(template.format_map(values))
    text.template, text.values = template, values
    return text


def say(template: str, /, **values: object) -> Phrase:
    """Fill in a literal template. Values that are phrases themselves stay translatable."""
    return phrase(template, {k: v if isinstance(v, str) else str(v) for k, v in values.items()})


def renamed(text: str, old: str, new: str) -> str:
    """The same sentence, with another name wherever this one was filled in."""
    if not isinstance(text, Phrase):
        return new if text == old else text
    return phrase(text.template, {key: renamed(value, old, new) for key, value in text.values.items()})
