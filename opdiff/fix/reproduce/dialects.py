"""The templates for generated code, and each framework's settings in it.

A template gets users' text only through the filters `literal` and `comment`, so that it stays text.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jinja2

from opdiff.checks.finding import describe
from opdiff.sides import devices
from opdiff.sides.calls import Build
from opdiff.sides.side import HIDDEN, known
from opdiff.sides.spelling import literal
from opdiff.text.blocks import clipped, printable

_TORCH_FLAG = re.compile(r"backends(\.\w+)+", re.ASCII)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(f"{template}.py.jinja").render(values)


def macros(template: str) -> Any:
    return _TEMPLATES.get_template(f"{template}.jinja").module


def setup(build: Build) -> list[str]:
    """Statements that set the side's device and flags."""
    if build.device == "unknown":
        return []
    flags = known(build.flags)
    if build.framework == "torch":  # its flags are attributes, so their names become code
        flags = {name.removeprefix("torch."): value for name, value in flags.items()}
        flags = {name: value for name, value in flags.items() if _TORCH_FLAG.fullmatch(name)}
    text = macros(build.framework).setup(build.device.replace("gpu", "cuda"), bool(build.tf32), flags)
    return text.split("\n")[:-1]


def environment(builds: Sequence[Build]) -> dict[str, str]:
    """The variables for a file that runs these sides. One process can't turn TF32 off for only one of them."""
    on_devices = [build for build in builds if build.device not in ("cpu", "unknown")]
    variables = devices.tf32_variables(any(build.tf32 for build in on_devices)) if on_devices else {}
    return variables | {key: value for build in builds for key, value in known(build.env).items()}


def hidden_settings(builds: Sequence[Build]) -> list[str]:
    settings = (item for build in builds for item in (build.flags | build.env).items())
    return list(dict.fromkeys(name for name, value in settings if value == HIDDEN))


def comment(text: str) -> str:
    return f"# {clipped(printable(text), 400)}"


def code_list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def code_dict(items: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{literal(key)}: {code}" for key, code in items.items()) + "}"


def lines(statements: Iterable[str], indent: int = 0) -> str:
    """Join statements, and indent all lines but the first. Jinja's `indent` would also break a line at U+2028."""
    return re.sub(r"\n(?=.)", "\n" + " " * indent, "\n".join(statements).lstrip("\n"))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {f.__name__: f for f in (literal, comment, code_list, code_dict, lines)}
_TEMPLATES.globals.update(
    devices=devices, describe=describe, environment=environment, hidden_settings=hidden_settings
)
