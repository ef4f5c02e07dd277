"""The work of a sweep, and the executor that does it.

A task is the start of a row: its `case`, and what else the job needs. The job answers it with a row. If a task
stops opdiff itself, the answer is the task with the verdict `error`.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice, repeat
from typing import Any

from opdiff.cases import stored
from opdiff.checks.examine import examine, examine_all, explained
from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Note
from opdiff.results.result import Result
from opdiff.shrink import faults, scale
from opdiff.shrink.shrink import shrink
from opdiff.shrink.symptom import symptoms
from opdiff.sides import pool
from opdiff.sides.calls import Build
from opdiff.sweeps.options import Options, SweepSettings
from opdiff.sweeps.rows import UNSTABLE, Row, symptoms_of
from opdiff.text.phrases import say
from opdiff.text.progress import stage_bar

_SHRINK_SECONDS = 10
_ATTEMPTS = 40
_CRASH_ATTEMPTS = 8  # each costs a new worker or two
Shard = Sequence[Row]


def row_of(call: str, record: Record) -> Row:
    """A row of `results.jsonl`, without its file and line."""
    row = record.to_dict()
    if any(note.kind == "scaled" for note in record.notes):
        row["scaled"] = row["case"]
    return row | {"case": call}  # as in the input, so that resuming and triage can find it


@dataclass(frozen=True)
class Job:
    name: str
    work: Callable[[Shard, SweepSettings], Iterator[Row]]
    shard: int
    """The most tasks to send to a process at once."""
    fresh: bool = True
    """Begin each shard in new workers."""

    def answers(self, tasks: Shard, settings: SweepSettings) -> Iterator[Row]:
        if self.fresh:
            pool.refresh(*settings.sides)
        with stored.looked_up_in(settings.folders):
            yield from self.work(tasks, settings)


def _compare(tasks: Shard, settings: SweepSettings) -> Iterator[Row]:
    calls = [task["case"] for task in tasks]
    records = map(_examine, calls, repeat(settings)) if settings.scale_down else examine_all(calls, settings)
    for call, record in zip(calls, records, strict=True):
        row = row_of(call, record)
        if record.verdict == "differs" and settings.standard.diagnose:
            row["unconfirmed"] = f"{_bits_digest(record)} {_findings_digest(record)}"
        yield row


def _confirm(tasks: Shard, settings: SweepSettings) -> Iterator[Row]:
    """Run differing calls again, in another order. The row is empty unless a bit has changed."""
    for task in tasks:
        call, (bits, _, findings) = task["case"], task["unconfirmed"].partition(" ")
        if _bits_digest(_examine(call, _undiagnosed(settings, bitwise=True, rtol=None, atol=None))) == bits:
            yield {}
            continue
        # The last digits may depend on memory alignment, so changed bits alone don't make a call unstable.
        record = _examine(call, replace(settings, confirm=True))
        if _findings_digest(record) != findings and all(note.kind != UNSTABLE for note in record.notes):
            text = say("The result changed from one run to the next. A kernel may read leftover memory.")
            record.notes.append(Note("out", UNSTABLE, text))
        yield row_of(call, record)


def _shrink(tasks: Shard, settings: SweepSettings) -> Iterator[Row]:
    return (task | _shrunk(task["case"], task["key"], task["right"], settings) for task in tasks)


def _shrunk(call: str, key: faults.SymptomKey, right: str, settings: SweepSettings) -> Row:
    """The budget is a number of attempts, so that the example doesn't depend on the machine's speed.

    A diagnosis costs many runs. So the first try keeps only the difference, and then looks at its cause.
    """
    attempts = _CRASH_ATTEMPTS if key.cause == "crash" else _ATTEMPTS
    for trial, most in ((_undiagnosed(settings), attempts), (settings, attempts // 4)):
        record = _examine(call, trial)
        matching = [x for x in symptoms(record) if x.kind == "crash" or key.where in (x.where, x.place)]
        if record.subject.recorded or not matching:
            break
        symptom = min(matching, key=lambda x: x.kind != key.cause)
        case = str(shrink(record, _SHRINK_SECONDS, symptom=symptom, attempts=most).case)
        result = Result._of(explained(examine(case, settings)))
        kept = symptoms_of(result.to_dict())
        if key in kept and right in ("undecided", *(d["right"] for d in kept.values())):
            texts = {lang: str(text) for lang, text in result.to_markdown().versions().items()}
            return {"shrunk": (case, kept[key]["summary"], kept[key].get("mechanism"), texts)}
    return {}


def _retest(tasks: Shard, settings: SweepSettings) -> Iterator[Row]:
    for task in tasks:
        record = _examine(task["case"], replace(_undiagnosed(settings), seed=task["seed"]))
        yield task | {"verdict": record.verdict}


def _examine(call: str, settings: SweepSettings) -> Record:
    return (scale.examine_scaled if settings.scale_down else examine)(call, settings)


def _undiagnosed(settings: SweepSettings, **standard: Any) -> SweepSettings:
    return replace(settings, standard=replace(settings.standard, diagnose=False, audit=False, **standard))


def _findings_digest(record: Record) -> str:
    found = record.verdict, [(d.where, d.cause, d.count) for d in record.differences]
    return hashlib.blake2b(repr(found).encode(), digest_size=8).hexdigest()


def _bits_digest(record: Record) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for run in record.runs:
        digest.update(run.failure.kind.encode() if run.failure else b"")
        for where, value in run.values.items():
            array = run.array(where)
            form = getattr(value, "kind", None) if array is None else array.shape
            digest.update(f"{where} {form}".encode())
            digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()


COMPARE = Job("comparing", _compare, shard=128, fresh=False)
CONFIRM = Job("confirming", _confirm, shard=64)
SHRINK = Job("shrinking", _shrink, shard=4)
RETEST = Job("retesting", _retest, shard=1)


class Executor:
    """Runs jobs on the sides that this process has started, which suits a short list in a notebook.

    Its subclasses run them in other processes.
    """

    builds: list[Build]
    size = 1
    """How many shards it runs at once."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.resources = ExitStack()
        """Closing these ends whatever `start` has begun, even if it failed halfway."""

    def start(self) -> None:
        self.builds = pool.builds(*self.options.settings().sides)

    def run(self, job: Job, tasks: Iterable[Row], count: int, progress: bool) -> Iterator[Row]:
        """The answers to `count` tasks, as they come."""
        with stage_bar(job.name, count, shown=progress) as bar:
            for answers in self.map(job, tasks, count):
                yield from answers
                bar.update(len(answers))

    def map(self, job: Job, tasks: Iterable[Row], count: int) -> Iterator[list[Row]]:
        """The same in batches, and without a progress bar."""
        tasks, most = iter(tasks), max(1, min(job.shard, count // (4 * self.size)))
        return self.map_shards(job, iter(lambda: list(islice(tasks, most)), []))

    def map_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Row]]:
        settings = self.options.settings()
        return ([answer] for shard in shards for answer in job.answers(shard, settings))

    def check_builds(self, builds: list[Build]) -> None:
        for ours, theirs in zip(self.builds, builds, strict=True):
            if identity(ours) != identity(theirs):
                raise OpdiffError(
                    f"the workers have different builds of {ours.name}: {identity(ours)} and "
                    f"{identity(theirs)}. A sweep needs the same build throughout."
                )


def identity(build: Build) -> dict[str, Any]:
    """What makes two builds the same, wherever they are installed and whatever they are called."""
    names = "framework", "version", "commit", "device", "hardware", "mode", "flags", "env", "tf32"
    patch = {"patch": {key: build.patch[key] for key in ("apis", "digest")}} if build.patch else {}
    return {name: getattr(build, name) for name in names if getattr(build, name)} | patch
