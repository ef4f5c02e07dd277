"""A record in a file: a zip archive of JSON and `.npy` arrays. `docs/formats.md` describes it.

The file may come from a stranger. Nothing in it is run, and it can't choose which programs are started.
"""

import json
import math
import os
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import IO, Any, get_args

import numpy as np
import psutil

from opdiff import dtypes
from opdiff.cases import stored
from opdiff.cases.allowed import is_allowed
from opdiff.cases.arguments import TensorSpec
from opdiff.cases.case import Case, Pair
from opdiff.cases.writing import write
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
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, MemoryError),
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
        with (
            replacing(path) as file,
            zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            _Writer(archive).record(record, forward, quotes)
    except OSError as error:
        raise OpdiffError(f"can't save to {path}: {error.strerror}") from None
    return path


def read(path: Path) -> tuple[Record, Forward | None]:
    try:
        file = path.open("rb")
    except OSError as error:
        raise OpdiffError(f"can't open {path}: {error.strerror}") from None
    try:
        with file, Archive(file) as archive:
            index = archive.json(_INDEX)
            if index["kind"] != _KIND:
                raise ValueError("it holds something else")
            if index["format"] != FORMAT:
                raise OpdiffError(
                    f"{path} has format {index['format']}, and opdiff {__version__} reads format {FORMAT}; "
                    "upgrade opdiff"
                )
            _check_shapes(_Reader(archive.outline).items(index))
            return _Reader(archive.array).record(index)
    except _READ_ERRORS as error:
        raise OpdiffError(f"{path} is damaged, or is not a file that Result.save wrote ({error})") from None


class _Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive

    def record(self, record: Record, forward: Forward | None, quotes: list[Quote]) -> None:
        settings = record.settings
        names = [f.name for f in fields(record) if f.name not in ("case", "settings")]
        parts = {name: getattr(record, name) for name in names}
        parts |= {name: getattr(settings, name) for name in ("seed", "order", "timeout", "standard")}
        parts["case"] = record.case and _case_parts(record.case)
        parts |= {"upstream": record.upstream, "forward": forward}
        parts["quotes"] = [x.to_dict() | {"reason": x.reason, "caveat": x.caveat} for x in quotes]
        index = {"kind": _KIND, "format": FORMAT, "opdiff": __version__}
        index |= {name: self.value(part) for name, part in parts.items()}
        self.archive.writestr(_INDEX, json.dumps(index, indent=1))

    def value(self, value: Any) -> Any:
        """What JSON lacks becomes an object with one key, which names its type."""
        match value:
            case Phrase():
                return {"phrase": [str(value), value.template, self.items(value.values)]}
            case np.ma.MaskedArray():
                return {"masked": [self.value(np.ma.getdata(value)), self.value(np.ma.getmaskarray(value))]}
            case np.ndarray():
                return {"array": [self.array(value), dtypes.name_of(value.dtype)]}
            case np.generic():
                return self.value(np.asarray(value)) if value.dtype == bool else value.item()
            case list():
                return [self.value(item) for item in value]
            case tuple():
                return {"tuple": [self.value(item) for item in value]}
            case dict():
                return {"dict": self.items(value)}
        if is_dataclass(value):
            saved = [f.name for f in fields(value) if "unsaved" not in f.metadata]
            return {type(value).__name__: self.items({name: getattr(value, name) for name in saved})}
        return value

    def items(self, values: dict[str, Any]) -> dict[str, Any]:
        return {key: self.value(value) for key, value in values.items()}

    def array(self, array: Array) -> str:
        name = f"arrays/{len(self.archive.filelist)}.npy"
        with self.archive.open(name, "w", force_zip64=True) as member:
            np.lib.format.write_array(member, Packed.of(array).bits, allow_pickle=False)
        return name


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


class _Reader:
    def __init__(self, array: Callable[[str, str], Array]) -> None:
        self.array = array

    def record(self, index: dict[str, Any]) -> tuple[Record, Forward | None]:
        parts = self.items(index)
        if missing := _ESSENTIAL - parts.keys():
            raise ValueError(f"it lacks {min(missing)}")
        if parts["verdict"] not in get_args(Verdict):
            raise ValueError("its verdict is unknown")
        subject, reference = _unresolved(parts["subject"]), _unresolved(parts["reference"])
        checked = Settings.of(
            subject, reference, parts["seed"], timeout=parts["timeout"], order=parts.get("order", 1)
        )
        parts["settings"] = replace(checked, standard=parts["standard"])
        parts["case"] = parts["case"] and _case(parts["case"], list(parts["inputs"]))
        record = _made(Record, parts)
        quotes = [_made(Quote, quote) for quote in parts.get("quotes", [])]
        quotes = [x if _LINK.fullmatch(x.url or "") else replace(x, url=None) for x in quotes]
        vars(record).update(upstream=parts["upstream"], _quotes=quotes)
        replace(record, case=None).to_dict()  # touches every part, so that a missing one shows now
        return record, parts["forward"]

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        match kind:
            case "phrase":
                text = Phrase(content[0])
                text.template, text.values = content[1], self.items(content[2])
                return text
            case "masked":
                return np.ma.MaskedArray(*self.value(content))
            case "array":
                return self.array(*content)
            case "tuple":
                return tuple(self.value(content))
            case "dict":
                return self.items(content)
        return _made(_TYPES[kind], self.items(content))

    def items(self, values: dict[str, Any]) -> dict[str, Any]:
        return {key: self.value(value) for key, value in values.items()}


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


class Archive(zipfile.ZipFile):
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
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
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
