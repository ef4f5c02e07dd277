"""A sweep's folder: its files, its lock, and the manifest that says what may be added to it."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from opdiff.batch.sweep.findings import Row, Shrunk, Symptom
from opdiff.batch.sweep.options import Options
from opdiff.durable import replacing
from opdiff.engine.record import side_names
from opdiff.errors import OpdiffError

FORMAT = 1
MANIFEST, RESULTS, EXAMPLES = "sweep.json", "results.jsonl", ".examples"
FINDINGS, RETEST = "findings.json", "retest.jsonl"
_ROW_KEYS = {"case", "verdict", "differences", "notes", "file", "line"}


class Mismatch(OpdiffError):
    """The folder holds results from other builds or settings."""


@dataclass
class Manifest:
    options: Options
    signature: dict[str, Any]
    """The settings, and once the sides have started, the builds under `subject` and `reference`."""
    files: dict[str, str] = field(default_factory=dict)
    """The real path of each input, by the name that the rows give it."""
    finished: bool = False

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
            if data["format"] != FORMAT:
                raise OpdiffError(f"{folder} has format {data['format']}; update opdiff to read it")
            signature = {"order": 1} | data["signature"]  # the first release had no other
            return cls(Options(**data["terms"]), signature, data["files"], data["finished"])
        except (FileNotFoundError, NotADirectoryError):
            raise OpdiffError(f"{folder} is not the folder of a sweep: it has no {MANIFEST}") from None
        except (ValueError, KeyError, TypeError):
            raise OpdiffError(f"{folder / MANIFEST} is damaged; sweep into another folder") from None

    @classmethod
    def read_finished(cls, folder: Path) -> Manifest:
        if not (manifest := cls.read(folder)).finished:
            raise OpdiffError(f"the sweep in {folder} is unfinished; run its command again to finish it")
        return manifest

    @property
    def names(self) -> tuple[str, str]:
        return side_names(self.options.subject, self.options.reference)

    def mark(self, folder: Path, *, finished: bool) -> None:
        self.finished = finished
        data = {"format": FORMAT, **asdict(self)}
        data["terms"] = data.pop("options")
        with replacing(folder / MANIFEST) as file:
            file.write(json.dumps(data, indent=1, default=int).encode())

    def agree(self, signature: dict[str, Any], folder: Path) -> None:
        """Adopt these settings or builds, unless the folder has others."""
        for name, value in json.loads(json.dumps(signature)).items():
            if (old := self.signature.setdefault(name, value)) != value:
                raise Mismatch(
                    f"{folder} holds results from other builds or settings: {name} was {old} and is now "
                    f"{value}. Sweep into another folder, and compare the two with --baseline."
                )

    def name_of(self, file: str) -> str:
        """A file keeps its first name, however it is spelt later."""
        path = os.path.realpath(file) if os.path.isfile(file) else file
        name = next((name for name, known in self.files.items() if known == path), file)
        self.files[name] = path
        return name


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock with the process, so a killed sweep leaves none behind."""
    if folder.exists() and not folder.is_dir():
        raise OpdiffError(f"{folder} is a file; a sweep needs a folder")
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OpdiffError(f"another sweep is running in {folder}; wait, or use another folder") from None
        yield


def parse_row(line: bytes) -> Row | None:
    """None for what a kill, a full disk or a power cut has left of a row."""
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) and row.keys() >= _ROW_KEYS and line.endswith(b"\n") else None


def read_rows(path: Path) -> Iterator[Row]:
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        yield from filter(None, map(parse_row, file))


def add_examples(folder: Path, examples: Iterable[Shrunk]) -> None:
    with open(folder / EXAMPLES, "a", encoding="ascii") as file:
        # The newline comes first, to end whatever a kill has cut short.
        file.writelines(f"\n{json.dumps(example)}" for example in examples)


def read_examples(folder: Path) -> dict[tuple[Symptom, str], Shrunk]:
    examples = {}
    with contextlib.suppress(FileNotFoundError), open(folder / EXAMPLES, "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, TypeError):
                key, call, *rest = json.loads(line)
                examples[Symptom(*key), call] = Shrunk(Symptom(*key), call, *rest)
    return examples
