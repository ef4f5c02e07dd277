"""`results.jsonl` while a sweep runs: what is in it, and what the input still needs.

That file is the only record. The index is a scratch database, rebuilt from it at every start, so no
interruption can make the two disagree, and memory doesn't grow with the input.
"""

import contextlib
import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from opdiff.cases import stored
from opdiff.cases.files import calls_of
from opdiff.cases.logs import gpu_warning, with_comment
from opdiff.durable import replacing
from opdiff.sweeps.rows import Row, Selection, gpu_warning_of, parse_row, with_gpu_warning

_SYNC_SECONDS = 2
_SCHEMA = """
    CREATE TABLE places (file INTEGER, line INTEGER, call TEXT, warning TEXT);
    CREATE TABLE results (
        call TEXT PRIMARY KEY, verdict TEXT, unconfirmed TEXT, start INTEGER, amended TEXT
    ) WITHOUT ROWID;
"""


def scratch_database(schema: str) -> sqlite3.Connection:
    """It spills to a temporary file that has no name, so that nothing is left of it after a kill."""
    database = sqlite3.connect("", isolation_level=None)
    database.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {schema} BEGIN;")
    return database


class Journal:
    """Call `read_earlier`, then `add_calls` for each input, then `todo`. A call that occurs twice runs once."""

    def __init__(self, path: Path, files: Iterable[str]) -> None:
        self.path, self.index = path, scratch_database(_SCHEMA)
        self.numbers = {name: number for number, name in enumerate(files)}
        self.names = list(self.numbers)
        self.end = 0
        """Where the last whole row ends."""
        self.file = open(path, "a+b")  # noqa: SIM115
        self.synced = time.monotonic()

    def close(self) -> None:
        self.index.close()
        self.file.close()

    def read_earlier(self, rereading: Iterable[str]) -> int:
        """Index the whole rows of earlier runs, and count them. Other files' rows keep their places."""
        kept, start, count = self.numbers.keys() - set(rereading), 0, 0
        self.file.seek(0)
        for line in self.file:
            with contextlib.suppress(ValueError):  # a damaged row's call runs again
                if line.endswith(b"\n"):
                    self._index_row(row := parse_row(line), start)
                    if row["file"] in kept:
                        place = self.numbers[row["file"]], row["line"], row["case"], gpu_warning_of(row)
                        self.index.execute("INSERT INTO places VALUES (?, ?, ?, ?)", place)
                    self.end, count = start + len(line), count + 1
            start += len(line)
        return count

    def add_calls(self, name: str, file: str, selection: Selection) -> int:
        """Returns how many lines of the file are selected. One that isn't still keeps an earlier result."""
        count = 0
        for line, call in calls_of(file):
            count += (is_wanted := call in selection)
            for values in stored.NAME.findall(call) if is_wanted else ():
                stored.find(values)  # now, since a resume would not run an invalid line again
            self.index.execute(
                "INSERT INTO places SELECT ?1, ?2, ?3, ?4 WHERE ?5 OR EXISTS (SELECT 1 FROM results WHERE call = ?3)",
                (self.numbers[name], line, with_comment(call), gpu_warning(call), is_wanted),
            )
        return count

    def todo(self) -> tuple[Iterator[Row], int]:
        """A task for each distinct call that has no result yet, and their number."""
        self.index.execute("CREATE INDEX by_call ON places (call)")
        self.index.execute(
            "CREATE TABLE todo AS SELECT min(rowid) AS place FROM places"
            " WHERE call NOT IN (SELECT call FROM results) GROUP BY call ORDER BY place"
        )
        query = "SELECT call FROM todo CROSS JOIN places ON places.rowid = place ORDER BY todo.rowid"
        return ({"case": call} for (call,) in self.index.execute(query)), self._count("todo")

    @property
    def size(self) -> int:
        """The number of rows that the finished file will have."""
        return self._count("places")

    def verdicts(self) -> Counter[str]:
        query = "SELECT verdict, count(*) FROM places JOIN results USING (call) GROUP BY verdict"
        return Counter(dict(self.index.execute(query)))

    def append(self, rows: Iterable[Row]) -> Counter[str]:
        """Write each result at all the places of its call. Returns the lines written, by verdict."""
        written: Counter[str] = Counter()
        if self.file.seek(0, os.SEEK_END) != self.end:
            self.file.truncate(self.end)  # half a row, from the run before
        for row in rows:
            self._index_row(row, self.end)
            query = "SELECT file, line, warning FROM places WHERE call = ?"
            for place in self.index.execute(query, [row["case"]]):
                self.end += self.file.write(self._line(row, *place))
                written[row["verdict"]] += 1
        self.file.flush()
        if time.monotonic() - self.synced > _SYNC_SECONDS:
            os.fsync(self.file.fileno())
            self.synced = time.monotonic()
        return written

    def unconfirmed(self) -> tuple[Iterator[Row], int]:
        """A task for each difference that was seen only once, the latest first, and their number."""
        self.index.execute(
            "CREATE TABLE to_confirm AS SELECT call, unconfirmed FROM results"
            " WHERE unconfirmed IS NOT NULL AND call IN (SELECT call FROM places) ORDER BY start DESC"
        )
        calls = self.index.execute("SELECT * FROM to_confirm ORDER BY rowid")
        return ({"case": call, "unconfirmed": digest} for call, digest in calls), self._count("to_confirm")

    def amend(self, row: Row) -> None:
        self.index.execute("UPDATE results SET amended = ? WHERE call = ?", (json.dumps(row), row["case"]))

    def finish(self) -> None:
        """Replace the file by one confirmed row for each place, in the order of the input."""
        query = (
            "SELECT file, line, warning, start, amended FROM places CROSS JOIN results USING (call)"
            " ORDER BY file, line, places.rowid"
        )
        with replacing(self.path) as finished:
            for file, line, warning, start, amended in self.index.execute(query):
                self.file.seek(start)
                row = json.loads(amended or self.file.readline())
                row.pop("unconfirmed", None)
                finished.write(self._line(row, file, line, warning))

    def _line(self, row: Row, file: int, line: int, warning: str | None) -> bytes:
        row = with_gpu_warning(row, warning)
        return f"{json.dumps(row | {'file': self.names[file], 'line': line}, allow_nan=False)}\n".encode()

    def _index_row(self, row: Row, start: int) -> None:
        result = row["case"], row["verdict"], row.get("unconfirmed"), start
        self.index.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, NULL)", result)

    def _count(self, table: str) -> int:
        return self.index.execute(f"SELECT count(*) FROM {table}").fetchone()[0]
