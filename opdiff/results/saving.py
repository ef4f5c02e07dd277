"""A record in a file: a zip archive of JSON and `.npy` arrays. `docs/formats.md` describes it.

The file may come from a stranger. Nothing in it is run, and it can't choose which programs are started.
"""

import json
import math
import os
import re
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import IO, Any, get_args
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
import psutil

from opdiff import dtypes
from opdiff.cases import stored
from opdiff.cases.allowed import is_allowed
from opdiff.cases.arguments import TensorSpec, write
from opdiff.cases.case import Case, Pair
from opdiff.checks.record import Record
from opdiff.checks.settings import Settings
from opdiff.dtypes import Array
from opdiff.durable import replacing
from opdiff.errors import OpdiffError
from opdiff.fix.reproduce.calls import Forward
from opdiff.fix.source.kernels import Quote
from opdiff.judge.findings import Difference, Note, Verdict
from opdiff.judge.standard import Standard
from opdiff.sides.calls import Absent, Build, Failure, Run
from opdiff.sides.messages import Packed
from opdiff.sides.side import Side
from opdiff.text.phrases import Phrase
from opdiff.version import __version__

FORMAT = 1
_KIND = "opdiff result"
_INDEX = "result.json"
_PLACEHOLDER_API = "paddle.call"  # the line's reader admits only operators, and a pair's name is none
_TYPES = {kind.__name__: kind for kind in (Absent, Build, Difference, Failure, Note, Run, Standard)}
_ESSENTIAL = {"verdict", "checked", "differences", "notes", "inputs", "runs", "generator"}
_LINK = re.compile(
    r"https://github\.com/(PaddlePaddle/Paddle|pytorch/pytorch)/blob/(\w[\w.-]*/)+[\w.-]+#L\d+"
)
_LONGEST_LINE = 100_000  # values
_READ_ERRORS = (
    *(BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, MemoryError),
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, OSError),
)
_MAX_EXPANSION = 256  # the quick compression that `save` uses packs zeros 230 to 1
_ALWAYS_ALLOWED = 1 << 24
_LARGEST_JSON = 1 << 26
_HEADERS = {(1, 0): np.lib.format.read_array_header_1_0, (2, 0): np.lib.format.read_array_header_2_0}


def save(record: Record, forward: Forward | None, quotes: list[Quote], path: str | os.PathLike[str]) -> Path:
    """A failure leaves the old file whole."""
    path = Path(path).expanduser()
    try:
        with replacing(path) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
            parts = {"kind": _KIND, "format": FORMAT, "opdiff": __version__} | _parts(record, forward, quotes)
            archive.writestr(_INDEX, json.dumps(_encoded(parts, archive), indent=1))
    except OSError as error:
        raise OpdiffError(f"can't save to {path}: {error.strerror}") from None
    return path


