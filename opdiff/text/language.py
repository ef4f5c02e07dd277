"""Put blocks into another language. A phrase that has no translation stays in English."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path

from ruamel.yaml import YAML

from opdiff.errors import OpdiffError
from opdiff.text.blocks import Block
from opdiff.text.phrases import Phrase, each_text, phrase

LANGUAGES = ("en", "zh")
# Fields whose plain text may have a translation.
_TERMS = "convention", "reason", "phase", "verdict", "message", "variation"


@cache
def catalogue(lang: str) -> Mapping[str, str]:
    """The translation of each template of `say`, from each feature's `zh.yaml`. It keeps the {fields}."""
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
