"""Put blocks into another language. A phrase that has no translation stays in English."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from opdiff.errors import OpdiffError
from opdiff.text.blocks import Block
from opdiff.text.phrases import Phrase

LANGUAGES = ("en", "zh")
_TERMS = (
    "convention",
    "reason",
    "phase",
    "verdict",
    "message",
)  # fields whose plain text may have a translation


@cache
def catalogue(lang: str) -> Mapping[str, str]:
    """The translation of each template of `say`, from each feature's `zh.yaml`. It keeps the {fields}."""
    files = sorted(Path(__file__).parents[1].glob(f"*/{lang}*.yaml"))
    return {k: v for file in files for k, v in YAML(typ="base").load(file.read_bytes()).items()}


def translated(blocks: Iterable[Block], lang: str) -> list[Block]:
    if lang not in LANGUAGES:
        raise OpdiffError(f"lang must be {' or '.join(LANGUAGES)}, not {lang!r}")
    return list(blocks) if lang == "en" else _translated(list(blocks), catalogue(lang))


def _translated(value: Any, templates: Mapping[str, str]) -> Any:
    if isinstance(value, Phrase) and value.template in templates:
        parts = {
            name: templates.get(part, part) if _is_term(name, part) else _translated(part, templates)
            for name, part in value.values.items()
        }
        text = Phrase(templates[value.template].format_map(parts))
        text.template, text.values = value.template, parts
        return text
    if isinstance(value, list | tuple):
        return [_translated(item, templates) for item in value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: _translated(x, templates) for name, x in vars(value).items()})
    return value


def _is_term(name: str, value: str) -> bool:
    return name in _TERMS and not isinstance(value, Phrase)
