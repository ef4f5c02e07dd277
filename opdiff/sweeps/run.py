"""A sweep from start to end: compare every call, confirm the differences, shrink one example a finding."""

from __future__ import annotations

import contextlib
import importlib
import json
import sqlite3
import sys
import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from opdiff.cases import stored
from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.sides.forkservers import last_changed
from opdiff.sides.side import is_release
from opdiff.sweeps import folder as files
from opdiff.sweeps import jobs
from opdiff.sweeps.executor import Executor, Placement, identity
from opdiff.sweeps.folder import Manifest
from opdiff.sweeps.inputs import Selection, calls_of
from opdiff.sweeps.journal import Journal
from opdiff.sweeps.options import Options
from opdiff.sweeps.outcome import Sweep
from opdiff.sweeps.rows import FAILING, UNSTABLE
from opdiff.text.progress import stage_bar


def run_sweep(
    inputs: list[str],
    folder: Path,
    options: Options,
    selection: Selection,
    placement: Placement,
    *,
    report: bool,
    progress: bool,
) -> Sweep:
    """Each stage does only what the folder still lacks, so starting and resuming are the same."""
    signature = options.signature()
    folders = (*map(stored.folder_of, inputs), folder.absolute())
    with _resumable(folder), files.locked(folder), stored.looked_up_in(folders):
        manifest = _manifest(folder, options)
        manifest.agree(signature, folder)
        names = {manifest.name_of(file): file for file in inputs}
        with closing(Journal(folder / files.RESULTS, manifest.files)) as journal:
            if journal.recall(names) < (manifest.rows or 0) and manifest.files.keys() - names.keys():
                raise files.damaged(folder, manifest, "rows are missing")
            pending = _plan(journal, names, selection)
            with closing(placement.start(replace(options, folders=folders), pending)) as executor:
                manifest.agree(
                    dict(zip(("subject", "reference"), map(identity, executor.builds), strict=True)), folder
                )
                for side, build in zip(options.settings().sides, executor.builds, strict=True):
                    if not is_release(build.version):
                        manifest.agree({f"the last change of {side.name}": last_changed(side)}, folder)
                manifest.mark(folder, rows=None)
                if report:  # it takes seconds, in which this process would only wait
                    threading.Thread(target=importlib.import_module, args=["opdiff.notebook.reports"]).start()
                _compare(executor, journal, pending, progress)
                _confirm(executor, journal, progress)
                journal.settle()
                manifest.mark(folder, rows=journal.size)
                sweep = Sweep(folder)
                stored.copy((row["case"] for row in sweep if row["verdict"] in FAILING), folder)  # to retest
                if signature["diagnose"]:
                    _shrink(executor, sweep, progress)
        write_whole(folder / files.FINDINGS, json.dumps(sweep.to_dict(), indent=1))
        if report:
            _write_report(sweep)
    return sweep


@contextlib.contextmanager
def _resumable(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        where = " in the folder for temporary files (TMPDIR)" if isinstance(error, sqlite3.Error) else ""
        raise OpdiffError(
            f"the sweep into {folder} stopped: {error}{where}. Put that right, and the same command resumes."
        ) from None


def _manifest(folder: Path, options: Options) -> Manifest:
    results = folder / files.RESULTS
    if results.exists() and results.stat().st_size:
        return Manifest.read(folder)
    (folder / files.EXAMPLES).unlink(missing_ok=True)
    return Manifest(options, {})


def _plan(journal: Journal, names: dict[str, str], selection: Selection) -> int:
    wanted = 0

    def calls(file: str) -> Iterator[tuple[int, str, bool]]:
        nonlocal wanted
        for line, call in calls_of(file):
            wanted += (is_wanted := call in selection)
            for name in stored.NAME.findall(call) if is_wanted else ():
                stored.find(name)  # now, since a resume would not run an invalid line again
            yield line, call, is_wanted

    for name, file in names.items():
        journal.add_calls(name, calls(file))
    if not wanted:
        filtered = "" if selection == Selection() else " that pass the filters"
        raise OpdiffError(f"there are no calls in {', '.join(names.values())}{filtered}")
    return journal.plan()


def _compare(executor: Executor, journal: Journal, pending: int, progress: bool) -> None:
    counts = journal.verdicts()
    with stage_bar("comparing", journal.size, done=counts.total(), shown=progress) as shown:
        for rows in executor.map(jobs.COMPARE, journal.todo(), pending):
            counts.update(written := journal.append(rows))
            shown.set_postfix_str(", ".join(f"{n} {v}" for v, n in counts.most_common()), refresh=False)
            shown.update(written.total())


def _confirm(executor: Executor, journal: Journal, progress: bool) -> None:
    count, doubts = journal.unconfirmed()
    with stage_bar("confirming", count, shown=progress) as shown:
        for changed in executor.map(jobs.CONFIRM, doubts, count):
            for row in filter(None, changed):
                journal.amend(row)
            shown.update(len(changed))


def _shrink(executor: Executor, sweep: Sweep, progress: bool) -> None:
    # Each attempt at a hang would take the whole timeout, and an unstable call may not fail twice.
    wanted = [f for f in sweep.findings if f.cause not in ("timeout", UNSTABLE)]
    known = {(example.key, example.call) for example in files.read_examples(sweep.folder)}
    todo = [group for group in wanted if (group.key, group.call) not in known]
    with stage_bar("shrinking", len(todo), unit="finding", shown=progress) as shown:
        for examples in executor.map(jobs.SHRINK, todo, len(todo)):
            files.add_examples(sweep.folder, examples)
            shown.update(len(examples))


def _write_report(sweep: Sweep) -> None:
    """The results and the exit status matter more than the page, so its failure is only mentioned."""
    try:
        sweep.report()
    except OpdiffError as error:
        print(f"opdiff: {error}", file=sys.stderr)
