"""Run a sweep: compare every call, confirm the differences, and shrink one example for each finding."""

import contextlib
import json
import os
import sqlite3
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from opdiff.cases import msprobe, stored
from opdiff.cases.files import Paths, expand
from opdiff.checks.settings import TIMEOUT
from opdiff.durable import write_whole
from opdiff.errors import OpdiffError
from opdiff.judge.findings import SIDES
from opdiff.sides.forkservers import last_changed
from opdiff.sides.side import is_release
from opdiff.sweeps import files, jobs, outcome
from opdiff.sweeps.executor.placement import Gpus, Placement
from opdiff.sweeps.journal import Journal
from opdiff.sweeps.options import MEMORY, Options
from opdiff.sweeps.rows import FAILING, UNSTABLE, Names, Row, Selection
from opdiff.text.progress import stage_bar, without_traceback


@without_traceback()
def sweep(
    paths: Paths,
    out: str | os.PathLike[str],
    subject: str = "paddle",
    reference: str = "torch",
    seed: int = 0,
    audit: bool = False,
    *,
    order: int = 1,
    api: Names = (),
    dtype: Names = (),
    rtol: float | None = None,
    atol: float | None = None,
    bitwise: bool = False,
    diagnose: bool = True,
    scale_down: bool = False,
    timeout: float = TIMEOUT,
    memory: float = MEMORY,
    workers: int | None = None,
    gpus: Gpus = None,
    scheduler: str | None = None,
    report: bool = True,
    progress: bool = True,
) -> outcome.Sweep:
    """Check each call in these files or globs, and group the failing lines by their fault.

    Results go to `out/results.jsonl` as they come, and the same call resumes an interrupted sweep.
    `api` and `dtype` filter the calls. `timeout` is seconds for each run, and `memory` GB for each call.
    The work is spread over all cores, or over `workers` processes, `gpus`, or a Dask `scheduler`;
    `workers=0` uses the sides that `check` has started. `report` also writes `out/report.html`.
    `order=2` adds second derivatives.
    """
    standard = {"audit": audit, "rtol": rtol, "atol": atol, "bitwise": bitwise, "diagnose": diagnose}
    inputs, folder = expand(paths), Path(out).expanduser()
    subject = "torch" if {Path(x).name for x in inputs} == {msprobe.INDEX} else subject
    options = Options(subject, reference, seed, timeout, memory, standard, scale_down, order)
    selection, placement = Selection.of(api, dtype), Placement(workers, gpus, scheduler)
    signature, folders = options.signature(), (*map(stored.folder_of, inputs), folder.absolute())
    # Each stage does only what the folder still lacks, so starting and resuming are the same.
    with _resumable(folder), files.locked(folder), stored.looked_up_in(folders):
        manifest = _manifest(folder, options)
        manifest.require_same(signature, folder)
        names = {manifest.name_of(file): file for file in inputs}
        with contextlib.closing(Journal(folder / files.RESULTS, manifest.files)) as journal:
            if journal.read_earlier(names) < (manifest.rows or 0) and manifest.files.keys() - names.keys():
                raise files.damaged(folder, manifest, "rows are missing")
            if not sum(journal.add_calls(name, file, selection) for name, file in names.items()):
                filtered = "" if selection == Selection() else " that pass the filters"
                raise OpdiffError(f"there are no calls in {', '.join(inputs)}{filtered}")
            tasks, count = journal.todo()
            with placement.started(replace(options, folders=folders), count) as executor:
                manifest.require_same(_builds(executor, options), folder)
                manifest.save(folder, rows=None)
                if report:  # the import takes seconds, in which this process would only wait
                    threading.Thread(target=import_module, args=["opdiff.notebook.reports.render"]).start()
                _compare(executor.map(jobs.COMPARE, tasks, count), journal, progress)
                for changed in filter(None, executor.run(jobs.CONFIRM, *journal.unconfirmed(), progress)):
                    journal.amend(changed)
                journal.finish()
                manifest.save(folder, rows=journal.size)
                result = outcome.Sweep(folder)
                stored.copy((row["case"] for row in result if row["verdict"] in FAILING), folder)  # to retest
                if signature["diagnose"]:
                    _shrink(executor, result, progress)
        write_whole(folder / files.FINDINGS, json.dumps(result.to_dict(), indent=1))
        if report:
            try:
                result.report()
            except OpdiffError as error:  # the results and the exit status matter more than the page
                print(f"opdiff: {error}", file=sys.stderr)
    return result


@contextlib.contextmanager
def _resumable(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        where = " in the folder for temporary files (TMPDIR)" if isinstance(error, sqlite3.Error) else ""
        raise OpdiffError(
            f"the sweep into {folder} stopped: {error}{where}. Fix that, and the same command resumes."
        ) from None


def _manifest(folder: Path, options: Options) -> files.Manifest:
    results = folder / files.RESULTS
    if results.exists() and results.stat().st_size:
        return files.Manifest.read(folder)
    (folder / files.EXAMPLES).unlink(missing_ok=True)
    return files.Manifest(options, {})


def _builds(executor: jobs.Executor, options: Options) -> dict[str, Any]:
    """Their part of the signature. A build that is not a release can change and keep its version."""
    signature: dict[str, Any] = dict(zip(SIDES, map(jobs.identity, executor.builds), strict=True))
    for side, build in zip(options.settings().sides, executor.builds, strict=True):
        if not is_release(build.version):
            signature[f"the last change of {side.name}"] = last_changed(side)
    return signature


def _compare(batches: Iterator[list[Row]], journal: Journal, progress: bool) -> None:
    counts = journal.verdicts()
    with stage_bar("comparing", journal.size, done=counts.total(), shown=progress) as bar:
        for rows in batches:
            counts.update(written := journal.append(rows))
            bar.set_postfix_str(", ".join(f"{n} {v}" for v, n in counts.most_common()), refresh=False)
            bar.update(written.total())


def _shrink(executor: jobs.Executor, sweep: outcome.Sweep, progress: bool) -> None:
    # Each attempt at a hang would take the whole timeout, and an unstable call may not fail twice.
    wanted = [x for x in sweep.findings if x.cause not in ("timeout", UNSTABLE)]
    known = files.read_examples(sweep.folder)
    tasks = [{"case": x.call, "key": x.key, "right": x.right} for x in wanted if (x.key, x.call) not in known]
    for answer in executor.run(jobs.SHRINK, tasks, len(tasks), progress):
        files.add_example(sweep.folder, answer)
