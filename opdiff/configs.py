"""Find the project's `configs/` folder, and read its YAML files."""

import contextlib
import difflib
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SafeConstructor, ScalarNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from opdiff.errors import OpdiffError

FORMAT = 1
SIDES_FILES = ("sides.yaml", "sides.yml")

_LARGEST = 1 << 22
_TAG = "tag:yaml.org,2002:"
_WORDS = {_TAG + kind for kind in ("str", "timestamp", "value", "merge")}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class _Constructor(SafeConstructor):
    """YAML 1.2, and the words that Python's users type: `None`, `yes`, `nan`. Keys and dates are text."""

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node in self.constructed_objects:  # a few nested ones expand to gigabytes
            raise ValueError("aliases (*name) are not supported; write the value out")
        for key, _ in node.value if isinstance(node, MappingNode) else ():
            if not isinstance(key, ScalarNode):
                raise ValueError("a key must be a plain name")
            key.tag, key.style = _TAG + "str", '"'
        if isinstance(node, ScalarNode) and node.tag in _WORDS and not (node.style or node.ctag.handle):
            self.constructed_objects[node] = _meaning(node.value)
        return super().construct_object(node, deep)


def _meaning(word: str) -> Any:
    with contextlib.suppress(ValueError):
        return float(word)
    return None if word == "None" else _SWITCHES.get(word.lower(), word)


def project_root(start: Path | None = None) -> Path:
    """The nearest folder at or above `start` with `configs/` beside `notebooks/` or with named sides."""
    start = (start or Path.cwd()).absolute()
    for folder in (start, *start.parents):
        configs = folder / "configs"
        signs = [folder / "notebooks", *(configs / name for name in SIDES_FILES)]
        if configs.is_dir() and any(sign.exists() for sign in signs):
            return folder
    return start


def read_config(path: Path) -> dict[str, Any]:
    """The file's keys and values, without `format`, which is checked here."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        if path.stat().st_size > _LARGEST:
            raise OpdiffError(f"{path} is too large to be a config")
        data = path.read_bytes()
        text = re.sub("[\u00a0\u3000]", " ", data.decode(json.detect_encoding(data)))  # as web pages have
        documents = [x for x in yaml.load_all(text) if x is not None]
    except OSError as error:
        raise OpdiffError(f"{path}: {error.strerror}") from None
    except MarkedYAMLError as error:
        raise OpdiffError(f"{path}, line {error.problem_mark.line + 1}: {error.problem}") from None
    except (YAMLError, UnicodeError):
        raise OpdiffError(f"{path} is not UTF-8 or UTF-16 text; save it as UTF-8") from None
    except (RecursionError, ValueError, KeyError, TypeError) as error:
        raise OpdiffError(f"{path} can't be read as YAML: {error}") from None
    if len(documents) > 1:
        count = len(documents)
        raise OpdiffError(f"{path} holds {count} documents, separated by ---; give each its own file")
    config = as_mapping(documents[0] if documents else None, str(path))
    if (version := config.pop("format", FORMAT)) not in (FORMAT, str(FORMAT)):
        raise OpdiffError(f"{path} has format {version!r}, and this opdiff reads format {FORMAT}")
    return config


def as_mapping(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise OpdiffError(f"{place} must hold lines of `key: value`, with a space after the colon")
    return value or {}


def check_names(given: Iterable[str], known: Collection[str], place: str, kind: str = "key") -> None:
    for name in given:
        if name not in known:
            raise OpdiffError(f"{place}: there is no {kind} {name!r}; {hint(name, known)}")


def hint(name: str, known: Collection[str]) -> str:
    lowered = {other.lower(): other for other in known}
    if close := difflib.get_close_matches(str(name).lower(), lowered, 1):
        return f"did you mean {lowered[close[0]]}?"
    return f"the choices are {', '.join(known)}" if known else "there are none"
