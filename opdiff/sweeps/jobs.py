"""The work of a sweep, one item at a time. A job runs wherever its shard was sent."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opdiff.cases import stored
from opdiff.checks.batching import examine_all
from opdiff.checks.examine import examine
from opdiff.checks.record import Record
from opdiff.judge.findings import Note
from opdiff.keys import Key
from opdiff.shrink.scale import examine_scaled
from opdiff.shrink.shrink import shrink
from opdiff.shrink.symptom import Symptom, symptoms
from opdiff.sides import pool
from opdiff.sweeps.groups import Group, Shrunk
from opdiff.sweeps.options import SweepSettings
from opdiff.sweeps.rows import UNSTABLE, Row, symptoms_of
from opdiff.text.phrases import say

_SHRINK_SECONDS = 10
_ATTEMPTS = 40
_CRASH_ATTEMPTS = 8  # each costs a new worker or two


def row_of(call: str, record: Record) -> Row:
    """A row of `results.jsonl`, but for its file and line."""
    row = record.to_dict()
    if any(note.kind == "scaled" for note in record.notes):
        row["scaled"] = row["case"]
    return row | {"case": call}  # as the input has it, which is how a resume or a triage finds it again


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


def _one_by_one(
    work: Callable[[Any, SweepSettings], Any], items: Sequence[Any], settings: SweepSettings
) -> Iterator[Any]:
    return (work(item, settings) for item in items)


def _compare(calls: Sequence[str], settings: SweepSettings) -> Iterator[Row]:
    records = (
        _one_by_one(examine_scaled, calls, settings) if settings.scale_down else examine_all(calls, settings)
    )
    for call, record in zip(calls, records, strict=True):
        row = row_of(call, record)
        if record.verdict == "differs" and settings.standard.diagnose:
            row["unconfirmed"] = f"{_bits(record)} {_gist(record)}"
        yield row


def _confirm(item: tuple[str, str], settings: SweepSettings) -> Row | None:
    """Run a differing call again, after other calls than before. Returns its new row, if it may change."""
    call, (bits, _, gist) = item[0], item[1].partition(" ")
    if _bits(_examine(call, _bare(settings, bitwise=True, rtol=None, atol=None))) == bits:
        return None
    # Last digits may depend on alignment, so other bits alone don't make a call unstable.
    record = _examine(call, replace(settings, confirm=True))
    if _gist(record) != gist and all(note.kind != UNSTABLE for note in record.notes):
        text = say("The result changed from one run to the next. A kernel may read leftover memory.")
        record.notes.append(Note("out", UNSTABLE, text))
    return row_of(call, record)


def _shrink(group: Group, settings: SweepSettings) -> Shrunk:
    """The budget is a number of attempts, so that the example doesn't depend on the machine's speed.

    A diagnosis costs many runs. So the first try keeps only the difference, and then looks at its cause.
    """
    attempts = _CRASH_ATTEMPTS if group.cause == "crash" else _ATTEMPTS
    for way, most in ((_bare(settings), attempts), (settings, attempts // 4)):
        record = _examine(group.call, way)
        if not (symptom := _symptom_in(record, group)):
            break
        case = str(shrink(record, _SHRINK_SECONDS, symptom=symptom, attempts=most).case)
        kept = symptoms_of(examine(case, settings).to_dict())
        if group.key in kept and group.right in ("undecided", *(d["right"] for d in kept.values())):
            return Shrunk(group.key, group.call, case, kept[group.key]["summary"])
    return Shrunk(group.key, group.call)


def _symptom_in(record: Record, group: Group) -> Symptom | None:
    there = [x for x in symptoms(record) if x.kind == "crash" or group.where in (x.where, Key(x.where).whole)]
    return min(there, key=lambda symptom: symptom.kind != group.cause, default=None)


def _retest(item: tuple[str, range], settings: SweepSettings) -> tuple[str, dict[int, str]]:
    call, seeds = item
    verdicts: dict[int, str] = {}
    for seed in seeds:
        pool.refresh(*settings.sides)
        verdicts[seed] = _examine(call, replace(_bare(settings), seed=seed)).verdict
    return call, verdicts


def _examine(call: str, settings: SweepSettings) -> Record:
    return (examine_scaled if settings.scale_down else examine)(call, settings)


def _bare(settings: SweepSettings, **standard: Any) -> SweepSettings:
    return replace(settings, standard=replace(settings.standard, diagnose=False, audit=False, **standard))


def _gist(record: Record) -> str:
    said = record.verdict, [(d.where, d.cause, d.count) for d in record.differences]
    return hashlib.blake2b(repr(said).encode(), digest_size=8).hexdigest()


def _bits(record: Record) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for run in record.runs:
        digest.update(run.failure.kind.encode() if run.failure else b"")
        for where, value in run.values.items():
            array = run.array(where)
            digest.update(
                f"{where} {getattr(value, 'kind', None) if array is None else array.shape}".encode()
            )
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
