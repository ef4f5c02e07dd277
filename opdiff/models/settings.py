"""The settings of a pair of layers, in Paddle's terms, and how to change one."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opdiff.models.model import Layer, Models
from opdiff.models.parts import Change
from opdiff.recording.findings import sentences
from opdiff.text.phrases import say


@dataclass(frozen=True, eq=False)
class Setting:
    """One that differs. Each of `changes` is a way to make it agree."""

    text: str
    changes: Sequence[Any]
    fix: str
    """What the change is, in words."""


@dataclass(frozen=True)
class _Counterpart:
    """torch's attribute for one of Paddle's, and its value in Paddle's terms."""

    name: str
    converted: Callable[[Any], Any] = lambda value: value
    remark: str = ""


_COUNTERPARTS = {
    "epsilon": _Counterpart("eps"),
    "eps": _Counterpart("epsilon"),
    "ksize": _Counterpart("kernel_size"),
    "axis": _Counterpart("dim"),
    "start_axis": _Counterpart("start_dim"),
    "stop_axis": _Counterpart("end_dim"),
    "divisor": _Counterpart("divisor_override"),
    "normalize_before": _Counterpart("norm_first"),
    "threshold": _Counterpart("lambd"),
    "min": _Counterpart("min_val"),
    "max": _Counterpart("max_val"),
    "exclusive": _Counterpart(
        "count_include_pad", lambda value: not value, say("It is the opposite of count_include_pad.")
    ),
    "time_major": _Counterpart(
        "batch_first", lambda value: not value, say("It is the opposite of batch_first.")
    ),
}
_OF_BUILTINS = {
    "approximate": _Counterpart("approximate", lambda value: value == "tanh"),
    "align_corners": _Counterpart("align_corners", bool),
    "momentum": _Counterpart(
        "momentum",
        lambda value: value and round(1 - value, 12),
        say(
            "Paddle's momentum is the share of the old statistics that is kept, and torch's the share of the new."
        ),
    ),
}
# Settings that torch lacks, and the value at which Paddle does as torch does.
_PADDLES_OWN: dict[str, dict[str, Any]] = {
    "dropout": {"mode": "upscale_in_train"},
    "upsample": {"align_mode": 0},
    "batchnorm": {"use_global_stats": None, "act": None},
}
_NO_SETTINGS = {"inplace", "name", "sparse", "dtype", "head_dim", "transposed", "training"}


def differing(models: Models, ours: str, theirs: str, prefix: str = "") -> Iterator[Setting]:
    """`prefix` goes before each name."""
    layers, family = (models[0].layers[ours], models[1].layers[theirs]), models[0].kind(ours)
    here, there = map(_plain, layers)
    if layers[0].training != layers[1].training and not (models[0].children(layers[0]) and not family):
        yield _setting(prefix, "training", layers[0].training, "training", layers[1].training, layers[1].training,
                       [Change(0, ours, {"training": layers[1].training})])  # fmt: skip
    for name, (attribute, value) in here.items():
        other = (family and _OF_BUILTINS.get(name)) or _Counterpart(name)
        other = other if other.name in there else _COUNTERPARTS.get(name, other)
        if name in (own := _PADDLES_OWN.get(family, {})) and value and value != own[name]:
            text = say(
                "{name} is {here} here, which torch has no setting for.", name=prefix + name, here=repr(value)
            )
            yield Setting(text, [Change(0, ours, {attribute: own[name]})], f"{prefix}{name}={own[name]!r}")
        if other.name not in there or name in _NO_SETTINGS or (name, family) == ("momentum", "instancenorm"):
            continue
        given = there[other.name][1]
        wanted = other.converted(given)
        if name == "stride" and value is None:  # a pool's default
            value = here.get("ksize", here.get("kernel_size", (None, None)))[1]
        if _collapsed(value) != _collapsed(wanted):
            changes = [Change(0, ours, _attributes(layers[0], attribute, wanted))]
            changes += [Change(1, theirs, {there[other.name][0]: value})] if wanted == given else []
            yield _setting(prefix, name, value, other.name, given, wanted, changes, other.remark)
    yield from _activation(layers, ours, prefix)


def without_effect(layer: str, setting: Setting) -> str:
    return say("In {layer}, {text} On these inputs that has no effect.", layer=layer, text=setting.text)


def _setting(
    prefix: str,
    name: str,
    here: Any,
    other: str,
    there: Any,
    wanted: Any,
    changes: list[Change],
    remark: str = "",
) -> Setting:
    values = {"name": prefix + name, "here": repr(_collapsed(here)), "there": repr(_collapsed(there))}
    if remark and other != name:
        text = say("{name} is {here} here, and {other} is {there} there.", **values, other=other)
    else:
        text = say("{name} is {here} here and {there} there.", **values)
    return Setting(sentences(text, remark), changes, f"{prefix}{name}={_collapsed(wanted)!r}")


def _plain(layer: Layer) -> dict[str, tuple[str, Any]]:
    """Each attribute that holds numbers or text, by its name without underscores."""

    def is_plain(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return bool(value) and all(map(is_plain, value))
        return isinstance(value, int | float | str | None)

    plain = {name: value for name, value in vars(layer).items() if is_plain(value)}
    return {name.lstrip("_"): (name, value) for name, value in plain.items() if "reversed" not in name}


def _collapsed(value: Any) -> Any:
    """3, [3] and (3, 3) are one setting."""
    if isinstance(value, list | tuple):
        items = [_collapsed(item) for item in value]
        return items[0] if items.count(items[0]) == len(items) else items
    return value.lower() if value in ("SAME", "VALID") else value


def _attributes(layer: Layer, attribute: str, value: Any) -> dict[str, Any]:
    """The attribute, and those that Paddle's constructor derives from it."""
    value = list(value) if isinstance(value, tuple) else value
    derived: dict[str, Any] = {}
    if attribute == "_padding" and isinstance(value, list):
        derived = {"_updated_padding": value, "_padding_algorithm": "EXPLICIT"}
    elif attribute == "num_heads" and hasattr(layer, "embed_dim") and value:
        derived = {"head_dim": layer.embed_dim // value}
    return {attribute: value} | derived


def _activation(layers: tuple[Layer, Layer], ours: str, prefix: str) -> Iterator[Setting]:
    """The Transformer layers hold theirs as a function."""
    from paddle.nn import functional

    here, there = (getattr(vars(layer).get("activation"), "__name__", "").lstrip("_") for layer in layers)
    if here and here != there and hasattr(functional, there):
        change = Change(0, ours, {"activation": getattr(functional, there)})
        yield _setting(prefix, "activation", here, "activation", there, there, [change])
