"""What a twin does besides calling torch's own operator. It is observed, not listed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from opdiff.ops.late import Tensor, torch

_COPIES = {"clone", "contiguous", "detach", "flatten", "reshape", "reshape_as"}
_CASTS = {"to", "type_as", "bool", "int", "long", "float", "double"}
_PERMUTES = {"movedim", "moveaxis", "permute", "swapaxes", "transpose", "T", "mT", "mH"}
_READS = {"item", "tolist", "__int__", "__float__", "__index__"}
_PLAIN = {int, float, bool, str, type(None)}  # most arguments, which are quicker to rule out by type
_ORIGIN = "_opdiff_origin"  # an attribute of each computed tensor, so that none is kept alive


@dataclass(frozen=True)
class Origin:
    """A result as a torch operator returned it, and what the twin has done since, apart from casts and reshapes."""

    operator: str
    dtype: str
    shape: tuple[int, ...]
    is_own: bool
    """The operator got the call's own inputs, and not what earlier steps made of them."""
    is_reordered: bool = False
    offset: int = 0


@dataclass
class TwinActivity:
    """What one call of a twin did."""

    steps: int = 0
    """The torch calls that compute. Views and copies don't, nor does work on indices and masks beside floats."""
    combines: bool = False
    """A result is computed from what earlier steps computed."""
    reads_tensor: bool = False
    """It took a number out of a tensor argument."""
    conversions: dict[str, Origin] = field(default_factory=dict)
    """The results that are not as torch returned them, by place."""

    @property
    def is_composed(self) -> bool:
        return self.steps > 1 or self.combines

    def observe(self, twin: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        has_floats = any(map(_is_inexact, _tensors([args, *kwargs.values()])))
        with _observer()(self, has_floats):
            return twin(*args, **kwargs)

    def add_result(self, where: str, x: Any) -> None:
        self.reads_tensor &= any(True for _ in _tensors(x))  # for `item`, the number is the result
        if (origin := _origin_of(x)) and not origin.is_own:
            self.combines = True
        elif origin and origin != _origin(origin.operator, x):
            self.conversions[where] = origin

    def step(self, function: Any, args: Any, kwargs: Any, has_floats: bool) -> Any:
        self.steps += 1  # a call that raises counts
        result = function(*args, **kwargs)
        self.steps -= 1
        name = getattr(function, "__name__", "")
        name = getattr(function.__self__, "__name__", "") if name == "__get__" else name
        source = _origin_of(args[0]) if args else None
        self.reads_tensor |= name in _READS and not source
        computes = False
        for x in (x for x in _tensors(result) if not any(x is given for given in args)):
            is_moved = name in _COPIES or _is_view(x, args)
            if source and (converted := _converted(source, name, args, x, is_moved)):
                setattr(x, _ORIGIN, converted)
            elif not is_moved:
                computes |= name != "grad" and (_is_inexact(x) or not has_floats)
                if name not in _CASTS and name != "flip":
                    setattr(x, _ORIGIN, _origin(name, x, not any(map(_origin_of, _tensors(args)))))
        self.steps += computes
        return result


def is_about_twin(notes: Iterable[Mapping[str, Any]], differences: Iterable[Mapping[str, Any]]) -> bool:
    """Whether a finding's notes say that it is about the twin, and not one torch operator."""
    differing = {difference["where"] for difference in differences}
    return bool(differing) and any(
        note["kind"] in ("composed", "converted-argument")
        or (note["kind"] == "converted" and note.get("where") in differing)
        for note in notes
    )


def twin_side(result: Mapping[str, Any]) -> str | None:
    """For a result's dict: the side that its findings call "the twin", if any."""
    sides = [side for side in ("subject", "reference") if result.get(side, {}).get("framework") == "torch"]
    is_own = len(sides) == 1 and is_about_twin(result.get("notes", ()), result.get("differences", ()))
    return sides[0] if is_own else None


@cache
def _observer() -> Any:
    class Observer(torch.overrides.TorchFunctionMode):
        def __init__(self, conduct: TwinActivity, has_floats: bool) -> None:
            self.conduct, self.has_floats = conduct, has_floats

        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return self.conduct.step(func, args, kwargs or {}, self.has_floats)

    return Observer


def _origin(operator: str, x: Tensor, is_own: bool = True) -> Origin:
    return Origin(operator, str(x.dtype).removeprefix("torch."), tuple(x.shape), is_own)


def _origin_of(value: Any) -> Origin | None:
    return getattr(value, _ORIGIN, None)


def _converted(origin: Origin, name: str, args: Any, x: Tensor, is_moved: bool) -> Origin | None:
    """None if this call computes something new."""
    if name == "flip" or (name in _PERMUTES and args[0].stride() != x.stride()):
        return replace(origin, is_reordered=True)
    if name in ("add", "sub") and type(args[-1]) is int and not _is_inexact(x):
        return replace(origin, offset=origin.offset + (args[-1] if name == "add" else -args[-1]))
    return origin if is_moved or name in _CASTS else None


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)
    elif type(value) not in _PLAIN and hasattr(value, "is_floating_point") and hasattr(value, "shape"):
        yield value


def _is_inexact(x: Tensor) -> bool:
    return x.dtype.is_floating_point or x.dtype.is_complex


def _is_view(x: Tensor, args: Any) -> bool:
    return x._base is not None and any(x._base is given or x._base is given._base for given in _tensors(args))
