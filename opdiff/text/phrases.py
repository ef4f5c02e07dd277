"""Sentences that remember how they were put together, and their translation. One without any stays in English."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial, reduce
from itertools import groupby
from pathlib import Path
from typing import Any

from opdiff.errors import OpdiffError
from opdiff.nests import mapped
from opdiff.text.blocks import Block

LANGUAGES = ("en", "zh")
# Fields whose plain text may have a translation.
_TERMS = "convention", "reason", "phase", "verdict", "message", "variation"
_CODE_FIELDS = {"api", "apis", "call", "formula", "kernel", "kernels", "option", "part", "symbol"}


class Phrase(str):
    """An English sentence, with the template and the values that it was made from."""

    template: str
    values: dict[str, str]
    english: str
    """Only a translation has it."""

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
        return text
    return phrase(
        text.template, {k: new if x == old else renamed(x, old, new) for k, x in text.values.items()}
    )


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """The same blocks or findings, with a change to each string in them."""
    return mapped(value, "", lambda leaf: isinstance(leaf, str), lambda _, text: change(text))


def reworded(value: Any, words: Mapping[str, str]) -> Any:
    """The same blocks, with other words for these. Phrases stay translatable."""
    pattern = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))

    def change(text: str) -> str:
        if isinstance(text, Phrase) and text not in words and _is_whole(text):
            return phrase(text.template, {key: change(x) for key, x in text.values.items()})
        return words.get(text) or re.sub(rf"(?<!\w)({pattern})(?!\w)", lambda found: words[found[0]], text)

    return each_text(value, change) if words else value


def _is_whole(text: Phrase) -> bool:
    """A loaded file can hold any template, and only plain fields are safe to fill in."""
    return not re.search(
        "[{}]", re.sub(r"\{(\w+)\}", lambda x: "" if x[1] in text.values else x[0], text.template)
    )


def joined(items: Sequence[str]) -> str:
    return reduce(lambda first, second: say("{first}, {second}", first=first, second=second), items or [""])


@cache
def catalogue(lang: str) -> Mapping[str, str]:
    """The translation of each template of `say`, from each feature's `zh.yaml`. It keeps the {fields}."""
    from ruamel.yaml import YAML  # workers make phrases too, and have numpy alone

    files = sorted(Path(__file__).parents[1].glob(f"*/{lang}*.yaml"))
    return {k: v for file in files for k, v in YAML(typ="base").load(file.read_bytes()).items()}


def translated(blocks: Iterable[Block], lang: str) -> list[Block]:
    if lang not in LANGUAGES:
        raise OpdiffError(f"lang must be {' or '.join(LANGUAGES)}, not {lang!r}")
    return list(blocks) if lang == "en" else each_text(list(blocks), partial(_translated, catalogue(lang)))


def _translated(templates: Mapping[str, str], text: str, field: str = "") -> str:
    if not isinstance(text, Phrase):
        return templates.get(text, text) if field in _TERMS else text
    if text.template not in templates:
        return text
    parts = {name: _translated(templates, part, name) for name, part in text.values.items()}
    translation = phrase(templates[text.template], parts)
    translation.english = text
    return translation


def code_runs(text: str) -> list[tuple[bool, str]]:
    """A sentence in runs, each with whether it fills a field that holds code."""
    pieces = list(_pieces(text))
    if "".join(piece for _, piece in pieces) != text:
        return [(False, text)]
    return [(is_code, "".join(x for _, x in run)) for is_code, run in groupby(pieces, lambda piece: piece[0])]


def _pieces(text: str, field: str = "") -> Iterator[tuple[bool, str]]:
    if not isinstance(text, Phrase):
        names = re.split("(, )", text) if field in ("apis", "kernels") else [text]
        yield from ((field in _CODE_FIELDS and name not in ("", ", "), name) for name in names)
        return
    for n, part in enumerate(re.split(r"\{(\w+)\}", text.template)):
        yield from _pieces(text.values.get(part, ""), part) if n % 2 else [(False, part)]
