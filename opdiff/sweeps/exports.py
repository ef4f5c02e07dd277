"""A sweep's rows as a table, and as test results for a CI server. Both are written row by row."""

from __future__ import annotations

import codecs
import csv
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from opdiff.durable import replacing
from opdiff.sweeps.inputs import api_of
from opdiff.sweeps.rows import FAILING, PASSING, Row, is_unstable
from opdiff.text.blocks import printable

COLUMNS = [
    "file",
    "line",
    "api",
    "verdict",
    "agreement",
    "where",
    "cause",
    "right",
    "unstable",
    "summary",
    "case",
]


def flat(row: Row) -> dict[str, Any]:
    """Where a line has several differences, `where`, `cause` and `right` list them in step."""
    differences = {key: ", ".join(d[key] for d in row["differences"]) for key in ("where", "cause", "right")}
    whole = row | differences | {"api": api_of(row["case"]), "unstable": is_unstable(row)}
    return {column: whole[column] for column in COLUMNS}


def write_csv(rows: Iterable[Row], path: Path) -> None:
    with replacing(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
        writer.writerow(COLUMNS)
        writer.writerows(map(_inert, flat(row).values()) for row in rows)


def _inert(cell: Any) -> Any:
    """A spreadsheet would run a cell that begins like a formula."""
    if not isinstance(cell, str):
        return cell
    return f"'{cell}" if cell[1:] and cell[0] in "=+-@\t\r" else cell


def write_junit(rows: Iterable[Row], verdicts: Counter[str], path: Path) -> None:
    outcomes: Counter[str | None] = Counter()
    for verdict, count in verdicts.items():
        outcomes[_outcome(verdict)] += count
    totals = (
        f'tests="{verdicts.total()}" failures="{outcomes["failure"]}" '
        f'errors="{outcomes["error"]}" skipped="{outcomes["skipped"]}"'
    )
    with replacing(path) as file:
        file.write(b'<?xml version="1.0" encoding="utf-8"?>\n')
        file.write(f'<testsuites {totals}><testsuite name="opdiff" {totals}>\n'.encode())
        file.writelines(ElementTree.tostring(_test_case(row), "utf-8") + b"\n" for row in rows)
        file.write(b"</testsuite></testsuites>\n")


def _outcome(verdict: str) -> str | None:
    if verdict in PASSING:
        return None
    return "failure" if verdict in FAILING else "error" if verdict == "error" else "skipped"


def _test_case(row: Row) -> ElementTree.Element:
    """XML can't hold control characters, even escaped, so they are spelt out."""
    names = {"classname": api_of(row["case"]) or "invalid", "name": row["case"], "file": row["file"]}
    case = ElementTree.Element("testcase", {k: printable(v) for k, v in names.items()}, line=str(row["line"]))
    if outcome := _outcome(row["verdict"]):
        detail = ElementTree.SubElement(case, outcome, type=row["verdict"], message=printable(row["summary"]))
        lines = [
            f"{d['where']} · {d['cause']} · right: {d['right']} · {d['summary']}" for d in row["differences"]
        ]
        detail.text = "\n".join(map(printable, lines))
    return case