def read(path: Path) -> Record:
    """It also gets `_forward` and `_quotes`, which a `Result` would need a framework to work out."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise OpdiffError(f"can't open {path}: {error.strerror}") from None
    try:
        with file, _Archive(file) as archive:
            index = archive.json(_INDEX)
            if index["kind"] != _KIND:
                raise ValueError("it holds something else")
            if index["format"] != FORMAT:
                known = f"opdiff {__version__} reads format {FORMAT}"
                raise OpdiffError(f"{path} has format {index['format']}, and {known}; upgrade opdiff")
            _check_shapes(_decoded(index, archive.outline))
            return _record(_decoded(index, archive.array))
    except _READ_ERRORS as error:
        raise OpdiffError(f"{path} is damaged, or is not a file that Result.save wrote ({error})") from None


def _parts(record: Record, forward: Forward | None, quotes: list[Quote]) -> dict[str, Any]:
    parts = {f.name: getattr(record, f.name) for f in fields(record) if f.name not in ("case", "settings")}
    parts |= {name: getattr(record.settings, name) for name in ("seed", "order", "timeout", "standard")}
    parts |= {
        "case": record.case and _case_parts(record.case),
        "upstream": record.upstream,
        "forward": forward,
    }
    return parts | {"quotes": [x.to_dict() | {"reason": x.reason, "caveat": x.caveat} for x in quotes]}


def _encoded(parts: dict[str, Any], archive: ZipFile) -> dict[str, Any]:
    """What JSON lacks becomes an object with one key, which names its type. Arrays go into the archive."""

    def encode(value: Any) -> Any:
        match value:
            case Phrase():
                return {"phrase": [str(value), value.template, _encoded(value.values, archive)]}
            case np.ma.MaskedArray():
                return {"masked": encode([np.ma.getdata(value), np.ma.getmaskarray(value)])}
            case np.ndarray():
                with archive.open(
                    name := f"arrays/{len(archive.filelist)}.npy", "w", force_zip64=True
                ) as file:
                    np.lib.format.write_array(file, Packed.of(value).bits, allow_pickle=False)
                return {"array": [name, dtypes.name_of(value.dtype)]}
            case np.generic():
                return encode(np.asarray(value)) if value.dtype == bool else value.item()
            case list():
                return [*map(encode, value)]
            case tuple():
                return {"tuple": [*map(encode, value)]}
            case dict():
                return {"dict": _encoded(value, archive)}
        if is_dataclass(value):
            saved = {f.name: getattr(value, f.name) for f in fields(value) if "unsaved" not in f.metadata}
            return {type(value).__name__: _encoded(saved, archive)}
        return value

    return {name: encode(part) for name, part in parts.items()}


def _decoded(parts: dict[str, Any], array: Callable[[str, str], Array]) -> dict[str, Any]:
    def decode(value: Any) -> Any:
        if not isinstance(value, dict):
            return [*map(decode, value)] if isinstance(value, list) else value
        ((kind, content),) = value.items()
        match kind:
            case "phrase":
                text = Phrase(content[0])
                text.template, text.values = content[1], _decoded(content[2], array)
                return text
            case "masked":
                return np.ma.MaskedArray(*decode(content))
            case "array":
                return array(*content)
            case "tuple":
                return tuple(decode(content))
            case "dict":
                return _decoded(content, array)
        return _made(_TYPES[kind], _decoded(content, array))

    return {name: decode(part) for name, part in parts.items()}


def _case_parts(case: Case) -> dict[str, Any]:
    """The line without its values, which are stored as arrays; and if it is short, the line as typed."""
    given = [tensor.values for tensor in case.tensors]
    is_short = sum(x.size for x in given if x is not None) + len(case.upstream or ()) <= _LONGEST_LINE
    pair = case.callables
    return {
        "api": case.api,
        "line": str(case) if is_short and not pair and not stored.NAME.search(str(case)) else None,
        "arguments": write("", case.args, case.kwargs, most=0),
        "parameters": case.parameters,
        "values": given,
        "upstream": None if case.upstream is None else np.array(case.upstream),
        "upstream_strides": case.upstream_strides,
        "pair": pair and (pair.sources, pair.parameters),
    }


def _check_shapes(parts: dict[str, Any]) -> None:
    """Before any array is read, all must fit the case and each other."""
    case = parts["case"]
    tensors = Case.parse(_PLACEHOLDER_API + case["arguments"]).tensors if case else ()
    inputs = Counter((x.shape, dtypes.name_of(x.dtype)) for x in parts["inputs"].values())
    given = zip(tensors, case["values"] if case else (), strict=True)
    if inputs - Counter((x.shape, x.dtype) for x in tensors) or any(
        values is not None and values.size > max(x.size, _LONGEST_LINE) for x, values in given
    ):
        raise ValueError("its inputs contradict its case")

    def shapes(where: str) -> set[tuple[int, ...]]:
        return {x.shape for run in parts["runs"] if (x := run.array(where)) is not None}

    marks = [(d.where, d.mask) for d in parts["differences"] if d.mask is not None]
    if any(shapes(where) != {mask.shape} for where, mask in marks):
        raise ValueError("its results contradict its differences")
    if any(shapes(where) and x.shape not in shapes(where) for where, x in parts["upstream"].items()):
        raise ValueError("its results contradict their upstream gradients")


def _record(parts: dict[str, Any]) -> Record:
    if missing := _ESSENTIAL - parts.keys():
        raise ValueError(f"it lacks {min(missing)}")
    if parts["verdict"] not in get_args(Verdict):
        raise ValueError("its verdict is unknown")
    sides = _unresolved(parts["subject"]), _unresolved(parts["reference"])
    checked = Settings.of(*sides, parts["seed"], timeout=parts["timeout"], order=parts.get("order", 1))
    parts["settings"] = replace(checked, standard=parts["standard"])
    parts["case"] = parts["case"] and _case(parts["case"], list(parts["inputs"]))
    record = _made(Record, parts)
    quotes = [_made(Quote, quote) for quote in parts.get("quotes", [])]
    quotes = [x if _LINK.fullmatch(x.url or "") else replace(x, url=None) for x in quotes]
    vars(record).update(upstream=parts["upstream"], _quotes=quotes)
    if parts["forward"]:
        vars(record)["_forward"] = parts["forward"]
    replace(record, case=None).to_dict()  # touches every part, so that a missing one shows now
    return record


def _made(kind: Any, parts: dict[str, Any]) -> Any:
    """Keys that a later opdiff has added are ignored."""
    return kind(**{f.name: parts[f.name] for f in fields(kind) if f.name in parts})


def _unresolved(build: Build) -> Side:
    """A side with a name but no interpreter, flags or environment, which therefore can't be started."""
    if build.framework not in ("paddle", "torch"):
        raise ValueError("its framework is unknown")
    return Side(build.name, build.framework, python="", device=build.device)


