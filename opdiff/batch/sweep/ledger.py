"""`results.jsonl` while a sweep runs: what is in it, and what the input still needs.

That file is the only record. The index is a scratch database, rebuilt from it at every start, so no
interruption can make the two disagree, and memory doesn't grow with the input.
"""

from __future__ import annotations

import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from opdiff.batch.sweep.folder import parse_row
from opdiff.batch.sweep.jobs import Row
from opdiff.durable import replacing

_PLACE = b', "file": '  # JSON escapes the quotes in strings, so this can only be the key
_SYNC_SECONDS = 2
_SCHEMA = """
    CREATE TABLE places (file INTEGER, line INTEGER, call TEXT);
    CREATE TABLE results (
        call TEXT PRIMARY KEY, verdict TEXT, unconfirmed TEXT, start INTEGER, size INTEGER, amended BLOB
    ) WITHOUT ROWID;
"""


def scratch_database(schema: str) -> sqlite3.Connection:
    """It spills to a temporary file that has no name, so that nothing is left of it after a kill."""
    database = sqlite3.connect("", isolation_level=None)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema} BEGIN;")
    return database


class Ledger:
    """Call `recall`, then `add_calls` for each input, then `plan`. A call that occurs twice runs once."""

    def __init__(self, path: Path, files: Iterable[str]) -> None:
        self.path, self.index = path, scratch_database(_SCHEMA)
        self.numbers = {name: number for number, name in enumerate(files)}
        self.quoted = [json.dumps(name).encode() for name in self.numbers]
        self.end = 0
        """Where the last whole row ends."""
        self.file = open(path, "a+b")  # noqa: SIM115
        self.synced = time.monotonic()

    def close(self) -> None:
        self.index.close()
        self.file.close()

    def recall(self, rereading: Iterable[str]) -> None:
        """Index the rows of earlier runs. Those of the files that aren't read again keep their places."""
        kept, start = self.numbers.keys() - set(rereading), 0
        self.file.seek(0)
        for line in self.file:
            if (row := parse_row(line)) and (size := line.rfind(_PLACE)) > 0:
                self._note(row["case"], row["verdict"], row.get("unconfirmed"), start, size)
                if row["file"] in kept:
                    place = self.numbers[row["file"]], row["line"], row["case"]
                    self.index.execute("INSERT INTO places VALUES (?, ?, ?)", place)
                self.end = start + len(line)
            start += len(line)

    def add_calls(self, file: str, calls: Iterable[tuple[int, str, bool]]) -> None:
        """Each call with its line and whether it is wanted. One that isn't still keeps an earlier result."""
        self.index.executemany(
            "INSERT INTO places SELECT ?1, ?2, ?3 WHERE ?4 OR EXISTS (SELECT 1 FROM results WHERE call = ?3)",
            ((self.numbers[file], *call) for call in calls),
        )

    def plan(self) -> int:
        """Returns the number of distinct calls to run."""
        self.index.execute("CREATE INDEX by_call ON places (call)")
        self.index.execute(
            "CREATE TABLE todo AS SELECT min(rowid) AS place FROM places"
            " WHERE call NOT IN (SELECT call FROM results) GROUP BY call ORDER BY place"
        )
        return self._count("todo")

    @property
    def size(self) -> int:
        """The number of rows that the finished file will have."""
        return self._count("places")

    def verdicts(self) -> Counter[str]:
        query = "SELECT verdict, count(*) FROM places JOIN results USING (call) GROUP BY verdict"
        return Counter(dict(self.index.execute(query)))

    def todo(self) -> Iterator[str]:
        query = "SELECT call FROM todo CROSS JOIN places ON places.rowid = place ORDER BY todo.rowid"
        return (call for (call,) in self.index.execute(query))

    def append(self, rows: Iterable[Row]) -> Counter[str]:
        """Write each result at all the places of its call. Returns the lines written, by verdict."""
        written: Counter[str] = Counter()
        if self.file.seek(0, os.SEEK_END) != self.end:
            self.file.truncate(self.end)  # half a row, from the run before
        for row in rows:
            self._note(row.call, row.verdict, row.unconfirmed, self.end, len(row.body))
            for file, line in self.index.execute("SELECT file, line FROM places WHERE call = ?", [row.call]):
                self.end += self.file.write(self._line(row.body, file, line, row.unconfirmed))
                written[row.verdict] += 1
        self.file.flush()
        if time.monotonic() - self.synced > _SYNC_SECONDS:
            os.fsync(self.file.fileno())
            self.synced = time.monotonic()
        return written

    def unconfirmed(self) -> tuple[int, Iterator[tuple[str, str]]]:
        """How many differences were seen only once, and each with its digest, the latest first."""
        self.index.execute(
            "CREATE TABLE doubts AS SELECT call, unconfirmed FROM results"
            " WHERE unconfirmed IS NOT NULL AND call IN (SELECT call FROM places) ORDER BY start DESC"
        )
        return self._count("doubts"), self.index.execute("SELECT * FROM doubts ORDER BY rowid")

    def amend(self, row: Row) -> None:
        self.index.execute("UPDATE results SET amended = ? WHERE call = ?", (row.body, row.call))

    def settle(self) -> None:
        """Replace the file by one confirmed row for each place, in the order of the input."""
        query = (
            "SELECT file, line, start, size, amended FROM places CROSS JOIN results USING (call)"
            " ORDER BY file, line, places.rowid"
        )
        with replacing(self.path) as settled:
            for file, line, start, size, amended in self.index.execute(query):
                settled.write(self._line(amended or os.pread(self.file.fileno(), size, start), file, line))

    def _line(self, body: bytes, file: int, line: int, unconfirmed: str | None = None) -> bytes:
        doubt = b', "unconfirmed": "%s"' % unconfirmed.encode() if unconfirmed else b""
        return b'%s%s%s, "line": %d%s}\n' % (body, _PLACE, self.quoted[file], line, doubt)

    def _note(self, call: str, verdict: str, unconfirmed: str | None, start: int, size: int) -> None:
        result = call, verdict, unconfirmed, start, size
        self.index.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?, NULL)", result)

    def _count(self, table: str) -> int:
        return self.index.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
