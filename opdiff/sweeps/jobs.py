"""The work of a sweep, one item at a time. An executor sends the items to its processes in shards."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from typing import Any

from opdiff.cases import stored
from opdiff.checks.examine import examine, examine_all
from opdiff.checks.explain import explained
from opdiff.checks.record import Record
from opdiff.errors import OpdiffError
from opdiff.judge.findings import Note
from opdiff.results.result import Result
from opdiff.shrink.scale import examine_scaled
from opdiff.shrink.shrink import shrink
from opdiff.shrink.symptom import Symptom, symptoms
from opdiff.sides import pool
from opdiff.sides.calls import Build
from opdiff.sweeps.groups import Group, Shrunk
from opdiff.sweeps.options import SweepSettings
from opdiff.sweeps.rows import UNSTABLE, Row, symptoms_of
from opdiff.text.phrases import say

_SHRINK_SECONDS = 10
_ATTEMPTS = 40
_CRASH_ATTEMPTS = 8  # each costs a new worker or two
Builds = tuple[Build, ...]
Shard = Sequence[Any]


def row_of(call: str, record: Record) -> Row:
    """A row of `results.jsonl`, without its file and line."""
    row = record.to_dict()
    if any(note.kind == "scaled" for note in record.notes):
        row["scaled"] = row["case"]
    return row | {"case": call}  # as in the input, so that resuming and triage can find it


@dataclass(frozen=True)
class Job:
    work: Callable[[Sequence[Any], SweepSettings], Iterator[Any]]
    lost: Callable[[Any, Record], Any]
    """The outcome for an item that stopped opdiff itself, given an `error` record that says so."""
    shard: int
    """The most items to send at once."""
    fresh: bool = False
    """Begin each shard in new workers."""

    def outcomes(self, items: Sequence[Any], settings: SweepSettings) -> Iterator[Any]:
        if self.fresh:
            pool.refresh(*settings.sides)
        with stored.looked_up_in(settings.folders):
            yield from self.work(items, settings)


def _one_by_one(work: Callable[..., Any], items: Sequence[Any], settings: SweepSettings) -> Iterator[Any]:
    return (work(item, settings) for item in items)


def _compare(calls: Sequence[str], settings: SweepSettings) -> Iterator[Row]:
    records = map(_examine, calls, repeat(settings)) if settings.scale_down else examine_all(calls, settings)
    for call, record in zip(calls, records, strict=True):
        row = row_of(call, record)
        if record.verdict == "differs" and settings.standard.diagnose:
            row["unconfirmed"] = f"{_bits_digest(record)} {_findings_digest(record)}"
        yield row


def _confirm(item: tuple[str, str], settings: SweepSettings) -> Row | None:
    """Run a differing call again, in another order. Returns a new row if any bit has changed."""
    call, (bits, _, findings) = item[0], item[1].partition(" ")
    if _bits_digest(_examine(call, _undiagnosed(settings, bitwise=True, rtol=None, atol=None))) == bits:
        return None
    # The last digits may depend on memory alignment, so changed bits alone don't make a call unstable.
    record = _examine(call, replace(settings, confirm=True))
    if _findings_digest(record) != findings and all(note.kind != UNSTABLE for note in record.notes):
        text = say("The result changed from one run to the next. A kernel may read leftover memory.")
        record.notes.append(Note("out", UNSTABLE, text))
    return row_of(call, record)


def _shrink(group: Group, settings: SweepSettings) -> Shrunk:
    """The budget is a number of attempts, so that the example doesn't depend on the machine's speed.

    A diagnosis costs many runs. So the first try keeps only the difference, and then looks at its cause.
    """
    attempts = _CRASH_ATTEMPTS if group.cause == "crash" else _ATTEMPTS
    for trial, most in ((_undiagnosed(settings), attempts), (settings, attempts // 4)):
        record = _examine(group.call, trial)
        if record.subject.recorded or not (symptom := _symptom_in(record, group)):
            break
        case = str(shrink(record, _SHRINK_SECONDS, symptom=symptom, attempts=most).case)
        result = Result._of(explained(examine(case, settings)))
        kept = symptoms_of(result.to_dict())
        if group.key in kept and group.right in ("undecided", *(d["right"] for d in kept.values())):
            found, texts = kept[group.key], {k: str(x) for k, x in result.to_markdown().versions().items()}
            return Shrunk(group.key, group.call, case, found["summary"], found.get("mechanism"), texts)
    return Shrunk(group.key, group.call)


def _symptom_in(record: Record, group: Group) -> Symptom | None:
    matching = [x for x in symptoms(record) if x.kind == "crash" or group.where in (x.where, x.place)]
    return min(matching, key=lambda symptom: symptom.kind != group.cause, default=None)


def _retest(item: tuple[str, range], settings: SweepSettings) -> tuple[str, dict[int, str]]:
    call, seeds = item
    verdicts: dict[int, str] = {}
    for seed in seeds:
        pool.refresh(*settings.sides)
        verdicts[seed] = _examine(call, replace(_undiagnosed(settings), seed=seed)).verdict
    return call, verdicts


def _examine(call: str, settings: SweepSettings) -> Record:
    return (examine_scaled if settings.scale_down else examine)(call, settings)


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


def _lost_confirmation(item: tuple[str, str], error: Record) -> Row:
    return row_of(item[0], error)


def _lost_example(group: Group, error: Record) -> Shrunk:
    return Shrunk(group.key, group.call)


def _lost_retest(item: tuple[str, range], error: Record) -> tuple[str, dict[int, str]]:
    return item[0], dict.fromkeys(item[1], error.verdict)


COMPARE = Job(_compare, row_of, shard=128)
CONFIRM = Job(partial(_one_by_one, _confirm), _lost_confirmation, shard=64, fresh=True)
SHRINK = Job(partial(_one_by_one, _shrink), _lost_example, shard=4, fresh=True)
RETEST = Job(partial(_one_by_one, _retest), _lost_retest, shard=4)


class Executor(ABC):
    builds: Builds
    size = 1
    """How many shards it runs at once."""

    def map(self, job: Job, items: Iterable[Any], count: int) -> Iterator[list[Any]]:
        """An outcome for each of the `count` items, in batches, as they come."""
        items, most = iter(items), max(1, min(job.shard, count // (4 * self.size)))
        return self.map_shards(job, iter(lambda: list(islice(items, most)), []))

    @abstractmethod
    def map_shards(self, job: Job, shards: Iterator[Shard]) -> Iterator[list[Any]]: ...

    @abstractmethod
    def close(self) -> None: ...

    def check_builds(self, builds: Builds) -> None:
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