def _case(parts: dict[str, Any], inputs: list[str]) -> Case:
    api, pair = str(parts["api"]), parts["pair"]
    if pair is None and is_allowed(api) and parts["line"]:
        return Case.parse(parts["line"])._with_parameters(parts["parameters"])
    if pair is None and not is_allowed(api):
        # Somebody's own operator. Like a pair, it can be looked at and never run.
        names = tuple(dict.fromkeys(name.partition("[")[0] for name in inputs))
        pair = (api + parts["arguments"],) * 2, names
    values = iter(parts["values"])
    bare = Case.parse(_PLACEHOLDER_API + parts["arguments"])
    return replace(
        bare.map(lambda leaf: replace(leaf, values=next(values)) if isinstance(leaf, TensorSpec) else leaf),
        api=api,
        upstream=None if parts["upstream"] is None else tuple(parts["upstream"].tolist()),
        upstream_strides=parts.get("upstream_strides"),
        callables=pair and Pair(*pair),
        parameters=parts["parameters"],
    )


class _Archive(ZipFile):
    """Reads its members within a budget that follows from its size."""

    def __init__(self, file: IO[bytes]) -> None:
        self.size = file.seek(0, 2)
        self.budget = _ALWAYS_ALLOWED + _MAX_EXPANSION * self.size
        self.expanded = 0
        super().__init__(file)

    def json(self, name: str) -> Any:
        with self._opened(name) as member:
            if (size := self.getinfo(name).file_size) > _LARGEST_JSON:
                raise ValueError(f"{name} is larger than {_LARGEST_JSON >> 20} MiB")
            return json.loads(member.read(size))

    def outline(self, name: str, dtype: str) -> Array:
        """Zeros in an array's shape and dtype, which take no memory. Each array is outlined before it is read."""
        with self._opened(name) as member:
            shape, _, stored = _HEADERS[np.lib.format.read_magic(member)](member)
            if math.prod(shape) * stored.itemsize != self.getinfo(name).file_size - member.tell():
                raise ValueError(f"{name} doesn't hold what its header says")
        if stored != dtypes.CARRIERS.get(dtype, dtype):
            raise ValueError(f"{name} doesn't hold {dtype}")
        return Packed(dtype, np.broadcast_to(np.zeros((), stored), shape)).unpack()

    def array(self, name: str, dtype: str) -> Array:
        with self.open(name) as member:
            return Packed(dtype, np.lib.format.read_array(member, allow_pickle=False)).unpack()

    def _opened(self, name: str) -> IO[bytes]:
        info = self.getinfo(name)
        if info.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError(f"{name} is compressed in another way")
        self.expanded += info.file_size
        if self.expanded > self.budget:
            raise ValueError(
                f"its {self.size / 1e6:,.1f} MB expand to {self.expanded / 1e6:,.0f} MB or more, "
                f"and the limit is {_MAX_EXPANSION} times its size"
            )
        if self.expanded / 1e9 > (memory := psutil.virtual_memory().total / 1e9):
            raise OpdiffError(f"{self.filename} needs more than this machine's {memory:,.1f} GB of memory")
        return self.open(info)
