"""A sweep's folder: its files, its lock, and the manifest that says what may be added to it."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from opdiff.checks.record import side_names
from opdiff.durable import DRAFTS, write_whole
from opdiff.errors import OpdiffError
from opdiff.judge.findings import SIDES
from opdiff.shrink.faults import SymptomKey
from opdiff.sides.named import without_home
from opdiff.sweeps.options import Options
from opdiff.sweeps.rows import Row, parse_row
from opdiff.version import __version__

FORMAT = 1
MANIFEST_FORMAT = 2
MANIFEST, RESULTS, EXAMPLES = "sweep.json", "results.jsonl", ".examples"
FINDINGS, RETEST = "findings.json", "retest.jsonl"
_SHRUNK = "example", "summary", "mechanism", "texts"


class Mismatch(OpdiffError):
    """The folder holds results from other builds or settings."""


@dataclass
class Manifest:
    options: Options
    signature: dict[str, Any]
    """The settings, and once the sides have started, the builds under `subject` and `reference`."""
    files: dict[str, str] = field(default_factory=dict)
    """A digest of each input's real path, by its name in the rows. Users share folders, so no path is stored."""
    finished: bool = False
    rows: int | None = None
    """How many it had when it finished."""

    @classmethod
    def read(cls, folder: Path) -> Manifest:
        try:
            data = json.loads((folder / MANIFEST).read_bytes())
            if data["format"] == 1:
                data = _migrated(data, folder)
            elif data["format"] != MANIFEST_FORMAT:
                raise OpdiffError(f"{folder} has format {data['format']}; update opdiff to read it")
            if not (signature := data["signature"]).keys() >= set(SIDES):
                raise KeyError("the builds")
            options = Options(**data["options"])
            return cls(options, signature, dict(data["files"]), data["finished"], data["rows"])
        except (FileNotFoundError, NotADirectoryError):
            raise OpdiffError(f"{folder} is not the folder of a sweep: it has no {MANIFEST}") from None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise OpdiffError(f"{folder / MANIFEST} is damaged; sweep into another folder") from None

    @classmethod
    def read_finished(cls, folder: Path) -> Manifest:
        if not (manifest := cls.read(folder)).finished:
            raise OpdiffError(f"the sweep in {folder} is unfinished; run its command again to finish it")
        return manifest

    @property
    def names(self) -> tuple[str, str]:
        return side_names(self.options.subject, self.options.reference)

    def save(self, folder: Path, *, rows: int | None) -> None:
        """As finished with so many rows, or as running."""
        self.finished, self.rows = rows is not None, rows
        data: dict[str, Any] = {"format": MANIFEST_FORMAT, **asdict(self)}
        data["options"] |= {side: without_home(data["options"][side]) for side in SIDES}
        del data["options"]["folders"]
        write_whole(folder / MANIFEST, json.dumps(data, indent=1, default=int))

    def require_same(self, signature: dict[str, Any], folder: Path) -> None:
        """Add these settings or builds to the signature. Raises if the folder has other values for them."""
        for name, value in json.loads(json.dumps(signature)).items():
            if (old := self.signature.setdefault(name, value)) != value:
                raise Mismatch(
                    f"{folder} holds results from other builds or settings: {name} was {old} and is now "
                    f"{value}. Sweep into another folder, and compare the two with --baseline."
                )

    def name_of(self, file: str) -> str:
        """A file keeps its first name, however it is spelt later."""
        digest = path_digest(file)
        name = next((name for name, known in self.files.items() if known == digest), None)
        self.files[name := name or self._shortened(file)] = digest
        return name

    def _shortened(self, file: str) -> str:
        """A path from the working folder, or else the shortest ending that no other input has."""
        path = Path(file)
        if not (path.is_absolute() and path.is_file()):
            return file
        if Path.cwd() in path.parents[:-1] and (near := str(path.relative_to(Path.cwd()))) not in self.files:
            return near
        tails = [str("..." / path.relative_to(parent)) for parent in path.parents]
        return next((tail for tail in tails if tail not in self.files), tails[-1])


def path_digest(file: str | Path) -> str:
    path = os.path.realpath(file) if os.path.isfile(file) else file
    return hashlib.blake2b(os.fsencode(path), digest_size=8).hexdigest()


def _migrated(data: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Format 1 held the paths themselves, and the number of rows only in the summary."""
    rows = None
    with contextlib.suppress(OSError, ValueError, KeyError):
        if data["finished"]:
            rows = sum(json.loads((folder / FINDINGS).read_bytes())["counts"].values())
    files = {name: path_digest(path) for name, path in data["files"].items()}
    return data | {"options": data["terms"], "files": files, "rows": rows}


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
        for draft in folder.glob(DRAFTS):
            draft.unlink(missing_ok=True)
        yield


def read_rows(folder: Path) -> Iterator[Row]:
    """Raises `OpdiffError` if the file is damaged. Only an unfinished sweep may end inside a row."""
    manifest, count = Manifest.read(folder), 0
    with contextlib.suppress(FileNotFoundError), open(folder / RESULTS, "rb") as file:
        for number, line in enumerate(file, 1):
            try:
                row = parse_row(line)
            except ValueError as error:
                if line.isspace() or not (manifest.finished or line.endswith(b"\n")):
                    continue
                raise damaged(folder, manifest, f"line {number:,} {error}") from None
            count += 1
            yield row
    if manifest.rows not in (None, count):
        raise damaged(folder, manifest, f"it has {count:,} rows, and the sweep wrote {manifest.rows:,}")


def damaged(folder: Path, manifest: Manifest, problem: str) -> OpdiffError:
    repair = (
        f"run the sweep's command again, with all its inputs ({', '.join(manifest.files)}): "
        "whole rows are kept, and the other calls run again"
        if manifest.signature.get("opdiff") == __version__
        else f"run the sweep's command again with opdiff {manifest.signature.get('opdiff')}, which wrote it, "
        "or sweep into another folder"
    )
    return OpdiffError(f"{folder / RESULTS} is damaged: {problem}. To repair it, {repair}.")


def add_example(folder: Path, answer: Row) -> None:
    with open(folder / EXAMPLES, "a", encoding="ascii") as file:
        # The newline comes first, to end whatever a kill has cut short.
        file.write("\n" + json.dumps([answer["key"], answer["case"], *answer.get("shrunk", ())]))


def read_examples(folder: Path) -> dict[tuple[SymptomKey, str], Row]:
    """By a finding's key and call: the attributes that shrinking gave it, if the call failed again."""
    examples = {}
    with contextlib.suppress(FileNotFoundError), open(folder / EXAMPLES, "rb") as file:
        for line in file:
            with contextlib.suppress(ValueError, TypeError):
                key, call, *shrunk = json.loads(line)
                examples[SymptomKey(*key), call] = {k: x for k, x in zip(_SHRUNK, shrunk, strict=False) if x}
    return examples
